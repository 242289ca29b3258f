//! What shows, from the input alone, that a trigger will not work here.

use super::inspect::Inspected;
use crate::{
    base::{ErrorKind, Result},
    keda::{Authentication, Parameter},
    resolve::Origin,
    secrets,
    trigger::{Key, Role, Value, keys},
};

pub(super) fn find(trigger: &Inspected<'_>) -> Result<()> {
    trigger.metadata.fault.clone().map_or(Ok(()), Err)?;
    trigger.authentication.map_or(Ok(()), Authentication::require_known_identity)?;

    let schema = trigger.metadata.schema;
    let preview = &trigger.preview;
    let provider = preview
        .get(keys::POD_IDENTITY)
        .map(Value::text)
        .filter(|provider| !schema.accepts_provider(provider));
    let provider = provider.map(|provider| {
        format!("podIdentity {provider:?} is not supported; use {}", schema.identity_provider)
    });
    let mut needed = schema.keys.iter().filter(|key| preview.identity().reads(**key));
    match provider.or_else(|| needed.find_map(|key| unreadable(trigger, *key))) {
        Some(problem) => Err(ErrorKind::Unresolved.error(problem)),
        None => trigger.built_in.validate(preview),
    }
}

/// Why the scaler could not read `key`: it is required and nothing gives it, or its authentication
/// gives it in a way that the scaler refuses.
fn unreadable(trigger: &Inspected<'_>, key: Key) -> Option<String> {
    let for_identity = trigger.built_in.identity_key().filter(|(needed, _)| *needed == key);
    Some(match (trigger.origin(key), trigger.authentication, for_identity) {
        (Some(Origin::Parameter(_, Parameter::Unsupported(store))), ..) => {
            format!(
                "{key} comes from {store}, which is not supported; sync it into a Secret and use secretTargetRef"
            )
        }
        (Some(Origin::Parameter(..)), ..) if key.role == Role::Target => {
            format!("{key} comes from the authentication; give it as a literal")
        }
        (Some(Origin::Parameter(found, parameter)), ..) => {
            let checked = match parameter {
                Parameter::Stored(store) => {
                    found.caller(store, key).and(secrets::locate(store)).map(drop)
                }
                Parameter::File(_) => found.require_file_allowed(),
                _ => Ok(()),
            };
            format!("{key} comes from {parameter}: {}", checked.err()?)
        }
        (Some(_), ..) => return None,
        (.., None) if key.role != Role::Credential => return None,

        (_, None, _) if trigger.reference.is_some() => return None,
        (.., Some((_, what))) => {
            let missing = format!("nothing gives {key}; an identity needs {what}");
            match &trigger.preview.settings.displaced {
                Some(displaced) => format!("{displaced}. Otherwise {missing}"),
                None => missing,
            }
        }
        (.., None) => {
            let near_miss = trigger.preview.settings.parameter_near_miss(key);
            format!(
                "nothing gives {key}; name its variable in {key}FromEnv, or give an authenticationRef that has it{}",
                near_miss.map(|clue| format!(". {clue}")).unwrap_or_default()
            )
        }
    })
}
