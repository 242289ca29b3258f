//! A trigger's keys and values, and which of them messages may show. Nothing here does I/O or knows
//! a source.

mod identity;
pub(crate) mod keys;
mod metadata;
pub(crate) mod parse;
mod policy;
mod settings;
mod template;
mod value;

use std::collections::BTreeMap;

pub(crate) use self::{
    identity::{Account, IdentityChoice, Owner},
    keys::{Key, Role, Schema, Schemas, Target, Unit},
    metadata::{Form, Metadata, is_from_env},
    policy::{HostPattern, Policy, is_under},
    settings::{JobScaling, Preview, Settings},
    template::{Piece, is_variable_name, pieces},
    value::{ErrorContext, ResolvedText, Value},
};

/// One trigger, as KEDA or any other caller describes it.
#[derive(Clone, Default)]
pub(crate) struct Request {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) metadata: BTreeMap<String, String>,
    pub(crate) transport: Transport,
}

/// How a request has reached the scaler.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Transport {
    /// It was made here, as by `check`.
    #[default]
    InProcess,
    Tls,
    /// `is_beside_tls` is whether the port serves TLS too.
    Plaintext {
        is_loopback: bool,
        is_beside_tls: bool,
    },
}

/// Whether `text` can be a namespace's or an object's name, and so is safe in a path.
pub(crate) fn is_name(text: &str) -> bool {
    let allowed = |b: u8| b.is_ascii_lowercase() || b.is_ascii_digit() || b"-.".contains(&b);
    text.len() <= 253
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(allowed)
}

pub(crate) fn namespace_flag(text: &str) -> Result<String, &'static str> {
    let name = text.trim().to_ascii_lowercase();
    if is_name(&name) { Ok(name) } else { Err("give a namespace's name") }
}
