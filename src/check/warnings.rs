//! What is amiss in a manifest, but does not stop its trigger.

use serde_json::Value;

use super::input::Case;
use crate::{
    base::text,
    keda::ScaleTrigger,
    manifest::{self, text_at},
    resolve::is_credential,
    source::SCHEMAS,
    trigger::Settings,
};

pub(super) fn of_stream(settings: &Settings, case: &Case) -> Option<String> {
    let key = settings.schema.stream_key.filter(|key| settings.get(*key).is_some())?;
    let lacks_stream =
        settings.scaled_job.is_none() && case.trigger().kind != ScaleTrigger::EXTERNAL_PUSH;
    lacks_stream.then(|| {
        format!(
            "The {key} cannot work, because only type external-push opens the stream that it needs"
        )
    })
}

pub(super) fn of_object(case: &Case) -> impl Iterator<Item = &'static str> {
    let object = &*case.object;
    let trigger = case.trigger();
    let warnings = [
        (
            manifest::is_own(trigger)
                && trigger.metadata.get("scalerAddress").is_none_or(String::is_empty),
            "KEDA refuses a trigger with no scalerAddress; add that key, in exactly that spelling",
        ),
        (
            !case.from_arguments && !object.is_job() && object.spec.scaling.fallback.is_none(),
            "The ScaledObject has no fallback, so while its trigger fails a workload at zero stays there; add spec.fallback",
        ),
        (
            object.has_formula() && trigger.kind == ScaleTrigger::EXTERNAL_PUSH,
            "A pushed activation bypasses the formula in scalingModifiers; use type external",
        ),
        (
            case.matched.is_ok() && case.has_twin,
            "A request cannot tell this trigger from one with another authenticationRef; name it in triggerAuthentication",
        ),
    ];
    warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, warning)| warning)
}

/// From the metadata as written, because a credential is exposed even if the trigger does not use it.
pub(super) fn plain_credentials(trigger: &Value) -> impl Iterator<Item = String> {
    let metadata = trigger["metadata"].as_object().into_iter().flatten();
    metadata
        .filter(|(typed, value)| is_credential(SCHEMAS, typed, text_at(value, "")))
        .map(|(typed, _)| {
            format!(
                "The key {} holds a credential in plain text; keep that in a Secret, and refer to it with FromSecret, FromEnv or a TriggerAuthentication",
                text::quote(typed)
            )
        })
}
