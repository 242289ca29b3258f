//! What a user should know before applying a migrated trigger.

use std::time::Duration;

use super::convert::Converted;
use crate::{
    base::text::{self, quote},
    pubsub::Metric,
    resolve::{Form, Piece, is_variable_name, keys, pieces},
    servicebus::{Cloud, Endpoint},
    trigger::Source,
};

/// The metadata keys that KEDA's built-in reads, spelt as it requires.
fn built_in_keys(source: Source) -> &'static [&'static str] {
    match source {
        Source::ServiceBus => &[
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
        ],
        Source::PubSub => &[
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
        ],
    }
}

pub(super) fn of(trigger: &Converted<'_>) -> Vec<String> {
    let differences = match trigger.metadata.source {
        Source::ServiceBus => servicebus_differences(trigger),
        Source::PubSub => pubsub_differences(trigger),
    };
    let differences = differences
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, note)| format!("differs: {note}"));
    differences
        .chain(leftovers(trigger))
        .chain(needs(trigger).into_iter().map(|need| format!("needs: {need}")))
        .collect()
}

fn servicebus_differences(trigger: &Converted<'_>) -> Vec<(bool, &'static str)> {
    let regex = trigger.literal(keys::USE_REGEX).and_then(text::boolean) == Some(true);
    let average = trigger
        .literal(keys::OPERATION)
        .is_some_and(|operation| operation.eq_ignore_ascii_case("avg"));
    vec![
        (true, "an entity that is Disabled or ReceiveDisabled counts as 0"),
        (regex, "the regex matches in any letter case"),
        (regex && average, "avg is not rounded down, so an average below 1 activates the workload"),
    ]
}

fn pubsub_differences(trigger: &Converted<'_>) -> Vec<(bool, &'static str)> {
    let backlog = trigger
        .literal(keys::MODE)
        .is_none_or(|mode| Metric::parse(mode) == Some(Metric::backlog()));
    let aggregated = trigger.gives(keys::AGGREGATION);
    let long_horizon = trigger.literal(keys::TIME_HORIZON).is_some_and(|given| {
        let horizon = given.parse().map(Duration::from_millis).or_else(|_| text::duration(given));
        horizon.is_ok_and(|horizon| horizon >= Duration::from_mins(5))
    });
    vec![
        (
            !trigger.gives(keys::TIME_HORIZON),
            "timeHorizon defaults to 10m, so Monitoring's last point stands for longer before there is no data",
        ),
        (
            trigger.gives(keys::TIME_HORIZON) && !long_horizon,
            "a timeHorizon below 5m is raised to 5m",
        ),
        (
            aggregated,
            "on a gauge, such as the backlog, aggregation takes its value and not its change over 3 minutes",
        ),
        (
            !aggregated && !backlog,
            "a metric with several series gives their sum, or the oldest age, and not the first series",
        ),
    ]
}

/// Keys that the built-in ignored.
fn leftovers(trigger: &Converted<'_>) -> Vec<String> {
    let source = trigger.metadata.source;
    let mut notes = Vec::new();
    let given = trigger.original.iter().filter(|(_, value)| !value.trim().is_empty());
    for (typed, value) in
        given.filter(|(typed, _)| !built_in_keys(source).contains(&typed.as_str()))
    {
        let (stem, form) = Form::split(typed);
        let counts = keys::COMMON_KEYS
            .iter()
            .chain(keys::of(source))
            .find(|key| key.is_named(stem))
            .is_some_and(|key| match *key {
                keys::IDENTITY_OWNER => trigger.uses_workload_identity(),
                keys::SUBSCRIPTION_SIZE => !trigger.gives(keys::VALUE),
                key if !is_read(trigger, key) => false,
                key if trigger
                    .authentication
                    .is_some_and(|found| found.identity_key(key.name).is_some()) =>
                {
                    false
                }
                key if key.role == keys::Role::Credential => {
                    form != Form::Literal || !is_variable_name(value.trim())
                }
                key => form == Form::Literal || trigger.metadata.get(key, Form::Literal).is_none(),
            });
        notes.push(format!(
            "{}: the key {}",
            if counts { "now counts" } else { "still ignored" },
            quote(typed)
        ));
    }
    let others = keys::of(source).iter().filter(|key| {
        key.role != keys::Role::Credential
            && is_read(trigger, **key)
            && trigger.metadata.get(**key, Form::Literal).is_none()
    });
    let parameters = others.filter(|key| {
        trigger
            .authentication
            .is_some_and(|found| found.parameter(|name| key.is_named(name)).is_some())
    });
    notes.extend(parameters.map(|key| format!("now counts: the authentication's parameter {key}")));
    if trigger.uses_workload_identity()
        && trigger.metadata.get(keys::IDENTITY_OWNER, Form::Literal).is_none()
    {
        notes.push("now counts: the authentication's identityOwner, so the workload's identity replaces KEDA's".into());
    }
    notes
}

/// Whether the trigger's other keys leave this one anything to say.
fn is_read(trigger: &Converted<'_>, key: keys::Key) -> bool {
    match key.role {
        keys::Role::Identity => trigger.uses_identity(),
        keys::Role::Credential => !trigger.uses_identity(),
        _ if key == keys::PROJECT_ID => ![keys::SUBSCRIPTION_NAME, keys::TOPIC_NAME]
            .iter()
            .filter_map(|name| trigger.literal(*name))
            .any(|name| name.starts_with("projects/")),
        _ => true,
    }
}

fn needs(trigger: &Converted<'_>) -> Vec<String> {
    let mut needs = Vec::new();
    let uses = |form| {
        keys::of(trigger.metadata.source)
            .iter()
            .any(|key| trigger.metadata.get(*key, form).is_some())
    };
    let has_variable = keys::of(trigger.metadata.source).iter().any(|key| {
        let text = trigger.metadata.get(*key, Form::Literal).unwrap_or_default();
        let pieces = pieces(text);
        // In a credential, only a whole value counts.
        (key.role != keys::Role::Credential || pieces.len() == 1)
            && pieces.iter().any(|piece| matches!(piece, Piece::Variable(_)))
    });
    if trigger.has_reference
        || has_variable
        || uses(Form::Secret)
        || trigger.uses_workload_identity()
    {
        needs.push("--kubernetes".into());
    }
    if uses(Form::File) {
        needs.push("--secrets-dir".into());
    }
    if trigger.has_reference && trigger.authentication.is_none() {
        needs.push(
            "perhaps more, because its authentication was not found; add that to the input".into(),
        );
    }
    if !trigger.uses_identity() {
        return needs;
    }
    let account = if trigger.uses_workload_identity() {
        needs.push("--workload-identity".into());
        "the workload's ServiceAccount"
    } else {
        "the scaler's ServiceAccount (already so if the scaler runs as KEDA's)"
    };
    match trigger.metadata.source {
        Source::ServiceBus => {
            needs.push(format!(
                "--allow-host {}",
                host(trigger).as_deref().unwrap_or("with the namespace's host")
            ));
            let identity = match trigger.literal(keys::IDENTITY_ID) {
                Some(id) => format!("the Azure identity {}", quote(id)),
                None if trigger.uses_workload_identity() => {
                    "an Azure identity that may read the entity".into()
                }
                None => "KEDA's Azure identity".into(),
            };
            needs.push(format!("{identity} to be federated with {account}"));
        }
        Source::PubSub => needs.push(format!("roles/monitoring.viewer to be granted to {account}")),
    }
    needs
}

fn host(trigger: &Converted<'_>) -> Option<String> {
    let suffix = match trigger.literal(keys::CLOUD) {
        Some(cloud) if cloud.eq_ignore_ascii_case(Cloud::PRIVATE) => {
            trigger.literal(keys::ENDPOINT_SUFFIX)?
        }
        Some(cloud) => Cloud::named(cloud)?.suffix,
        None => Cloud::public().suffix,
    };
    Some(Endpoint::of_namespace(trigger.literal(keys::NAMESPACE)?, suffix)?.host().into())
}
