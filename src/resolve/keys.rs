//! Every trigger key.

use crate::trigger::Source;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) name: &'static str,
    alias: Option<&'static str>,
    pub(crate) role: Role,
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

const fn key(name: &'static str, role: Role) -> Key {
    Key { name, alias: None, role }
}

pub(crate) const SOURCE: Key = key("source", Role::Plain);
pub(crate) const TRIGGER_AUTHENTICATION: Key = key("triggerAuthentication", Role::Plain);
pub(crate) const CLUSTER_TRIGGER_AUTHENTICATION: Key =
    key("clusterTriggerAuthentication", Role::Plain);
pub(crate) const POD_IDENTITY: Key = key("podIdentity", Role::Plain);
pub(crate) const IDENTITY_OWNER: Key = key("identityOwner", Role::Plain);

pub(crate) const MAX_STALE: Key = key("maxStale", Role::Plain);
pub(crate) const TOPIC_NAME: Key = key("topicName", Role::Plain);
pub(crate) const SUBSCRIPTION_NAME: Key = key("subscriptionName", Role::Plain);

pub(crate) const QUEUE_NAME: Key = key("queueName", Role::Plain);
pub(crate) const MESSAGE_COUNT: Key = key("messageCount", Role::Target);
pub(crate) const ACTIVATION_MESSAGE_COUNT: Key = key("activationMessageCount", Role::Plain);
pub(crate) const USE_REGEX: Key = key("useRegex", Role::Plain);
pub(crate) const OPERATION: Key = key("operation", Role::Plain);
pub(crate) const COUNT: Key = key("count", Role::Plain);
pub(crate) const CONNECTION: Key = key("connection", Role::Credential);
pub(crate) const NAMESPACE: Key = key("namespace", Role::Identity);
pub(crate) const CLOUD: Key = key("cloud", Role::Identity);
pub(crate) const ENDPOINT_SUFFIX: Key = key("endpointSuffix", Role::Identity);
pub(crate) const IDENTITY_ID: Key = key("identityId", Role::Identity);
pub(crate) const IDENTITY_TENANT_ID: Key = key("identityTenantId", Role::Identity);
pub(crate) const IDENTITY_AUTHORITY_HOST: Key = key("identityAuthorityHost", Role::Identity);

pub(crate) const PROJECT_ID: Key = key("projectId", Role::Plain);
pub(crate) const MODE: Key = key("mode", Role::Plain);
pub(crate) const VALUE: Key = key("value", Role::Target);
pub(crate) const SUBSCRIPTION_SIZE: Key = key("subscriptionSize", Role::Target);
pub(crate) const ACTIVATION_VALUE: Key = key("activationValue", Role::Plain);
pub(crate) const AGGREGATION: Key = key("aggregation", Role::Plain);
pub(crate) const TIME_HORIZON: Key = key("timeHorizon", Role::Plain);
pub(crate) const VALUE_IF_NULL: Key = key("valueIfNull", Role::Plain);
pub(crate) const WAKE_SUBSCRIPTION: Key = key("wakeSubscription", Role::Plain);
pub(crate) const CREDENTIALS: Key =
    Key { alias: Some("GoogleApplicationCredentials"), ..key("credentials", Role::Credential) };

/// The keys that decide how the others are found.
pub(crate) const COMMON_KEYS: [Key; 5] =
    [SOURCE, TRIGGER_AUTHENTICATION, CLUSTER_TRIGGER_AUTHENTICATION, POD_IDENTITY, IDENTITY_OWNER];

/// A source's keys, beside [`COMMON_KEYS`].
pub(crate) fn of(source: Source) -> &'static [Key] {
    match source {
        Source::ServiceBus => &[
            QUEUE_NAME,
            TOPIC_NAME,
            SUBSCRIPTION_NAME,
            MESSAGE_COUNT,
            ACTIVATION_MESSAGE_COUNT,
            USE_REGEX,
            OPERATION,
            COUNT,
            MAX_STALE,
            CONNECTION,
            NAMESPACE,
            CLOUD,
            ENDPOINT_SUFFIX,
            IDENTITY_ID,
            IDENTITY_TENANT_ID,
            IDENTITY_AUTHORITY_HOST,
        ],
        Source::PubSub => &[
            SUBSCRIPTION_NAME,
            TOPIC_NAME,
            PROJECT_ID,
            MODE,
            VALUE,
            SUBSCRIPTION_SIZE,
            ACTIVATION_VALUE,
            AGGREGATION,
            TIME_HORIZON,
            VALUE_IF_NULL,
            WAKE_SUBSCRIPTION,
            MAX_STALE,
            CREDENTIALS,
        ],
    }
}

/// Keys that are known and have no effect here: KEDA's own, and one that Google has no use for.
pub(super) fn is_ignored(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.starts_with("tls")
        || ["scaleraddress", "enabletls", "unsafessl", "cacert", "identityid"].contains(&&*name)
}

impl Key {
    pub(crate) fn is_named(self, name: &str) -> bool {
        [Some(self.name), self.alias]
            .into_iter()
            .flatten()
            .any(|own| own.eq_ignore_ascii_case(name))
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_manual_lists_exactly_each_sources_keys() {
        let manual = include_str!("../../docs/triggers.md");
        let documented = |heading: &str| {
            let section =
                manual.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
            let first_cells = section
                .lines()
                .filter(|line| line.starts_with("| `"))
                .filter_map(|row| row.split('|').nth(1));
            first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2))
        };
        for (source, heading) in [(Source::ServiceBus, "Service Bus"), (Source::PubSub, "Pub/Sub")]
        {
            let known: BTreeSet<_> =
                COMMON_KEYS.iter().chain(of(source)).map(|key| key.name).collect();
            assert_eq!(
                documented("Both").chain(documented(heading)).collect::<BTreeSet<_>>(),
                known
            );
        }
    }
}
