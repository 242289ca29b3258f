//! Keeps credentials out of KEDA's requests.
//!
//! KEDA sends a trigger's metadata with every call, and puts the variable's value in each `FromEnv`
//! key. `K: "%NAME%"` means the same variable, but the scaler reads it from the cluster.

use std::net::IpAddr;

use serde_json::Value;

use super::{
    conversion::{Force, Note},
    inspect::{Candidate, Inspected},
};
use crate::{
    base::{ErrorKind, Result, quote, text::trim},
    manifest,
    resolve::{Origin, is_credential, origins},
    source::SCHEMAS,
    trigger::{Form, Key, Piece, Role, is_from_env, is_variable_name},
};

/// Rewrites `trigger`, which is the scaler's, so that KEDA sends no credential to `address`.
pub(super) fn withhold(
    candidate: Candidate<'_>,
    trigger: &mut Value,
    address: &str,
) -> Result<Option<Note>> {
    if is_loopback(address) {
        return Ok(None);
    }
    let metadata = manifest::metadata(trigger)?;
    let inspected = candidate.inspect(&metadata)?;
    let mut note = None;
    for (typed, value) in metadata.iter().filter(|(_, value)| !trim(value).is_empty()) {
        let key = candidate.source.schema.key(Form::split(typed).0);
        let template = match key {
            _ if is_credential(SCHEMAS, typed, value) && !is_from_env(typed) => {
                Err("keep it in a Secret, and refer to that".into())
            }
            _ if !is_from_env(typed) => continue,
            None => Err("remove that key, which the scaler does not read".into()),
            Some(key) if key.role != Role::Credential => continue,
            Some(key) => as_template(&inspected, key, trim(value)).map(|text| (key, text)),
        };
        let sent = format!("KEDA would send the value of {} over the network", quote(typed));
        note = Some(match template {
            _ if candidate.route.force.contains(&Force::Plaintext) => {
                Note::Warning(format!("{sent}, in plain text unless the trigger has TLS"))
            }
            Ok((key, text)) => {
                replace_key(trigger, typed, key.name, text);
                Note::Remark(format!(
                    "{key}: \"%NAME%\" replaces {key}FromEnv, whose value KEDA would send over the network"
                ))
            }
            Err(cure) => {
                return Err(
                    ErrorKind::Invalid.error(format!("{sent}; {cure}, or use --force plaintext"))
                );
            }
        });
    }
    Ok(note)
}

/// Undoes [`withhold`] in `trigger`. Returns the key that it has changed.
pub(super) fn restore(inspected: &Inspected<'_>, trigger: &mut Value) -> Option<Key> {
    let schema = inspected.metadata.schema;
    let key = *schema.keys.iter().find(|key| key.role == Role::Credential)?;
    let Origin::Template(_, pieces) = inspected.origin(key)? else { return None };
    let [Piece::Variable(name)] = pieces[..] else { return None };
    let typed = trigger["metadata"].as_object()?.keys().find(|typed| key.is_named(typed))?.clone();
    is_plain_name(name).then(|| {
        replace_key(trigger, &typed, &format!("{key}{}", Form::Env.suffix()), name.into());
        key
    })
}

/// Whether `key` also has an origin that ranks between `%NAME%` and `FromEnv`, such as the
/// authentication. Changing from one form to the other would then change which credential is read.
pub(super) fn has_rival(inspected: &Inspected<'_>, key: Key) -> bool {
    let mut all = origins(key, &inspected.metadata, inspected.authentication);
    inspected.preview.identity().reads(key)
        && all.any(|origin| !matches!(origin.form(), Some(Form::Literal | Form::Env)))
}

/// `%NAME%` in place of `key`'s `FromEnv` form, or what the user must do first.
fn as_template(inspected: &Inspected<'_>, key: Key, name: &str) -> Result<String, String> {
    if inspected.metadata.get(key, Form::Literal).is_some() {
        Err(format!("remove it or the key {key}, since only one of them is read"))
    } else if has_rival(inspected, key) {
        Err(format!(
            "remove that key, since as \"%NAME%\" it would win over the {key} that is read now"
        ))
    } else if inspected.has_unseen_authentication() {
        Err("add its authentication to the input, to show which credential is read".into())
    } else if !is_plain_name(name) {
        Err("give the variable a name of letters, digits and '_', which \"%NAME%\" can hold".into())
    } else {
        Ok(format!("%{name}%"))
    }
}

/// Whether `%name%` means that variable and no other. `%A:B%` also means `A__B`.
fn is_plain_name(name: &str) -> bool {
    is_variable_name(name) && !name.contains(':')
}

fn replace_key(trigger: &mut Value, old: &str, new: &str, value: String) {
    let Some(metadata) = trigger["metadata"].as_object_mut() else { return };
    let position = metadata.keys().position(|key| key == old).unwrap_or_default();
    metadata.shift_remove(old);
    metadata.shift_remove(new);
    metadata.shift_insert(position.min(metadata.len()), new.into(), value.into());
}

fn is_loopback(address: &str) -> bool {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || ip.is_ok_and(|ip| ip.to_canonical().is_loopback())
}
