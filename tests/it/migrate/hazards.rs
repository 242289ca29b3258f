//! Notes about what can do harm, and their place among the others.

use serde_json::{Value, json};

use super::{queue, referring, scaled_object, triggers, with};
use crate::support::objects::set;

fn scaled_job(field: &str, strategy: &str) -> Value {
    let job = set(scaled_object([queue()]), "kind", "ScaledJob");
    set(set(job, "metadata.name", "batch"), field, strategy)
}

#[tokio::test]
async fn the_loss_of_running_jobs_is_said_first() {
    let hasty = set(scaled_object([referring(queue(), "absent")]), "spec.cooldownPeriod", 5);
    for (field, strategy, is_warned) in [
        ("spec.rollout.strategy", "default", true),
        ("spec.rollout.propagationPolicy", "foreground", true),
        ("spec.rollout.strategy", "gradual", false),
        ("spec.rolloutStrategy", "gradual", false),
    ] {
        let (_, notes) = triggers(&[hasty.clone(), scaled_job(field, strategy)]).await;
        let start: Vec<_> = notes.lines().take(2).collect();
        let is_first = start[0].starts_with("WARNING: KEDA DELETES THE RUNNING JOBS")
            && start[1].contains("ScaledJob shop/batch");
        assert_eq!((is_first, notes.contains("JOBS")), (is_warned, is_warned), "{notes}");
    }
}

#[tokio::test]
async fn a_cooldown_within_one_poll_is_warned_of() {
    for (fields, is_warned) in [
        (&[("cooldownPeriod", 30)][..], true),
        (&[("pollingInterval", 300)], true),
        (&[("cooldownPeriod", 31)], false),
        (&[("cooldownPeriod", 5), ("minReplicaCount", 1)], false),
        (&[], false),
    ] {
        let mut object = scaled_object([queue()]);
        for (field, value) in fields {
            object["spec"][field] = (*value).into();
        }
        let (_, notes) = triggers(&[object]).await;
        assert_eq!(notes.starts_with("WARNING: cooldownPeriod"), is_warned, "{fields:?}: {notes}");
    }
}

#[tokio::test]
async fn an_authentication_that_is_not_in_the_input_gets_a_warning_with_a_way_to_find_out() {
    let (migrated, notes) = triggers(&[scaled_object([referring(queue(), "bus")])]).await;
    assert_eq!(migrated[0]["type"], "external-push");
    for words in ["WARNING", "the trigger stops working", "migrate --kubernetes"] {
        assert!(notes.contains(words), "{words}: {notes}");
    }
}

#[tokio::test]
async fn a_difference_that_holds_for_every_trigger_is_said_once() {
    let average = with(queue(), &[("useRegex", "true"), ("operation", "avg")]);
    let (_, notes) = triggers(&[scaled_object([queue(), average, queue()])]).await;
    let (own, common) = notes.split_once("For every azure-servicebus trigger:").unwrap();
    assert_eq!(notes.matches("ReceiveDisabled").count(), 1, "{notes}");
    assert!(common.contains("ReceiveDisabled") && own.contains("not rounded down"), "{notes}");
}

#[tokio::test]
async fn a_reason_names_a_reference_and_the_key_that_was_meant() {
    let topic = json!({ "type": "gcp-pubsub", "metadata": { "topicNameFromEnv": "TOPIC", "credentialsFromEnv": "KEY" } });
    let pattern = with(queue(), &[("queueName", "orders-.*"), ("Regex", "true")]);
    let (_, notes) = triggers(&[scaled_object([topic, pattern])]).await;
    assert!(notes.contains("topicNameFromEnv") && notes.contains("add useRegex"), "{notes}");
    assert!(notes.contains("Left as they are: 2") && !notes.contains("referenced"), "{notes}");
}

#[tokio::test]
async fn a_formula_in_an_overlay_is_warned_of() {
    let overlay =
        set(scaled_object(Value::Null), "spec.advanced.scalingModifiers.formula", "a + 1");
    let (_, notes) = triggers(&[scaled_object([queue()]), overlay]).await;
    assert!(
        notes.starts_with("WARNING: another object of this name has scalingModifiers"),
        "{notes}"
    );
}
