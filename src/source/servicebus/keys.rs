//! The keys of `source: azure-servicebus`.

pub(super) use crate::cloud::azure::IDENTITY_ID;
use crate::{
    cloud::azure::{IDENTITY_AUTHORITY_HOST, IDENTITY_TENANT_ID},
    trigger::{Key, Role, Schema, Target, Unit, keys::MAX_STALE},
};

pub(super) const QUEUE_NAME: Key = Key::for_name("queueName", Role::Plain);
pub(super) const TOPIC_NAME: Key = Key::for_name("topicName", Role::Plain);
pub(super) const SUBSCRIPTION_NAME: Key = Key::for_name("subscriptionName", Role::Plain);
pub(super) const NAMES: [Key; 3] = [QUEUE_NAME, TOPIC_NAME, SUBSCRIPTION_NAME];
pub(super) const MESSAGE_COUNT: Key = Key::new("messageCount", Role::Target);
pub(super) const ACTIVATION_MESSAGE_COUNT: Key = Key::new("activationMessageCount", Role::Plain);
pub(super) const SESSION_COUNT: Key = Key::new("sessionCount", Role::Target);
const ACTIVATION_SESSION_COUNT: Key = Key::new("activationSessionCount", Role::Plain);
pub(super) const MESSAGE_AGE: Key = Key::new("messageAge", Role::Target);
const ACTIVATION_MESSAGE_AGE: Key = Key::new("activationMessageAge", Role::Plain);
pub(super) const PEEK_LIMIT: Key = Key::new("peekLimit", Role::Plain);
pub(super) const USE_REGEX: Key = Key::new("useRegex", Role::Plain);
pub(super) const OPERATION: Key = Key::new("operation", Role::Plain);
pub(super) const COUNT: Key = Key::new("count", Role::Plain);
pub(super) const CONNECTION: Key = Key::new("connection", Role::Credential);
pub(super) const NAMESPACE: Key = Key::for_name("namespace", Role::Identity);
pub(super) const CLOUD: Key = Key::new("cloud", Role::Identity);
pub(super) const ENDPOINT_SUFFIX: Key = Key::new("endpointSuffix", Role::Identity);

pub(super) const SCHEMA: Schema = Schema {
    name: "azure-servicebus",
    keys: &[
        QUEUE_NAME,
        TOPIC_NAME,
        SUBSCRIPTION_NAME,
        MESSAGE_COUNT,
        ACTIVATION_MESSAGE_COUNT,
        SESSION_COUNT,
        ACTIVATION_SESSION_COUNT,
        MESSAGE_AGE,
        ACTIVATION_MESSAGE_AGE,
        PEEK_LIMIT,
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
    unsupported: &[],
    targets: &[
        Target { key: MESSAGE_COUNT, activation: ACTIVATION_MESSAGE_COUNT, unit: None },
        Target {
            key: SESSION_COUNT,
            activation: ACTIVATION_SESSION_COUNT,
            unit: Some(Unit::Sessions),
        },
        Target { key: MESSAGE_AGE, activation: ACTIVATION_MESSAGE_AGE, unit: Some(Unit::Seconds) },
    ],
    default_target: 5.0,
    stream_key: None,
    identity_provider: "azure-workload",
    credential: "a connection string",
    own_identity: "AZURE_* variables",
};
