//! What a user should know before applying a migrated trigger.

use super::convert::Converted;
use crate::{
    base::quote,
    resolve::{Origin, origins},
    trigger::{Form, IdentityChoice, Key, Role, keys},
};

pub(super) fn of(trigger: &Converted<'_>) -> Vec<String> {
    let differences = (trigger.built_in.differences)(&trigger.preview).into_iter();
    let differences =
        differences.filter(|(applies, _)| *applies).map(|(_, note)| format!("differs: {note}"));
    let needs = needs(trigger).into_iter().map(|need| format!("needs: {need}"));
    differences.chain(leftovers(trigger)).chain(needs).collect()
}

/// Keys and parameters that the built-in ignored.
fn leftovers(trigger: &Converted<'_>) -> Vec<String> {
    let schema = trigger.metadata.schema;
    let is_workloads = trigger.preview.identity() == IdentityChoice::Workload;
    let origin = |key| trigger.origin(key).filter(|_| is_read(trigger, key));
    let mut notes = Vec::new();
    for (typed, value) in trigger.original {
        if value.trim().is_empty() || trigger.built_in.keys.contains(&typed.as_str()) {
            continue;
        }
        let (stem, form) = Form::split(typed);
        let counts = schema.key(stem).is_some_and(|key| match key {
            keys::IDENTITY_OWNER => is_workloads,
            _ => origin(key).is_some_and(|origin| origin.form() == Some(form)),
        });
        let verdict = if counts { "now counts" } else { "still ignored" };
        notes.push(format!("{verdict}: the key {}", quote(typed)));
    }
    for key in schema.keys.iter().filter(|key| key.role != Role::Credential) {
        if matches!(origin(*key), Some(Origin::Parameter(..))) {
            notes.push(format!("now counts: the authentication's parameter {key}"));
        }
    }
    if is_workloads && trigger.metadata.get(keys::IDENTITY_OWNER, Form::Literal).is_none() {
        notes.push("now counts: the authentication's identityOwner, so the workload's identity replaces KEDA's".into());
    }
    notes
}

/// Whether the trigger's other keys leave this one anything to say.
fn is_read(trigger: &Converted<'_>, key: Key) -> bool {
    let (preview, mut targets) = (&trigger.preview, trigger.metadata.schema.targets.iter());
    preview.identity().reads(key)
        && !(trigger.built_in.is_overridden)(preview, key)
        && (key.role != Role::Target
            || targets.find(|target| preview.gives(**target)) == Some(&key))
}

fn needs(trigger: &Converted<'_>) -> Vec<String> {
    let (metadata, identity) = (&trigger.metadata, trigger.preview.identity());
    let uses = |is_wanted: fn(Origin<'_>) -> bool| {
        metadata.schema.keys.iter().any(|key| origins(*key, metadata, None).any(is_wanted))
    };
    let reads_cluster = trigger.has_reference
        || identity == IdentityChoice::Workload
        || uses(|origin| matches!(origin, Origin::Template(..) | Origin::Secret(_)));
    let flags = [
        (reads_cluster, "--kubernetes"),
        (uses(|origin| matches!(origin, Origin::File(_))), "--secrets-dir"),
        (
            trigger.has_reference && trigger.authentication.is_none(),
            "perhaps more, because its authentication was not found; add that to the input",
        ),
        (identity == IdentityChoice::Workload, "--workload-identity"),
    ];
    let flags = flags.into_iter().filter(|(applies, _)| *applies).map(|(_, need)| need.to_owned());
    let account = match identity {
        IdentityChoice::None => return flags.collect(),
        IdentityChoice::Scaler => {
            "the scaler's ServiceAccount (already so if the scaler runs as KEDA's)"
        }
        IdentityChoice::Workload => "the workload's ServiceAccount",
    };
    flags.chain((trigger.built_in.identity_needs)(&trigger.preview, account)).collect()
}
