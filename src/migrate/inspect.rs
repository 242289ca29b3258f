//! A trigger as the scaler would read it, as far as the input shows.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{conversion::Route, placeholders};
use crate::{
    base::Result,
    keda::{Authentication, AuthenticationRef, Scalable},
    resolve::{Origin, first_origin, preview},
    source::{BuiltIn, SCHEMAS, SourceType},
    trigger::{Key, Metadata, Preview},
};

/// A trigger that is to be moved.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub(super) route: Route<'a>,
    pub(super) object: &'a Scalable,
    pub(super) written: &'a Value,
    pub(super) source: &'static SourceType,
    /// The authentication that the scaler takes: the one that the metadata names, or else `authenticationRef`.
    pub(super) reference: Option<&'a AuthenticationRef>,
    /// What that refers to, if it is in the input.
    pub(super) authentication: Option<&'a Authentication>,
}

pub(super) struct Inspected<'a> {
    pub(super) built_in: &'static dyn BuiltIn,
    pub(super) metadata: Metadata<'a>,
    pub(super) preview: Preview,
    /// The keys whose text a tool fills in later.
    pub(super) placeholders: Vec<Key>,
    pub(super) reference: Option<&'a AuthenticationRef>,
    pub(super) authentication: Option<&'a Authentication>,
}

impl<'a> Candidate<'a> {
    /// `metadata` is one form of the trigger's, with a `source`.
    pub(super) fn inspect(self, metadata: &'a BTreeMap<String, String>) -> Result<Inspected<'a>> {
        let built_in = self.source.built_in;
        let parsed = Metadata::parse(metadata, SCHEMAS)?;
        let mut preview = preview(&parsed, self.authentication);
        let placeholders = placeholders::defer(&mut preview, built_in, metadata);
        let Self { reference, authentication, .. } = self;
        Ok(Inspected {
            built_in,
            metadata: parsed,
            preview,
            placeholders,
            reference,
            authentication,
        })
    }
}

impl Inspected<'_> {
    pub(super) fn origin(&self, key: Key) -> Option<Origin<'_>> {
        first_origin(key, &self.metadata, self.authentication)
    }

    /// Whether the trigger has an authentication that is not in the input.
    pub(super) fn has_unseen_authentication(&self) -> bool {
        self.reference.is_some() && self.authentication.is_none()
    }
}
