//! KEDA's `gcp-pubsub` trigger, beside this source.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Metric, PubSubConfig, Resource, ResourceKind,
    config::{MIN_HORIZON, credential, horizon},
    keys,
    wake::OWN_SUBSCRIPTION,
};
use crate::{
    base::Result,
    cloud::google::check_project,
    source::{BuiltIn, Thresholds},
    trigger::{IdentityChoice, Key, Metadata, Preview},
};

const NAMES: [Key; 2] = [keys::SUBSCRIPTION_NAME, keys::TOPIC_NAME];

pub(super) struct GcpPubSub;

impl BuiltIn for GcpPubSub {
    fn keys(&self) -> &'static [&'static str] {
        &[
            "subscriptionName",
            "subscriptionNameFromEnv",
            "topicName",
            "topicNameFromEnv",
            "mode",
            "value",
            "activationValue",
            "aggregation",
            "timeHorizon",
            "valueIfNull",
            "credentialsFromEnv",
        ]
    }

    fn parameter(&self) -> &'static str {
        "GoogleApplicationCredentials"
    }

    fn removed_keys(&self) -> &'static [(Key, &'static str)] {
        &[(
            keys::SUBSCRIPTION_SIZE,
            "from KEDA 2.20 the built-in refuses subscriptionSize; rename that key to value",
        )]
    }

    fn plain_percent_keys(&self) -> &'static [Key] {
        &NAMES
    }

    fn is_overridden(&self, trigger: &Preview, key: Key) -> bool {
        let mut names = NAMES.iter().filter_map(|name| trigger.get(*name));
        key == keys::PROJECT_ID && names.any(|name| name.text().starts_with("projects/"))
    }

    fn can_use_name(&self, _: &BTreeMap<String, String>, key: Key, name: &str) -> bool {
        if key == keys::PROJECT_ID {
            return check_project(name).is_ok();
        }
        let is_id = |id| Resource::split(ResourceKind::Topic, id).is_ok();
        match name.split('/').collect::<Vec<_>>()[..] {
            // The built-in takes the project and the ID from a path, whatever else that has.
            [_, project, _, id, ..] => check_project(project).is_ok() && is_id(id),
            _ => is_id(name),
        }
    }

    fn lacks(&self, trigger: &Preview) -> Option<&'static str> {
        let is_named = NAMES.into_iter().any(|key| trigger.gives(key));
        (!is_named).then_some("a subscription or topic that the metadata does not name")
    }

    fn differences(&self, trigger: &Preview) -> Vec<&'static str> {
        let is_backlog = trigger
            .get(keys::MODE)
            .is_none_or(|mode| Metric::parse(mode.text()) == Some(Metric::backlog()));
        let is_long_horizon = trigger
            .get(keys::TIME_HORIZON)
            .is_some_and(|given| horizon(given).is_ok_and(|horizon| horizon >= MIN_HORIZON));
        let mut differences = Vec::new();
        if !trigger.gives(keys::TIME_HORIZON) {
            differences.push("timeHorizon defaults to 10m, so Monitoring's last point stands for longer before there is no data");
        } else if !is_long_horizon {
            differences.push("a timeHorizon below 5m is raised to 5m");
        }
        if trigger.gives(keys::AGGREGATION) {
            differences.push("on a gauge, such as the backlog, aggregation takes its value and not its change over 3 minutes");
        } else if !is_backlog {
            differences.push("a metric with several series gives their sum, or the oldest age, and not the first series");
        }
        differences
    }

    fn identity_needs(&self, _: &Preview, account: &str) -> Vec<String> {
        vec![format!("roles/monitoring.viewer to be granted to {account}")]
    }

    fn metric_name(&self, metadata: &Metadata<'_>) -> (&'static str, Option<String>) {
        let mut named = NAMES.into_iter().zip([ResourceKind::Subscription, ResourceKind::Topic]);
        let valid =
            |(key, kind)| metadata.literal(key).filter(|name| Resource::split(kind, name).is_ok());
        ("gcp-ps", named.find_map(valid))
    }

    fn validate(&self, trigger: &Preview) -> Result<()> {
        // A mode that a reference gives is taken to be the default. That does not suit a topic,
        // so there any other name stands for it.
        let is_topic_with_mode = trigger.gives(keys::MODE) && trigger.gives(keys::TOPIC_NAME);
        let settings =
            trigger.assuming(is_topic_with_mode.then_some((keys::MODE, Preview::ANY_NAME)));
        let thresholds = Thresholds::parse(&settings, Duration::ZERO)?;
        PubSubConfig::parse(&settings, thresholds.activation).map(drop)
    }

    fn validate_access(&self, trigger: &Preview) -> Result<()> {
        if let Some(own) = trigger.get(keys::SUBSCRIPTION_NAME)
            && let Some(wake) = trigger.get(keys::WAKE_SUBSCRIPTION)
            && own.text() == wake.text()
        {
            return Err(wake.invalid(OWN_SUBSCRIPTION));
        }
        let is_unread = trigger.referenced.contains_key(&keys::CREDENTIALS);
        if is_unread || trigger.identity() != IdentityChoice::None {
            return Ok(());
        }
        credential(&trigger.settings).map(drop)
    }
}
