//! The way to the scaler: from a built-in trigger, or from another of the scaler's addresses.

use serde_json::{Map, Value};

use super::{
    blockers,
    conversion::{Note, Replacement},
    credentials,
    inspect::Candidate,
    notes, placeholders,
};
use crate::{
    base::{ErrorKind, Result, text},
    keda::{Authentication, AuthenticationRef, ScaleTrigger},
    manifest,
    source::SCHEMAS,
    trigger::{Key, Policy, keys},
};

/// A ScaledJob's `maxStale`: an old count would start needless Jobs.
pub(super) const NEVER_STALE: &str = "0s";

pub(super) fn replace_built_in(candidate: Candidate<'_>, address: &str) -> Result<Replacement> {
    let Candidate { object, written, source, route, .. } = candidate;
    let original = manifest::metadata(written)?;
    if original.keys().any(|key| keys::SOURCE.is_named(key) || key == keys::SCALER_ADDRESS) {
        return Err(
            ErrorKind::Invalid.error("it already has a source or scalerAddress key; remove that")
        );
    }
    let mut metadata = Map::from_iter([
        (keys::SCALER_ADDRESS.into(), address.into()),
        (keys::SOURCE.name.into(), source.schema.name.into()),
    ]);
    for (key, given) in written["metadata"].as_object().into_iter().flatten() {
        let value = match given {
            Value::Null => Value::Null,
            _ => placeholders::replace_percent(source.built_in, &original, key, ["%", "%%"]).into(),
        };
        metadata.insert(key.clone(), value);
    }
    if object.is_job() && !original.keys().any(|key| keys::MAX_STALE.is_named(key)) {
        metadata.insert(keys::MAX_STALE.name.into(), NEVER_STALE.into());
    }
    let mut trigger = written.clone();
    // A push starts no Job, and would bypass a formula.
    let pushes = !object.is_job() && !object.has_formula();
    trigger["type"] =
        if pushes { ScaleTrigger::EXTERNAL_PUSH } else { ScaleTrigger::EXTERNAL }.into();
    trigger["metadata"] = metadata.into();

    // A fault of the trigger itself is the better reason to give, so it is looked for first.
    let withheld = credentials::withhold(candidate, &mut trigger, address);
    let metadata = manifest::metadata(&trigger)?;
    let inspected = candidate.inspect(&metadata)?;
    route.policy.require_keys(&source.schema, &metadata)?;
    blockers::find(&inspected)?;

    let mut notes: Vec<_> = withheld?.into_iter().collect();
    notes.extend(notes::of(&inspected, &original));
    if candidate.authentication.is_some_and(Authentication::has_empty_identity_id) {
        notes.extend(candidate.reference.map(|it| hide_from_keda(&mut trigger, it, route.policy)));
    } else if candidate.authentication.is_some_and(Authentication::has_store) {
        // `authenticationRef` stays even for a secret store, because overlays may address it.
        notes.push(Note::Remark("KEDA still reads the secret store too; keep its access".into()));
    }
    Ok(Replacement { trigger, notes })
}

/// For a trigger that is the scaler's already.
pub(super) fn replace_address(candidate: Candidate<'_>, address: &str) -> Result<Replacement> {
    let mut trigger = candidate.written.clone();
    trigger["metadata"][keys::SCALER_ADDRESS] = address.into();
    let withheld = credentials::withhold(candidate, &mut trigger, address)?;
    let metadata = manifest::metadata(&trigger)?;
    candidate.route.policy.require_keys(&candidate.source.schema, &metadata)?;

    let enables_tls = metadata.get("enableTLS").and_then(|given| text::boolean(given));
    let speaks_tls = enables_tls == Some(true)
        || (trigger["authenticationRef"].is_object()
            && candidate.reference != manifest::reference(&trigger).as_ref());
    let tls = "its TLS settings stay, so the scaler at the new address must serve TLS, with a certificate for that name";
    let notes = Note::warnings([(speaks_tls, tls)]).chain(withheld);
    let notes = notes.chain(notes::needs(&candidate.inspect(&metadata)?)).collect();
    Ok(Replacement { trigger, notes })
}

/// Repeats a trigger's `authenticationRef` in its metadata. Gives the key for that, as an error if it is denied.
pub(super) fn name_authentication(
    trigger: &mut Value,
    reference: &AuthenticationRef,
    policy: &Policy,
) -> Result<Key, Key> {
    let key = match reference.is_cluster_wide() {
        true => keys::CLUSTER_TRIGGER_AUTHENTICATION,
        false => keys::TRIGGER_AUTHENTICATION,
    };
    if SCHEMAS.iter().any(|schema| policy.denies_key(schema, key.name)) {
        return Err(key);
    }
    trigger["metadata"][key.name] = reference.name.as_str().into();
    Ok(key)
}

/// KEDA refuses any trigger whose authentication has an empty `identityId`:
/// <https://github.com/kedacore/keda/issues/5109>
fn hide_from_keda(trigger: &mut Value, reference: &AuthenticationRef, policy: &Policy) -> Note {
    match name_authentication(trigger, reference, policy) {
        Ok(key) => {
            trigger.as_object_mut().map(|fields| fields.shift_remove("authenticationRef"));
            Note::Remark(format!(
                "{key} replaces authenticationRef: its identityId is empty, which KEDA refuses for azure-workload"
            ))
        }
        Err(key) => Note::Warning(format!(
            "{key} is in --deny-key, so authenticationRef stays, and KEDA refuses its empty identityId; remove that field"
        )),
    }
}
