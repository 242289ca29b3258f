//! What a user should know before applying a migrated trigger.

use std::{collections::HashSet, fmt};

use super::convert::Converted;
use crate::{
    base::quote,
    keda::{Authentication, Parameter, StoreCaller},
    resolve::{Origin, origins},
    secrets,
    trigger::{Form, IdentityChoice, Key, Role, keys},
};

const SCALERS_ACCOUNT: &str =
    "the scaler's ServiceAccount (already so if the scaler runs as KEDA's)";
const WORKLOADS_ACCOUNT: &str = "the workload's ServiceAccount";

#[derive(Clone, PartialEq)]
pub(crate) enum Note {
    /// About something that can do harm.
    Warning(String),
    Remark(String),
}

impl Note {
    pub(crate) fn is_warning(&self) -> bool {
        matches!(self, Self::Warning(_))
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Warning(text) => write!(f, "WARNING: {text}"),
            Self::Remark(text) => f.write_str(text),
        }
    }
}

impl serde::Serialize for Note {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A key or a parameter that the built-in ignores.
pub(super) struct Extra {
    pub(super) what: String,
    /// Whether the scaler reads it.
    pub(super) counts: bool,
}

pub(super) fn of(trigger: &Converted<'_>) -> Vec<Note> {
    let differences = (trigger.built_in.differences)(&trigger.preview).into_iter();
    let differences =
        differences.filter(|(applies, _)| *applies).map(|(_, note)| format!("differs: {note}"));
    let extras = extras(trigger).into_iter().map(|Extra { what, counts }| {
        format!("{}: {what}", if counts { "now counts" } else { "still ignored" })
    });
    let mut seen = HashSet::new();
    let needs = needs(trigger)
        .into_iter()
        .chain(store_needs(trigger))
        .filter(|need| seen.insert(need.clone()))
        .map(|need| format!("needs: {need}"));
    let remarks = differences.chain(extras).chain(needs).map(Note::Remark);
    warning(trigger).map(|text| Note::Warning(text.into())).into_iter().chain(remarks).collect()
}

fn warning(trigger: &Converted<'_>) -> Option<&'static str> {
    (trigger.reference.is_some() && trigger.authentication.is_none()).then_some(
            "the authentication was not found, so it was not looked at. If it or its Secret is missing, or it uses a source that the scaler lacks, the trigger stops working, even where the built-in made do with FromEnv. To find out, add it to the input, or run migrate --kubernetes with the right to read it",
)
}

pub(super) fn extras(trigger: &Converted<'_>) -> Vec<Extra> {
    let schema = trigger.metadata.schema;
    let is_workloads = trigger.preview.identity() == IdentityChoice::Workload;
    let origin = |key| trigger.origin(key).filter(|_| is_read(trigger, key));
    let mut extras = Vec::new();
    for (typed, value) in trigger.original {
        if value.trim().is_empty() || trigger.built_in.keys.contains(&typed.as_str()) {
            continue;
        }
        let (stem, form) = Form::split(typed);
        let counts = schema.key(stem).is_some_and(|key| match key {
            keys::IDENTITY_OWNER => is_workloads,
            _ => origin(key).is_some_and(|origin| origin.form() == Some(form)),
        });
        extras.push(Extra { what: format!("the key {}", quote(typed)), counts });
    }
    let mut parameters =
        trigger.authentication.into_iter().flat_map(Authentication::parameter_names);
    let has_credential = parameters.any(|name| name == trigger.built_in.parameter)
        || trigger.authentication.is_some_and(|found| found.file_path().is_some());
    for key in schema.keys.iter().filter(|key| key.role != Role::Credential || !has_credential) {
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

/// Whether the trigger's other keys leave this one anything to say.
fn is_read(trigger: &Converted<'_>, key: Key) -> bool {
    let (preview, schema) = (&trigger.preview, trigger.metadata.schema);
    preview.identity().reads(key)
        && !(trigger.built_in.is_overridden)(preview, key)
        && (key.role != Role::Target || schema.target(|key| preview.gives(key)).key == key)
}

fn needs(trigger: &Converted<'_>) -> Vec<String> {
    let (metadata, identity) = (&trigger.metadata, trigger.preview.identity());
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
    flags.chain((trigger.built_in.identity_needs)(&trigger.preview, account)).collect()
}

/// For the keys that come from a secret store or a `filePath`.
fn store_needs(trigger: &Converted<'_>) -> Vec<String> {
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
