//! The way back to a built-in trigger. It goes by rule, so nothing is stored and later edits stay.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    conversion::{Force, Note, Replacement},
    credentials,
    forward::NEVER_STALE,
    inspect::{Candidate, Inspected},
    notes, placeholders,
};
use crate::{
    base::{ErrorKind, Result},
    keda::{Authentication, AuthenticationRef},
    manifest,
    resolve::Origin,
    trigger::{Key, Role, keys},
};

const OWN_KEYS: [Key; 3] =
    [keys::SOURCE, keys::TRIGGER_AUTHENTICATION, keys::CLUSTER_TRIGGER_AUTHENTICATION];

pub(super) fn replace(candidate: Candidate<'_>) -> Result<Replacement> {
    let Candidate { object, written, source, route, .. } = candidate;
    let current = manifest::metadata(written)?;
    let inspected = candidate.inspect(&current)?;

    let mut trigger = written.clone();
    trigger["type"] = source.schema.name.into();
    if let Some(metadata) = trigger["metadata"].as_object_mut() {
        metadata.retain(|key, value| {
            let is_jobs = object.is_job() && keys::MAX_STALE.is_named(key) && value == NEVER_STALE;
            !(key == keys::SCALER_ADDRESS
                || is_jobs
                || OWN_KEYS.iter().any(|own| own.is_named(key)))
        });
        for (key, value) in metadata.iter_mut().filter(|(_, value)| value.is_string()) {
            *value =
                placeholders::replace_percent(source.built_in, &current, key, ["%%", "%"]).into();
        }
    }
    let restored = credentials::restore(&inspected, &mut trigger);
    let was_hidden = candidate.reference != manifest::reference(written).as_ref();
    if let Some(reference) = candidate.reference.filter(|_| was_hidden) {
        trigger["authenticationRef"] = as_written(reference);
    }

    let remaining = manifest::metadata(&trigger)?;
    let mut notes = Vec::new();
    if let Some(what) = lacking(candidate, &inspected, &remaining, restored)? {
        let problem = format!("the built-in would not read {what}");
        if !route.force.contains(&Force::Values) {
            let cure = "change that first, or use --force values";
            return Err(ErrorKind::Invalid.error(format!("{problem}; {cure}")));
        }
        notes.push(Note::Warning(problem));
    }
    notes.extend(ignored(&inspected, remaining));
    notes.extend(authentication_warnings(candidate.authentication, was_hidden));
    Ok(Replacement { trigger, notes })
}

/// The first thing that the trigger cannot work without, and that only this scaler has.
/// `remaining` is the metadata that the built-in would get.
fn lacking(
    candidate: Candidate<'_>,
    inspected: &Inspected<'_>,
    remaining: &BTreeMap<String, String>,
    restored: Option<Key>,
) -> Result<Option<String>> {
    let schema = &candidate.source.schema;
    let built_in = candidate.source.built_in;
    if let Some(key) = restored.filter(|key| credentials::has_rival(inspected, *key)) {
        return Ok(Some(format!(
            "the %NAME% in {key}, but another credential that the trigger gives"
        )));
    }
    let mut read = schema.all_keys().filter(|key| built_in.keys().contains(&key.name));
    if let Some(key) = read.find(|key| matches!(inspected.origin(*key), Some(Origin::Template(..))))
    {
        return Ok(Some(format!("the %NAME% in {key}")));
    }

    let mut metadata = remaining.clone();
    metadata.retain(|key, _| built_in.keys().contains(&key.as_str()));
    metadata.insert(keys::SOURCE.name.into(), schema.name.into());
    let mut seen = candidate.inspect(&metadata)?;
    let is_unread = |key: &Key| {
        matches!(seen.origin(*key), Some(Origin::Parameter(..)))
            && !notes::reads_parameter(&seen, *key)
    };
    for key in schema.all_keys().filter(is_unread).collect::<Vec<_>>() {
        seen.preview.referenced.remove(&key);
    }
    let needed = schema.keys.iter().filter(|key| match built_in.identity_key() {
        _ if !seen.preview.identity().reads(**key) || seen.has_unseen_authentication() => false,
        Some((needed, _)) if needed == **key => true,
        _ => key.role == Role::Credential,
    });
    let missing = needed.copied().find(|key| !seen.preview.gives(*key));
    Ok(match missing.map(|key| (key, inspected.preview.referenced.get(&key))) {
        Some((_, Some(reference))) => Some(reference.clone()),
        Some((key, None)) => Some(format!("the {key} or identity as this trigger gives it")),
        None => built_in.lacks(&seen.preview).map(str::to_owned),
    })
}

/// A warning for each key and parameter that stops counting.
fn ignored(inspected: &Inspected<'_>, mut remaining: BTreeMap<String, String>) -> Vec<Note> {
    let mut notes = Vec::new();
    for (key, warning) in inspected.built_in.removed_keys() {
        notes.extend(remaining.remove(key.name).map(|_| Note::Warning((*warning).into())));
    }
    let extras = notes::extras(inspected, &remaining).into_iter().filter(|extra| extra.counts);
    notes.extend(extras.map(|extra| Note::Warning(format!("the built-in ignores {}", extra.what))));
    notes
}

/// `was_hidden` says that KEDA has not seen the authentication while the scaler served the trigger.
fn authentication_warnings(
    authentication: Option<&Authentication>,
    was_hidden: bool,
) -> impl Iterator<Item = Note> {
    Note::warnings([
        (
            authentication.is_some_and(Authentication::has_empty_identity_id),
            "KEDA refuses an azure-workload authentication whose identityId is empty; remove that field",
        ),
        (
            authentication.is_some_and(Authentication::has_store) && was_hidden,
            "KEDA reads the secret store itself, and needs its own access again; check that it still has it",
        ),
        (
            authentication.is_none() && was_hidden,
            "the authentication was not found. If it names a secret store, KEDA needs its own access to that again",
        ),
    ])
}

fn as_written(reference: &AuthenticationRef) -> Value {
    let kind = reference.is_cluster_wide().then_some(("kind", &*reference.kind));
    [("name", &*reference.name)].into_iter().chain(kind).collect()
}
