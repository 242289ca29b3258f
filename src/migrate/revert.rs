//! The way back to a built-in trigger. It goes by rule, so nothing is stored and later edits stay.

use serde_json::Value;

use super::{
    Converter, Note,
    convert::{ADDRESS, Converted, NEVER_STALE},
    notes, placeholders,
};
use crate::{
    base::{ErrorKind, Result, text},
    keda::{Authentication, AuthenticationRef, Scalable, ScaleTrigger},
    manifest,
    resolve::Origin,
    source::SourceType,
    trigger::{Key, keys},
};

const AUTHENTICATION_KEYS: [Key; 2] =
    [keys::TRIGGER_AUTHENTICATION, keys::CLUSTER_TRIGGER_AUTHENTICATION];

/// The source of a trigger that is for this scaler.
pub(super) fn source(trigger: &ScaleTrigger) -> Option<&'static SourceType> {
    let (_, name) = trigger.metadata.iter().find(|(key, _)| keys::SOURCE.is_named(key))?;
    SourceType::named(text::trim(name)).filter(|_| trigger.is_external())
}

/// Gives the notes, or leaves `written` as it is.
pub(super) fn replace(
    converter: &Converter<'_>,
    written: &mut Value,
    object: &Scalable,
    trigger: &ScaleTrigger,
    source: &'static SourceType,
) -> Result<Vec<Note>> {
    let current = manifest::metadata(written)?;
    let mut remaining = current.clone();
    remaining.retain(|key, value| {
        let is_jobs = object.is_job() && keys::MAX_STALE.is_named(key) && value == NEVER_STALE;
        let mut own = AUTHENTICATION_KEYS.into_iter().chain([keys::SOURCE]);
        !(key == ADDRESS || is_jobs || own.any(|own| own.is_named(key)))
    });
    let named = match &trigger.named_authentications().collect::<Vec<_>>()[..] {
        [] => None,
        [named] => Some(named.clone()),
        _ => return Err(ErrorKind::Invalid.error("it names two authentications; keep one")),
    };
    let reference = named.as_ref().or(trigger.authentication_ref.as_ref());
    let inspected =
        converter.inspect(source, [&current, &remaining], reference, &object.metadata)?;
    if let Some(what) = lacking(&inspected) {
        return Err(ErrorKind::Invalid
            .error(format!("the built-in would not read {what}; change that first")));
    }
    let notes =
        warnings(inspected.authentication, trigger.authentication_ref.is_none() && named.is_some());

    written["type"] = source.schema.name.into();
    if let Some(metadata) = written["metadata"].as_object_mut() {
        metadata.retain(|key, _| remaining.contains_key(key));
        for (key, value) in metadata {
            if let Value::String(text) = value
                && source.built_in.plain_percent.iter().any(|name| name.is_named(key))
            {
                *text = placeholders::replace_percent(text, "%%", "%");
            }
        }
    }
    if let Some(named) = named.filter(|named| Some(named) != trigger.authentication_ref.as_ref()) {
        written["authenticationRef"] = as_written(&named);
    }
    Ok(notes)
}

/// `was_hidden` says that KEDA has not seen the authentication while the scaler served the trigger.
fn warnings(authentication: Option<&Authentication>, was_hidden: bool) -> Vec<Note> {
    let warnings = [
        (
            authentication.is_some_and(Authentication::has_empty_identity_id),
            "KEDA refuses an azure-workload authentication whose identityId is empty; remove that field",
        ),
        (
            authentication.is_some_and(Authentication::has_store),
            "KEDA reads the secret store itself, and needs its own access again; check that it still has it",
        ),
        (
            authentication.is_none() && was_hidden,
            "the authentication was not found. If it names a secret store, KEDA needs its own access to that again",
        ),
    ];
    warnings
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, text)| Note::Warning(text.into()))
        .collect()
}

/// The first thing that the trigger depends on, and that only this scaler has.
fn lacking(trigger: &Converted<'_>) -> Option<String> {
    let mut keys = trigger.metadata.schema.all_keys();
    let template = keys.find(|key| matches!(trigger.origin(*key), Some(Origin::Template(..))));
    let extra = notes::extras(trigger).into_iter().find(|extra| extra.counts);
    (extra.map(|extra| extra.what))
        .or_else(|| template.map(|key| format!("the %NAME% in {key}")))
        .or_else(|| (trigger.built_in.lacks)(&trigger.preview).map(str::to_owned))
}

fn as_written(reference: &AuthenticationRef) -> Value {
    let kind = reference.is_cluster_wide().then_some(("kind", &*reference.kind));
    [("name", &*reference.name)].into_iter().chain(kind).collect()
}
