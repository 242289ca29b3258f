//! Picks an object's triggers that are to be moved, and works out their replacements.

use serde_json::Value;

use super::{
    authentications::{Authentications, Definition, FileId},
    conversion::{Conversion, Direction, Note, Replacement, Route},
    forward,
    inspect::Candidate,
    revert,
};
use crate::{
    base::{ErrorKind, Result},
    keda::{Authentication, Scalable, ScaleTrigger},
    manifest,
    source::SourceType,
};

/// How many authentications of one name, all as near, are tried for a trigger.
const MAX_CLASHING: usize = 64;

pub(crate) struct Converter<'a> {
    pub(crate) route: Route<'a>,
    pub(crate) authentications: Authentications,
}

impl Converter<'_> {
    /// `file` is where the object is, if it is in one.
    pub(crate) fn convert(&self, object: &Value, file: Option<FileId>) -> Vec<Conversion> {
        let scalable = manifest::scalable(object);
        let written = manifest::triggers(object);
        let mut conversions = Vec::new();
        for (index, trigger) in scalable.spec.triggers.iter().enumerate() {
            let Some(source) = self.source(trigger) else { continue };
            let outcome = self.replace(&scalable, index, &written[index], source, file);
            // A trigger that would not change is left out, as when `--from` is the address itself.
            if !outcome.as_ref().is_ok_and(|replacement| replacement.trigger == written[index]) {
                conversions.push(Conversion { index, source: source.schema.name, outcome });
            }
        }
        if self.route.direction != Direction::Back && written.len() > 1 {
            self.name_twins(object, &mut conversions);
        }
        conversions
    }

    /// `None` for a trigger that is not to be moved.
    fn source(&self, trigger: &ScaleTrigger) -> Option<&'static SourceType> {
        let is_back = self.route.direction == Direction::Back;
        if !trigger.is_external() {
            return SourceType::named(&trigger.kind).filter(|_| !is_back);
        }
        let is_taken = self.route.from.map_or(is_back, |from| trigger.points_at(from));
        manifest::named_source(trigger).filter(|_| is_taken)
    }

    fn replace(
        &self,
        object: &Scalable,
        index: usize,
        written: &Value,
        source: &'static SourceType,
        file: Option<FileId>,
    ) -> Result<Replacement> {
        let trigger = &object.spec.triggers[index];
        let named: Vec<_> = trigger.named_authentications().collect();
        if named.len() > 1 {
            return Err(ErrorKind::Invalid.error("it names two authentications; keep one"));
        }
        let reference = named.first().or(trigger.authentication_ref.as_ref());
        let found = reference.map(|it| self.authentications.nearest(it, &object.metadata, file));

        let replace = |authentication| {
            let candidate =
                Candidate { route: self.route, object, written, source, reference, authentication };
            match self.route.direction {
                Direction::Back => revert::replace(candidate),
                Direction::To(to) if trigger.is_external() => {
                    forward::replace_address(candidate, to)
                }
                Direction::To(to) => forward::replace_built_in(candidate, to),
            }
        };
        replace_with_each(&found.unwrap_or_default(), replace)
    }

    /// Repeats `authenticationRef` in the metadata of triggers that differ only in that, because KEDA's
    /// requests do not carry it: <https://github.com/kedacore/keda/issues/2571>
    fn name_twins(&self, object: &Value, conversions: &mut [Conversion]) {
        // Find all the twins first. Once one has the new key, the other no longer looks like its twin.
        let after = manifest::scalable(&Conversion::applied(conversions, object));
        let twins = manifest::twins(&after);
        for Conversion { index, outcome, .. } in conversions.iter_mut().filter(|it| twins[it.index])
        {
            let reference = &after.spec.triggers[*index].authentication_ref;
            let (Ok(Replacement { trigger, notes }), Some(reference)) = (outcome, reference) else {
                continue;
            };
            notes.push(match forward::name_authentication(trigger, reference, self.route.policy) {
                Ok(key) => Note::Remark(format!(
                    "added {key}: a request could not tell this trigger from one with another authentication"
                )),
                Err(key) => Note::Warning(format!(
                    "{key} is in --deny-key, so a request cannot tell this trigger from one with another authentication, and both fail; give one a key that the other lacks, such as maxStale"
                )),
            });
        }
    }
}

/// The one replacement that suits every authentication that the trigger may mean, and whatever an
/// overlay makes of each.
fn replace_with_each<'a>(
    definitions: &[&'a Definition],
    replace: impl Fn(Option<&'a Authentication>) -> Result<Replacement>,
) -> Result<Replacement> {
    let Some((first, others)) = definitions.split_first() else { return replace(None) };
    let clash = |other: &Definition| {
        let name = &first.authentication;
        format!("its {name} could be the one at {} or the one at {}", first.place(), other.place())
    };
    if let Some(other) = others.get(MAX_CLASHING) {
        let problem =
            format!("{}, or one of over {MAX_CLASHING} more; give fewer as input", clash(other));
        return Err(ErrorKind::Invalid.error(problem));
    }
    let mut replacement = replace(Some(&first.authentication)).map_err(|error| match others {
        [other, ..] => error.context(clash(other)),
        [] => error,
    })?;
    let expected = replacement.trigger.clone();
    for other in others {
        let again = replace(Some(&other.authentication));
        replacement.require_same(again, &expected, other.place(), &clash(other))?;
        replacement.notes.push(Note::Remark(format!("{}; the edit suits both", clash(other))));
    }
    for (place, patched) in definitions.iter().flat_map(|definition| &definition.patched) {
        let misshapen = || ErrorKind::Invalid.error("it cannot be told what that then gives");
        let again = patched.as_ref().ok_or_else(misshapen).and_then(|it| replace(Some(it)));
        let cause = format!("the overlay at {place} changes its authentication");
        replacement.require_same(again, &expected, place, &cause)?;
    }
    Ok(replacement)
}
