//! KEDA's `azure-servicebus` trigger, beside this source.

use std::{collections::BTreeMap, time::Duration};

use super::{Measure, Name, Selection, access, keys};
use crate::{
    base::{Result, quote, text},
    source::{BuiltIn, Thresholds},
    trigger::{Form, IdentityChoice, Key, Metadata, Preview, Value},
};

pub(super) struct AzureServiceBus;

impl BuiltIn for AzureServiceBus {
    fn keys(&self) -> &'static [&'static str] {
        &[
            "queueName",
            "topicName",
            "subscriptionName",
            "namespace",
            "connectionFromEnv",
            "messageCount",
            "activationMessageCount",
            "useRegex",
            "operation",
            "cloud",
            "endpointSuffix",
        ]
    }

    fn parameter(&self) -> &'static str {
        keys::CONNECTION.name
    }

    fn identity_key(&self) -> Option<(Key, &'static str)> {
        Some((keys::NAMESPACE, "the Service Bus namespace's name"))
    }

    fn can_use_name(&self, metadata: &BTreeMap<String, String>, key: Key, name: &str) -> bool {
        let is_regex = metadata.get(keys::USE_REGEX.name).and_then(|given| text::boolean(given));
        // A sub-queue, such as `orders/$deadletterqueue`, is no placeholder, and has its own advice.
        let parent = name.split_once("/$").map_or(name, |(parent, _)| parent);
        !keys::NAMES.contains(&key) || is_regex == Some(true) || Name::path(parent).is_ok()
    }

    fn lacks(&self, trigger: &Preview) -> Option<&'static str> {
        let written = |key| trigger.get(key).map(Value::text);
        let mut counts =
            [keys::MESSAGE_COUNT, keys::ACTIVATION_MESSAGE_COUNT].into_iter().filter_map(written);
        let lacking = [
            (
                counts.any(|count| count.parse::<i64>().is_err()),
                "a count that is not a whole number",
            ),
            (
                written(keys::OPERATION).is_some_and(|given| given.contains(char::is_uppercase)),
                "an operation that is not in lower case",
            ),
            (
                !trigger.gives(keys::QUEUE_NAME) && !trigger.gives(keys::TOPIC_NAME),
                "an entity that the metadata does not name",
            ),
            (
                trigger.identity() != IdentityChoice::None
                    && written(keys::NAMESPACE).is_some_and(|name| name.contains('.')),
                "a whole host as the namespace",
            ),
        ];
        lacking.into_iter().find_map(|(applies, what)| applies.then_some(what))
    }

    fn differences(&self, trigger: &Preview) -> Vec<&'static str> {
        let mut differences = vec!["an entity that is Disabled or ReceiveDisabled counts as 0"];
        if trigger.get(keys::USE_REGEX).and_then(|given| text::boolean(given.text())) == Some(true)
        {
            differences.push("the regex matches in any letter case");
            if trigger.get(keys::OPERATION).is_some_and(|operation| operation.is("avg")) {
                differences
                    .push("avg is not rounded down, so an average below 1 activates the workload");
            }
        }
        differences
    }

    fn identity_needs(&self, trigger: &Preview, account: &str) -> Vec<String> {
        let namespace =
            trigger.get(keys::NAMESPACE).filter(|_| !trigger.referenced.contains_key(&keys::CLOUD));
        let endpoint =
            namespace.and_then(|namespace| access::endpoint(namespace, &trigger.settings).ok());
        let host =
            endpoint.as_ref().map_or("with the namespace's host", |endpoint| endpoint.host());
        let identity = match (trigger.get(keys::IDENTITY_ID), trigger.identity()) {
            (Some(id), _) => format!("the Azure identity {}", quote(id.text())),
            (None, IdentityChoice::Workload) => "an Azure identity that may read the entity".into(),
            (None, _) => "KEDA's Azure identity".into(),
        };
        vec![format!("--allow-host {host}"), format!("{identity} to be federated with {account}")]
    }

    /// A subscription's metric is named after its topic.
    fn metric_name(&self, metadata: &Metadata<'_>) -> (&'static str, Option<String>) {
        let named = [("queue", keys::QUEUE_NAME), ("topic", keys::TOPIC_NAME)];
        let named = named.into_iter().find_map(|(noun, key)| Some((noun, metadata.literal(key)?)));
        let entity = named.and_then(|(noun, name)| {
            match metadata.get(keys::USE_REGEX, Form::Literal).and_then(text::boolean) {
                Some(true) => Some(format!("{noun}-regex")),
                _ => Name::path(&name).is_ok().then_some(name),
            }
        });
        ("azure-servicebus", entity)
    }

    fn validate(&self, trigger: &Preview) -> Result<()> {
        // The connection string's EntityPath may name what the trigger leaves out.
        let from_path = match keys::NAMES.map(|key| trigger.gives(key)) {
            [false, false, false] => Some(keys::QUEUE_NAME),
            [false, false, true] => Some(keys::TOPIC_NAME),
            _ => None,
        };
        validate_selection(trigger, from_path, None)
    }

    fn validate_access(&self, trigger: &Preview) -> Result<()> {
        let entity_path = access::validate(trigger)?;
        validate_selection(trigger, None, entity_path.as_deref()).map_err(|error| {
            match trigger.referenced.contains_key(&keys::CONNECTION) {
                true => error.hint("An EntityPath in the connection string cannot be seen offline"),
                false => error,
            }
        })
    }
}

/// Checks the keys that pick the entities. The key `assumed` counts as given, with any valid name.
fn validate_selection(
    trigger: &Preview,
    assumed: Option<Key>,
    entity_path: Option<&str>,
) -> Result<()> {
    let parse = |use_regex| {
        let name = assumed.map(|key| (key, Preview::ANY_NAME));
        let settings = trigger.assuming(name.into_iter().chain([(keys::USE_REGEX, use_regex)]));
        Thresholds::parse(&settings, Duration::ZERO)?;
        Selection::parse(&settings, &Measure::parse(&settings)?, entity_path).map(drop)
    };
    // If a reference gives `useRegex`, the names need only suit one of its two values.
    match parse("false") {
        Err(_) if trigger.referenced.contains_key(&keys::USE_REGEX) => parse("true"),
        outcome => outcome,
    }
}
