//! What the layers below the sources need to know about one.

use super::{Key, keys::COMMON_KEYS};

#[derive(Debug)]
pub(crate) struct Schema {
    /// The value of `source`, and the type of KEDA's built-in trigger.
    pub(crate) name: &'static str,
    /// Beside those that every source has.
    pub(crate) keys: &'static [Key],
    /// Keys that are errors, each with what to do in its place.
    pub(crate) unsupported: &'static [(&'static str, &'static str)],
    /// The keys that can give the target, first to last.
    pub(crate) targets: &'static [Key],
    pub(crate) default_target: f64,
    pub(crate) activation: Key,
    /// A key that works only with an open stream.
    pub(crate) stream_key: Option<Key>,
    /// The value of `podIdentity` that asks for an identity.
    pub(crate) identity_provider: &'static str,
    /// What `check` calls the credential, and the place that the scaler's own identity comes from.
    pub(crate) credential: &'static str,
    pub(crate) own_identity: &'static str,
}

pub(crate) type Schemas = &'static [&'static Schema];

impl Schema {
    pub(crate) fn named(name: &str, schemas: Schemas) -> Option<&'static Self> {
        schemas.iter().copied().find(|schema| schema.name.eq_ignore_ascii_case(name))
    }

    /// Such as `a or b`.
    pub(crate) fn names(schemas: Schemas) -> String {
        schemas.iter().map(|schema| schema.name).collect::<Vec<_>>().join(" or ")
    }

    pub(crate) fn all_keys(&self) -> impl Iterator<Item = Key> {
        COMMON_KEYS.iter().chain(self.keys).copied()
    }

    pub(crate) fn key(&self, name: &str) -> Option<Key> {
        self.all_keys().find(|key| key.is_named(name))
    }

    pub(crate) fn accepts_provider(&self, provider: &str) -> bool {
        [self.identity_provider, "none"].iter().any(|known| known.eq_ignore_ascii_case(provider))
    }
}
