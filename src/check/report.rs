//! What `check` finds out about one trigger. These fields are also its JSON.

use serde::Serialize;
use serde_json::Value;

use super::{
    files::FileLine,
    input::Case,
    status::{self, HIDDEN},
    warnings,
};
use crate::{
    base::{Error, Quality, Result},
    manifest::{self, text_at},
    migrate::{Note, UNSEEN_AUTHENTICATION},
    resolve::is_credential,
    source::{Advice, Answer, Parts, SCHEMAS},
    trigger::{Form, Key, Owner, Preview, Settings, Unit},
};

/// Why a trigger is not known to be good.
pub(super) enum CheckError {
    Fault(Error),
    /// It could not be checked from here.
    Unchecked(Error),
}

impl From<Error> for CheckError {
    fn from(error: Error) -> Self {
        Self::Fault(error)
    }
}

/// Sorts with the worst first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum CheckOutcome {
    /// Here, or in KEDA.
    Failing,
    NotChecked,
    Warned,
    #[default]
    Good,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    pub(super) trigger: String,
    #[serde(flatten)]
    pub(super) position: Option<FileLine>,
    pub(super) outcome: CheckOutcome,
    pub(super) source: Option<&'static str>,
    pub(super) settings: Vec<Setting>,
    pub(super) identity: Option<String>,
    pub(super) reading: Option<ReadingReport>,
    /// Why it fails, or why it is not checked.
    pub(super) error: Option<ErrorReport>,
    pub(super) warnings: Vec<String>,
    /// Those of the warnings that are faults which KEDA reports, however well the trigger reads here.
    #[serde(skip)]
    pub(super) keda_faults: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) notes: Vec<String>,
    /// For a built-in trigger.
    pub(super) replacement: Option<Value>,
    pub(super) migration_notes: Vec<Note>,
}

#[derive(Serialize)]
pub(super) struct Setting {
    pub(super) key: &'static str,
    /// `None` for a credential, and for what came from a Secret or a file.
    pub(super) value: Option<String>,
    pub(super) from: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ReadingReport {
    pub(super) value: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) unit: Option<Unit>,
    #[serde(skip_serializing_if = "Parts::is_empty")]
    pub(super) parts: Parts,
    /// Counts from the time that the value is true of.
    pub(super) age_seconds: f64,
    /// Whether the true value may be higher.
    pub(super) lower_bound: bool,
    /// Why the value is stale or a lower bound, or else the adjustment.
    pub(super) reason: Option<String>,
    /// Why the value is not the cloud's plain count, unless a warning says so.
    #[serde(skip)]
    pub(super) adjustment: Option<String>,
    /// The same age, if it is that of a point of Monitoring's.
    pub(super) sample_age_seconds: Option<f64>,
    pub(super) active: bool,
    pub(super) target: f64,
    /// If this were the object's only trigger. `None` where that depends on more than the value.
    pub(super) replicas: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct ErrorReport {
    pub(super) class: &'static str,
    pub(super) message: String,
    /// Without the cloud's own text, which has a new tracking ID every time.
    #[serde(skip)]
    pub(super) summary: String,
    /// `false` if it only says why the trigger is not checked.
    #[serde(skip)]
    pub(super) is_fault: bool,
}

impl Report {
    pub(super) fn new(case: &Case) -> Self {
        Self {
            trigger: if case.from_arguments {
                "The arguments".into()
            } else {
                manifest::describe(&case.object, case.index)
            },
            position: case.position.clone(),
            replacement: case.migration.as_ref().map(|_| without_credentials(case.written.clone())),
            migration_notes: case.migration.clone().unwrap_or_default(),
            warnings: warnings::plain_credentials(&case.written).collect(),
            ..Self::default()
        }
    }

    pub(super) fn add_origins(&mut self, settings: &Settings, case: &Case) {
        let schema = settings.schema;
        self.source = Some(schema.name);
        let literal = if case.from_arguments { "the arguments" } else { "the metadata" };
        for value in schema.all_keys().filter_map(|key| settings.get(key)) {
            let from = value.reference.as_deref().unwrap_or(literal).to_owned();
            self.settings.push(Setting {
                key: value.key.name,
                value: value.shown().map(str::to_owned),
                from,
            });
        }
    }

    /// For a trigger whose references have all been read.
    pub(super) fn add_settings(&mut self, settings: &Settings, case: &Case) {
        let schema = settings.schema;
        self.add_origins(settings, case);
        self.add_advice(settings, case);
        self.identity = Some(match &settings.identity {
            Some(Owner::Workload(account)) => format!("the workload's, as {}", account.subject),
            Some(Owner::Scaler) => {
                format!("the scaler's own, which here is this process's {}", schema.own_identity)
            }
            None => schema.credential.into(),
        });
    }

    /// For a trigger whose references are not read.
    pub(super) fn add_preview(&mut self, preview: &Preview, case: &Case) {
        self.add_origins(&preview.settings, case);
        let referenced = preview.referenced.iter();
        self.settings.extend(referenced.map(|(key, from)| Setting {
            key: key.name,
            value: None,
            from: from.clone(),
        }));
        self.add_advice(&preview.assuming([]), case);
    }

    fn add_advice(&mut self, settings: &Settings, case: &Case) {
        let advice = Advice::on(settings);
        self.warnings.extend(advice.warnings);
        self.warnings.extend(warnings::of_stream(settings, case));
        self.notes.extend(advice.notes);
    }

    pub(super) fn add_reading(
        &mut self,
        answer: &Answer,
        settings: &Settings,
        case: &Case,
    ) -> Result<()> {
        let object = &case.object;
        let reading = &answer.reading;
        let target = settings.target()?;
        if let Quality::Stale { reason, .. } = &reading.quality {
            self.warnings.push(format!("The value is stale: {reason}"));
        }
        let by_average =
            ["", "AverageValue"].contains(&&*case.trigger().metric_type) && !object.has_formula();
        let age_seconds = reading.age().as_secs_f64();
        let adjustment = answer.adjustment.as_ref().map(|adjustment| adjustment.text.to_string());
        self.reading = Some(ReadingReport {
            value: reading.value,
            unit: settings.target_keys().unit,
            parts: answer.parts.clone(),
            age_seconds,
            lower_bound: reading.quality.is_lower_bound(),
            reason: reading.quality.reason().map(|it| it.to_string()).or(adjustment.clone()),
            adjustment: adjustment.filter(|text| !self.warnings.contains(text)),
            sample_age_seconds: reading.sampled_at.map(|_| age_seconds),
            active: answer.active,
            target,
            replicas: by_average.then(|| object.replicas(reading.value / target, answer.active)),
        });
        Ok(())
    }

    /// Adds what the object shows, and sets the outcome.
    pub(super) fn finish(&mut self, case: &Case, failure: Option<CheckError>, is_offline: bool) {
        if is_offline {
            let unseen = Note::Warning(UNSEEN_AUTHENTICATION.into());
            self.migration_notes.retain(|note| *note != unseen);
        } else {
            let is_active = self.reading.as_ref().is_some_and(|reading| reading.active);
            let found = status::findings(case, is_active);
            self.warnings.extend(found.faults.iter().cloned().chain(found.warnings));
            self.keda_faults = found.faults;
        }
        self.warnings.extend(warnings::of_object(case).map(str::to_owned));

        let is_warned =
            !self.warnings.is_empty() || self.migration_notes.iter().any(Note::is_warning);
        self.outcome = match &failure {
            _ if !self.keda_faults.is_empty() => CheckOutcome::Failing,
            Some(CheckError::Fault(_)) => CheckOutcome::Failing,
            Some(CheckError::Unchecked(_)) => CheckOutcome::NotChecked,
            None if is_warned => CheckOutcome::Warned,
            None => CheckOutcome::Good,
        };
        self.error = failure.map(|failure| {
            let is_fault = matches!(failure, CheckError::Fault(_));
            let (CheckError::Fault(error) | CheckError::Unchecked(error)) = failure;
            // The report's heading already names the object.
            let error = error.with_object(None);
            ErrorReport {
                class: error.kind().label(),
                message: error.to_string(),
                summary: error.without_cloud_text().to_string(),
                is_fault,
            }
        });
    }

    /// The warnings, less those that are faults.
    pub(super) fn mere_warnings(&self) -> impl Iterator<Item = &String> {
        self.warnings.iter().filter(|warning| !self.keda_faults.contains(warning))
    }
}

fn known_key(name: &str) -> Option<Key> {
    SCHEMAS.iter().find_map(|schema| schema.key(name))
}

/// A key that neither KEDA nor the scaler reads could hold anything, such as a password.
fn without_credentials(mut trigger: Value) -> Value {
    const FIELDS: [&str; 6] =
        ["type", "name", "metadata", "authenticationRef", "metricType", "useCachedMetrics"];
    for (field, value) in trigger.as_object_mut().into_iter().flatten() {
        if !FIELDS.contains(&field.as_str()) {
            *value = HIDDEN.into();
        }
    }

    for (typed, value) in trigger["metadata"].as_object_mut().into_iter().flatten() {
        let given = text_at(value, "");
        let is_known = typed == "scalerAddress" || known_key(Form::split(typed).0).is_some();
        if is_credential(SCHEMAS, typed, given) || !(is_known || given.is_empty()) {
            *value = HIDDEN.into();
        }
    }
    trigger
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn replicas_follow_activity_and_the_objects_bounds() {
        for (wanted, active, spec, expected) in [
            (3, true, json!({}), 3),
            (3, false, json!({}), 0),
            (0, true, json!({}), 1),
            (500, true, json!({}), 100),
            (9, true, json!({ "maxReplicaCount": 4 }), 4),
            (3, false, json!({ "minReplicaCount": 2 }), 3),
            (3, false, json!({ "minReplicaCount": 2, "idleReplicaCount": 0 }), 0),
        ] {
            assert_eq!(
                manifest::scalable(&json!({ "spec": spec })).replicas(wanted.into(), active),
                expected,
                "{spec}"
            );
        }
        let job =
            json!({ "kind": "ScaledJob", "spec": { "minReplicaCount": 2, "maxReplicaCount": 9 } });
        assert_eq!(
            [(3.0, true), (7.5, true), (3.0, false)]
                .map(|(wanted, active)| manifest::scalable(&job).replicas(wanted, active)),
            [5, 9, 2]
        );
    }
}
