//! Trigger keys, those that every source has, and what lower layers need to know about a source.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) name: &'static str,
    alias: Option<&'static str>,
    pub(crate) role: Role,
    /// Whether its value is a name, which YAML may have changed if it has no quotes.
    pub(crate) is_name: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Plain,
    /// Never shown, and not read when an identity is used.
    Credential,
    /// Literal or `FromEnv` only: GetMetricSpec must find it in the request, and the HPA keeps it.
    Target,
    /// Read only when an identity is used.
    Identity,
}

/// KEDA's own key, which it takes in this spelling only.
pub(crate) const SCALER_ADDRESS: &str = "scalerAddress";

pub(crate) const SOURCE: Key = Key::new("source", Role::Plain);
pub(crate) const TRIGGER_AUTHENTICATION: Key = Key::new("triggerAuthentication", Role::Plain);
pub(crate) const CLUSTER_TRIGGER_AUTHENTICATION: Key =
    Key::new("clusterTriggerAuthentication", Role::Plain);
pub(crate) const POD_IDENTITY: Key = Key::new("podIdentity", Role::Plain);
pub(crate) const IDENTITY_OWNER: Key = Key::new("identityOwner", Role::Plain);
/// This is not one of the common keys: each source lists it among its own.
pub(crate) const MAX_STALE: Key = Key::new("maxStale", Role::Plain);

/// The keys that decide how the others are found.
const COMMON_KEYS: [Key; 5] =
    [SOURCE, TRIGGER_AUTHENTICATION, CLUSTER_TRIGGER_AUTHENTICATION, POD_IDENTITY, IDENTITY_OWNER];

/// Keys that are known and have no effect here: KEDA's own, and one that only some clouds use.
pub(super) fn is_ignored(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.starts_with("tls")
        || ["scaleraddress", "enabletls", "unsafessl", "cacert", "identityid"].contains(&&*name)
}

impl Key {
    pub(crate) const fn new(name: &'static str, role: Role) -> Self {
        Self { name, alias: None, role, is_name: false }
    }

    pub(crate) const fn for_name(name: &'static str, role: Role) -> Self {
        Self { is_name: true, ..Self::new(name, role) }
    }

    pub(crate) const fn with_alias(self, alias: &'static str) -> Self {
        Self { alias: Some(alias), ..self }
    }

    pub(crate) fn is_named(self, name: &str) -> bool {
        std::iter::once(self.name).chain(self.alias).any(|own| own.eq_ignore_ascii_case(name))
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

/// A key that gives the target, and so says what is measured.
#[derive(Debug, PartialEq)]
pub(crate) struct Target {
    pub(crate) key: Key,
    pub(crate) activation: Key,
    pub(crate) unit: Option<Unit>,
}

/// What a value is in, where it is not the source's usual count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Unit {
    Seconds,
    Sessions,
    #[serde(rename = "messagesPerSecond")]
    MessagesPerSecond,
}

#[derive(Debug)]
pub(crate) struct Schema {
    /// The value of `source`, and the type of KEDA's built-in trigger.
    pub(crate) name: &'static str,
    /// The source's keys, beside those that every source has.
    pub(crate) keys: &'static [Key],
    /// Keys that are errors, each with what to do in its place.
    pub(crate) unsupported: &'static [(&'static str, &'static str)],
    /// The keys that can give the target. The first one that a trigger gives counts. If it gives
    /// none, the first counts, with `default_target`.
    pub(crate) targets: &'static [Target],
    pub(crate) default_target: f64,
    /// A key that in a ScaledObject works only with an open stream.
    pub(crate) stream_key: Option<Key>,
    /// The value of `podIdentity` that asks for an identity.
    pub(crate) identity_provider: &'static str,
    /// What `check` calls the credential, and the place that the scaler's own identity comes from.
    pub(crate) credential: &'static str,
    pub(crate) own_identity: &'static str,
}

pub(crate) type Schemas = &'static [&'static Schema];

impl Schema {
    /// The sources' names for a message, such as `a or b`.
    pub(crate) fn names(schemas: Schemas) -> String {
        schemas.iter().map(|schema| schema.name).collect::<Vec<_>>().join(" or ")
    }

    pub(crate) fn all_keys(&self) -> impl Iterator<Item = Key> {
        COMMON_KEYS.iter().chain(self.keys).copied()
    }

    pub(crate) fn key(&self, name: &str) -> Option<Key> {
        self.all_keys().find(|key| key.is_named(name))
    }

    pub(crate) fn target(&self, is_given: impl Fn(Key) -> bool) -> &'static Target {
        self.targets.iter().find(|target| is_given(target.key)).unwrap_or(&self.targets[0])
    }

    pub(crate) fn accepts_provider(&self, provider: &str) -> bool {
        [self.identity_provider, "none"].iter().any(|known| known.eq_ignore_ascii_case(provider))
    }
}
