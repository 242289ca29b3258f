//! What a user should know before applying a migrated trigger.

use std::collections::{BTreeMap, HashSet};

use super::{conversion::Note, inspect::Inspected};
use crate::{
    base::quote,
    keda::{Parameter, StoreCaller},
    resolve::{Origin, origins},
    secrets,
    trigger::{Form, IdentityChoice, Key, Role, keys},
};

pub(crate) const UNSEEN_AUTHENTICATION: &str = "the authentication was not found, so it was not looked at. If it or its Secret is missing, or it uses a source that the scaler lacks, the trigger stops working, even where the built-in made do with FromEnv. To find out, add it to the input, or run migrate --kubernetes with the right to read it";
const SCALERS_ACCOUNT: &str =
    "the scaler's ServiceAccount (already so if the scaler runs as KEDA's)";
const WORKLOADS_ACCOUNT: &str = "the workload's ServiceAccount";

/// A key or a parameter that the built-in ignores.
pub(super) struct Extra {
    pub(super) what: String,
    /// Whether the scaler reads it.
    pub(super) counts: bool,
}

/// `original` is the metadata as the built-in has it.
pub(super) fn of(trigger: &Inspected<'_>, original: &BTreeMap<String, String>) -> Vec<Note> {
    let differences = trigger.built_in.differences(&trigger.preview);
    let differences = differences.into_iter().map(|text| format!("differs: {text}"));
    let extras = extras(trigger, original).into_iter().map(|Extra { what, counts }| {
        format!("{}: {what}", if counts { "now counts" } else { "still ignored" })
    });
    let placeholders =
        trigger.placeholders.iter().map(|key| format!("kept as a placeholder: the value of {key}"));
    let remarks = differences.chain(extras).chain(placeholders).map(Note::Remark);
    let warnings = Note::warnings([(trigger.has_unseen_authentication(), UNSEEN_AUTHENTICATION)]);
    warnings.chain(remarks).chain(needs(trigger)).collect()
}

/// The flags and grants that the scaler must have.
pub(super) fn needs(trigger: &Inspected<'_>) -> Vec<Note> {
    let mut seen = HashSet::new();
    let all = access_needs(trigger).into_iter().chain(store_needs(trigger));
    let distinct = all.filter(|need| seen.insert(need.clone()));
    distinct.map(|need| Note::Remark(format!("needs: {need}"))).collect()
}

/// Whether the built-in takes `key` from the authentication too.
pub(super) fn reads_parameter(trigger: &Inspected<'_>, key: Key) -> bool {
    key.role == Role::Credential
        && trigger.authentication.is_some_and(|found| {
            found.file_path().is_some()
                || found.parameter_names().any(|name| name == trigger.built_in.parameter())
        })
}

/// `original` is the metadata as the built-in has it.
pub(super) fn extras(trigger: &Inspected<'_>, original: &BTreeMap<String, String>) -> Vec<Extra> {
    let schema = trigger.metadata.schema;
    let is_workloads = trigger.preview.identity() == IdentityChoice::Workload;
    let origin = |key| trigger.origin(key).filter(|_| is_read(trigger, key));
    let mut extras = Vec::new();
    for (typed, value) in original {
        if value.trim().is_empty() || trigger.built_in.keys().contains(&typed.as_str()) {
            continue;
        }
        let (stem, form) = Form::split(typed);
        let counts = schema.key(stem).is_some_and(|key| match key {
            keys::IDENTITY_OWNER => is_workloads,
            _ => origin(key).is_some_and(|origin| origin.form() == Some(form)),
        });
        extras.push(Extra { what: format!("the key {}", quote(typed)), counts });
    }
    for key in schema.keys.iter().filter(|key| !reads_parameter(trigger, **key)) {
        if matches!(origin(*key), Some(Origin::Parameter(..))) {
            let what = format!("the authentication's parameter {key}");
            extras.push(Extra { what, counts: true });
        }
    }
    if is_workloads && trigger.metadata.get(keys::IDENTITY_OWNER, Form::Literal).is_none() {
        let what = "the authentication's identityOwner, which asks for the workload's identity in place of KEDA's";
        extras.push(Extra { what: what.into(), counts: true });
    }
    extras
}

/// Whether the scaler reads `key`, which the trigger's identity or another key may override.
fn is_read(trigger: &Inspected<'_>, key: Key) -> bool {
    let preview = &trigger.preview;
    let schema = trigger.metadata.schema;
    preview.identity().reads(key)
        && !trigger.built_in.is_overridden(preview, key)
        && (key.role != Role::Target || schema.target(|key| preview.gives(key)).key == key)
}

fn access_needs(trigger: &Inspected<'_>) -> Vec<String> {
    let metadata = &trigger.metadata;
    let identity = trigger.preview.identity();
    let uses = |is_wanted: fn(Origin<'_>) -> bool| {
        metadata.schema.keys.iter().any(|key| origins(*key, metadata, None).any(is_wanted))
    };
    let reads_cluster = trigger.reference.is_some()
        || identity == IdentityChoice::Workload
        || uses(|origin| matches!(origin, Origin::Template(..) | Origin::Secret(_)));
    let flags = [
        (reads_cluster, "--kubernetes"),
        (uses(|origin| matches!(origin, Origin::File(_))), "--secrets-dir"),
        (identity == IdentityChoice::Workload, "--workload-identity"),
    ];
    let flags = flags.into_iter().filter(|(applies, _)| *applies).map(|(_, need)| need.to_owned());
    let account = match identity {
        IdentityChoice::None => return flags.collect(),
        IdentityChoice::Scaler => SCALERS_ACCOUNT,
        IdentityChoice::Workload => WORKLOADS_ACCOUNT,
    };
    flags.chain(trigger.built_in.identity_needs(&trigger.preview, account)).collect()
}

/// For the keys that come from a secret store or a `filePath`.
fn store_needs(trigger: &Inspected<'_>) -> Vec<String> {
    let mut needs = Vec::new();
    for key in trigger.metadata.schema.keys.iter().filter(|key| is_read(trigger, **key)) {
        match trigger.origin(*key) {
            Some(Origin::Parameter(_, Parameter::File(_))) => needs.push(
                "--secrets-dir, with the file that KEDA has under --filepath-auth-root-path".into(),
            ),
            Some(Origin::Parameter(_, Parameter::Stored(store))) => {
                let (Ok(caller), Ok(store)) = (store.caller(), secrets::locate(store)) else {
                    continue;
                };
                let account = match caller {
                    StoreCaller::Workload => Some(WORKLOADS_ACCOUNT.to_owned()),
                    StoreCaller::Account(name) => {
                        Some(format!("the ServiceAccount {}", quote(name)))
                    }
                    _ => None,
                };
                needs.extend(account.is_some().then(|| "--workload-identity".into()));
                needs.extend(store.needs(caller, account.as_deref().unwrap_or(SCALERS_ACCOUNT)));
            }
            _ => {}
        }
    }
    needs
}
