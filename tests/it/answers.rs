//! What each method answers, and what bad input gets.

use tonic::Code;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::support::{Clouds, Trigger, assert_fails, sim::Fault};

#[tokio::test]
async fn the_spec_has_the_built_ins_name_and_the_target_in_both_fields() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    let (bus, pubsub) = (Trigger::new("azure-servicebus"), Trigger::new("GCP-PubSub"));
    for (base, keys, name, target) in [
        (&bus, &[("queueName", "orders")][..], "azure-servicebus-orders", (5, 5.0)),
        (
            &bus,
            &[("topicName", "events"), ("subscriptionName", "audit"), ("MessageCount", " 2.5\n")],
            "azure-servicebus-events",
            (3, 2.5),
        ),
        (
            &bus,
            &[("queueName", "a.*"), ("useRegex", "true"), ("messageCountFromEnv", "20")],
            "azure-servicebus-queue-regex",
            (20, 20.0),
        ),
        (&bus, &[("queueNameFromEnv", "orders")], "azure-servicebus", (5, 5.0)),
        (&bus, &[("queueName", "%QUEUE%")], "azure-servicebus", (5, 5.0)),
        (&pubsub, &[("subscriptionName", "orders")], "gcp-ps-orders", (10, 10.0)),
        (
            &pubsub,
            &[("topicName", "projects/p/topics/Events"), ("subscriptionSize", "7")],
            "gcp-ps-projects-p-topics-events",
            (7, 7.0),
        ),
        (&pubsub, &[("value", "0.1"), ("subscriptionSize", "7")], "gcp-ps", (1, 0.1)),
    ] {
        let spec = scaler.spec(&base.clone().and(keys)).await.unwrap();
        assert_eq!(
            (&*spec.metric_name, (spec.target_size, spec.target_size_float)),
            (name, target)
        );
    }
}

/// kedacore/keda#8056
#[tokio::test]
async fn the_spec_is_answered_whatever_is_wrong_and_get_metrics_reports_it() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.bus.wire.fail(Fault::reply(500, ""));
    let many_keys =
        (0..128).fold(clouds.queue("orders"), |trigger, key| trigger.with(&key.to_string(), "x"));
    for (trigger, code, words) in [
        (clouds.queue("orders"), Code::Unavailable, "HTTP 500"),
        (
            clouds.queue("orders").with("connectionFromEnv", "garbled"),
            Code::InvalidArgument,
            "connectionFromEnv",
        ),
        (
            clouds.queue("orders").with("connectionFromSecret", "bus/connection"),
            Code::FailedPrecondition,
            "--kubernetes",
        ),
        (
            clouds.queue("orders").with("messageCount", "0"),
            Code::InvalidArgument,
            "messageCount \"0\"",
        ),
        (Trigger::default(), Code::InvalidArgument, "source is missing"),
        (many_keys, Code::ResourceExhausted, "128 keys"),
    ] {
        assert_eq!(scaler.spec(&trigger).await.unwrap().target_size, 5);
        let (value, active) = tokio::join!(scaler.value(&trigger), scaler.active(&trigger));
        assert_fails(value, code, &[words]);
        assert_fails(active, code, &[words]);
    }
}

/// kedacore/keda#753
#[tokio::test]
async fn a_name_comes_from_a_variable_unless_a_literal_is_given() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.bus.set("orders", 1);
    clouds.bus.set("invoices", 2);
    clouds.google.set("orders", 3);
    assert_eq!(
        scaler.value(&clouds.queue("").with("queueNameFromEnv", "orders\n")).await.unwrap(),
        1.0
    );
    assert_eq!(
        scaler.value(&clouds.queue("invoices").with("queueNameFromEnv", "orders")).await.unwrap(),
        2.0
    );
    assert_eq!(
        scaler
            .value(&clouds.subscription("").with("subscriptionNameFromEnv", "orders"))
            .await
            .unwrap(),
        3.0
    );
}

#[tokio::test]
async fn the_metric_comes_back_under_the_name_that_was_asked_for() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.bus.set("orders", 1);
    for (asked, answered) in [("Older-Name", "Older-Name"), ("", "azure-servicebus-orders")] {
        assert_eq!(
            scaler.metric(&clouds.queue("orders"), asked).await.unwrap().metric_name,
            answered
        );
    }
}

#[tokio::test]
async fn bad_input_names_its_key_and_the_server_goes_on() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.bus.set("orders", 1);
    let (queue, subscription) = (clouds.queue("orders"), clouds.subscription("orders"));
    let regex = queue.clone().with("useRegex", "true");
    for (base, key, value, words) in [
        (&queue, "source", "rabbitmq", "azure-servicebus or gcp-pubsub"),
        (&queue, "sourceFromEnv", "gcp-pubsub", "must be literal"),
        (&queue, "messageCount", "NaN", "above 0"),
        (&queue, "messageCount", "-1", "above 0"),
        (&queue, "activationMessageCount", "1,5", "not a number"),
        (&queue, "useRegex", "yes", "true nor false"),
        (&queue, "operation", "min", "sum, max, avg"),
        (&queue, "count", "active,locked", "deadLetter"),
        (&queue, "maxStale", "60", "like 90s"),
        (&queue, "maxStale", "1000h", "24h"),
        (&queue, "queueNamefromenv", "Q", "spell it queueNameFromEnv"),
        (&queue, "podIdentity", "gcp", "azure-workload"),
        (&queue, "queueName", &clouds.bus.connection(), "a credential, not shown"),
        (&regex, "queueName", "a)|(b", "not a regular expression"),
        (&subscription, "value", "inf", "above 0"),
        (&subscription, "valueIfNull", "-1", "0 or more"),
        (&subscription, "aggregation", "percentile101", "percentile100"),
        (&subscription, "timeHorizon", "soon", "like 90s"),
        (&subscription, "projectId", "123456", "is a number"),
        (&subscription, "topicName", "events", "keep one"),
        (&subscription, "credentialsFromEnvFile", "KEY_PATH", "credentialsFromFile"),
    ] {
        assert_fails(
            scaler.value(&base.clone().with(key, value)).await,
            Code::InvalidArgument,
            &[key, words],
        );
    }
    assert_fails(
        scaler.value(&queue.clone().with("QUEUENAME", "other")).await,
        Code::InvalidArgument,
        &["queueName is given twice"],
    );
    assert_fails(
        scaler.value(&clouds.queue("").with("queuName", "orders")).await,
        Code::InvalidArgument,
        &["\"queuName\"", "was queueName meant"],
    );
    assert_fails(
        scaler.value(&clouds.subscription("").with("topicName", "events")).await,
        Code::InvalidArgument,
        &["MessageSizes"],
    );
    for (trigger, words) in [
        (regex.clone().with("queueName", "a".repeat(1025)), "1 KiB"),
        (regex.with("queueName", r"(\w{1000}){1000}"), "too complex"),
        (queue.clone().with("padding", "a".repeat(256 << 10)), "256 KiB"),
    ] {
        assert_fails(scaler.value(&trigger).await, Code::ResourceExhausted, &[words]);
    }
    assert_eq!(scaler.value(&queue).await.unwrap(), 1.0);
}

#[tokio::test]
async fn an_unknown_key_is_logged_once_and_kedas_own_never() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.bus.set("orders", 1);
    let keys = [
        ("queueLength\nforged", "5"),
        ("scalerAddress", "a"),
        ("enableTLS", "true"),
        ("tlsCertFile", "a"),
        ("identityOwner", "operator"),
    ];
    for _ in 0..3 {
        scaler.poll(&clouds.queue("orders").and(&keys)).await.unwrap();
    }
    let log = scaler.stop().await;
    let warnings: Vec<_> = log.lines().filter(|line| line.contains("WARN")).collect();
    assert!(
        matches!(warnings[..], [only] if only.contains(r#""queueLength\nforged" is unknown"#)),
        "{log}"
    );
}

#[tokio::test]
async fn a_stalled_cloud_gets_an_answer_from_the_scaler_and_delays_no_other_trigger() {
    let clouds = Clouds::start().await;
    let scaler = clouds.launch().args(&["--refresh", "1h"]).serve().await;
    clouds.bus.set("orders", 7);
    clouds.google.set("orders", 1);
    clouds.bus.wire.fail(Fault::Stall);
    let queue = clouds.queue("orders");
    let mut stalled = std::pin::pin!(scaler.value(&queue));
    let subscription = clouds.subscription("orders");
    tokio::select! {
        _ = &mut stalled => panic!("the stalled call ended first"),
        other = scaler.value(&subscription) => assert_eq!(other.unwrap(), 1.0),
    }
    assert_fails(stalled.await, Code::Unavailable, &["did not answer in time"]);
}

#[tokio::test]
async fn the_health_service_answers_for_the_server_and_for_the_scaler() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    for service in ["", "externalscaler.ExternalScaler"] {
        let reply = HealthClient::new(scaler.0.clone())
            .check(HealthCheckRequest { service: service.into() })
            .await;
        assert_eq!(reply.unwrap().into_inner().status(), ServingStatus::Serving);
    }
}
