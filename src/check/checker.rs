//! Tries a trigger as far as it can be tried from here, and says whose fault a failure is.

use super::{
    input::Case,
    report::{CheckError, Report},
};
use crate::{
    base::{ErrorKind, Result, quote},
    cluster::Match,
    engine::{Diagnosis, Engine},
    migrate::has_placeholder,
    resolve::Resolver,
    source::{BuiltIn, SourceType},
    trigger::Preview,
};

pub(super) struct Checker {
    /// `None` with `--offline`.
    pub(super) engine: Option<Engine>,
    pub(super) offline: Resolver,
    /// Whether a cluster's triggers are read with other rights, identity and files than the scaler's.
    pub(super) is_outside_scaler: bool,
}

impl Checker {
    pub(super) async fn check(&self, case: &Case) -> Report {
        let mut report = Report::new(case);
        let failure = match &self.engine {
            Some(engine) => self.read(engine, case, &mut report).await.err(),
            None => self.judge(case, &mut report).await.err(),
        };
        report.finish(case, failure, self.engine.is_none());
        report
    }

    async fn read(
        &self,
        engine: &Engine,
        case: &Case,
        report: &mut Report,
    ) -> Result<(), CheckError> {
        let matched = case.matched.clone()?;
        let Diagnosis { settings, outcome, notes, warnings } = engine.diagnose(&matched).await?;
        if let Ok(settings) = &settings {
            report.add_settings(settings, case);
        } else if let Some(readable) = engine.readable(&matched).await {
            report.add_origins(&readable, case);
        }
        report.warnings.extend(warnings);
        report.notes.extend(notes);
        let error = match outcome {
            Ok(answer) => return Ok(report.add_reading(&answer, &settings?, case)?),
            Err(error) => error,
        };

        let has_identity = settings.is_ok_and(|settings| settings.identity.is_some());
        let is_lack = matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unresolved);
        if !is_lack || !(error.is_local() || has_identity) {
            return Err(CheckError::Fault(error));
        }
        // A right or a file that is missing on this machine must not hide a fault in the trigger's literal values.
        let written = self.preview(&matched).await;
        if let Err(fault) = written.and_then(|(preview, rules)| rules.validate(&preview))
            && fault.kind() == ErrorKind::Invalid
        {
            return Err(CheckError::Fault(fault));
        }
        Err(if self.is_outside_scaler {
            CheckError::Unchecked(error)
        } else {
            CheckError::Fault(error)
        })
    }

    /// Checks a trigger from its manifest alone, for `--offline`.
    async fn judge(&self, case: &Case, report: &mut Report) -> Result<(), CheckError> {
        let (preview, rules) = self.preview(&case.matched.clone()?).await.map_err(|error| {
            // Such as a `podIdentity` that Flux fills in, on which the other keys depend.
            match has_placeholder(&error.clone().with_object(None).to_string()) {
                true => CheckError::Unchecked(error.hint("Fill in the placeholder first")),
                false => CheckError::Fault(error),
            }
        })?;
        report.add_preview(&preview, case);
        rules.validate(&preview)?;
        Ok(rules.validate_access(&preview)?)
    }

    /// A value with a placeholder counts as one that a reference gives.
    async fn preview(&self, matched: &Match) -> Result<(Preview, &'static dyn BuiltIn)> {
        let mut preview = self.offline.preview(matched).await?;
        let values = &mut preview.settings.values;
        for (key, value) in values.extract_if(.., |_, value| has_placeholder(value.text())) {
            preview.referenced.insert(key, value.shown().map_or("a placeholder".into(), quote));
        }
        let source = SourceType::named(preview.settings.schema.name);
        let source = source.ok_or_else(|| ErrorKind::Invalid.error("the source is unknown"))?;
        Ok((preview, source.built_in))
    }
}
