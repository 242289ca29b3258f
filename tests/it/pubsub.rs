//! `source: gcp-pubsub`.

mod data;
mod errors;
mod flow;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::join_all;
use serde_json::{Value, json};
use tonic::Code;

use crate::support::{
    Clouds, assert_fails, pki,
    sim::{Fault, Google, Role, Series},
};

/// kedacore/keda#5855
#[tokio::test]
async fn the_newest_point_answers_however_late_google_shows_it() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.google.put(Series::backlog("orders").numbers(&[(200, 120_000), (260, 7)]));
    // KEDA's default of two minutes would find nothing, so a short horizon is raised to five.
    for horizon in ["", "2m", "60000", "1h30m"] {
        let trigger = clouds.subscription("orders").with("timeHorizon", horizon);
        assert_eq!(scaler.poll(&trigger).await.unwrap(), (120_000.0, true), "{horizon}");
    }
    assert!(
        !scaler
            .active(&clouds.subscription("orders").with("activationValue", "120000"))
            .await
            .unwrap()
    );
}

#[tokio::test]
async fn a_point_older_than_the_horizon_is_no_data() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.google.put(Series::backlog("orders").numbers(&[(660, 5)]));
    let trigger = clouds.subscription("orders").with("valueIfNull", "0.5");
    assert_eq!(scaler.value(&trigger).await.unwrap(), 0.5);
    assert_eq!(scaler.value(&trigger.with("timeHorizon", "720000")).await.unwrap(), 5.0);
}

/// kedacore/keda#5896
#[tokio::test]
async fn no_data_is_value_if_null_or_an_error_that_says_whether_the_resource_exists() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.google.create("subscriptions/qu+i%41t", json!({}));
    clouds.google.create("topics/events", json!({}));
    clouds.google.put(Series::delta("topic/message_sizes", "other"));
    let topic =
        |name| clouds.subscription("").and(&[("topicName", name), ("mode", "MessageSizes")]);

    assert_eq!(
        scaler.poll(&clouds.subscription("absent").with("valueIfNull", "0")).await.unwrap(),
        (0.0, false)
    );
    assert_eq!(clouds.google.wire.count("/v1/"), 0);
    for _ in 0..3 {
        assert_fails(
            scaler.value(&clouds.subscription("qu+i%41t")).await,
            Code::Unavailable,
            &["subscription exists", "valueIfNull"],
        );
        assert_fails(
            scaler.value(&clouds.subscription("absent")).await,
            Code::NotFound,
            &["\"absent\"", "does not exist"],
        );
        assert_fails(scaler.value(&topic("events")).await, Code::Unavailable, &["topic exists"]);
        assert_fails(
            scaler.value(&topic("absent")).await,
            Code::NotFound,
            &["topic does not exist"],
        );
    }
    assert_eq!(clouds.google.wire.count("/v1/"), 4);

    clouds.google.grant("metrics-only@example.com", Role::MonitoringViewer);
    let trigger = clouds
        .subscription("absent")
        .with("credentialsFromEnv", Google::key_of("metrics-only@example.com"));
    assert_fails(
        scaler.value(&trigger).await,
        Code::Unavailable,
        &["exists is unknown", "roles/pubsub.viewer"],
    );
}

/// kedacore/keda#6052
#[tokio::test]
async fn aggregating_a_backlog_gives_its_size_and_not_its_change() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.google.put(Series::backlog("orders").numbers(&[(60, 900_000), (120, 1_000_000)]));
    for aggregation in ["sum", "Mean", "median", "percentile99"] {
        let trigger = clouds.subscription("orders").with("aggregation", aggregation);
        assert_eq!(scaler.value(&trigger).await.unwrap(), 900_000.0, "{aggregation}");
    }
}

/// kedacore/keda#2256
#[tokio::test]
async fn only_the_named_projects_subscription_counts() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.google.set("orders", 99);
    clouds.google.put(Series::backlog("orders").project("b-proj").numbers(&[(60, 3)]));
    let by_path = clouds.subscription("projects/b-proj/subscriptions/orders");
    for trigger in [
        by_path.clone(),
        by_path.with("projectId", "c-proj"),
        clouds.subscription("orders").with("projectID", "B-Proj"),
    ] {
        assert_eq!(scaler.value(&trigger).await.unwrap(), 3.0);
    }
    assert_eq!(scaler.value(&clouds.subscription("orders")).await.unwrap(), 99.0);
}

#[tokio::test]
async fn series_are_joined_across_pages_and_then_added_up() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.google.set_page_size(3);
    for (label, scale) in [("a", 1), ("b", 10)] {
        let points = [(60, scale), (120, 2 * scale), (180, 4 * scale), (240, 1000)];
        clouds.google.put(
            Series::delta("subscription/pull_request_count", "orders")
                .label("response_code", label)
                .numbers(&points),
        );
        clouds.google.put(
            Series::gauge("subscription/oldest_unacked_message_age_by_region", "orders")
                .label("region", label)
                .numbers(&points),
        );
    }
    for (mode, aggregation, expected) in [
        ("PullRequestCount", "", 11.0),
        ("pull_request_count", "sum", 77.0),
        ("PullRequestCount", "count", 2.0),
        ("PullRequestCount", "stddev", 31.5),
        ("OldestUnackedMessageAgeByRegion", "", 10.0),
    ] {
        let trigger =
            clouds.subscription("orders").and(&[("mode", mode), ("aggregation", aggregation)]);
        assert_eq!(scaler.value(&trigger).await.unwrap(), expected, "{mode} {aggregation}");
    }
}

#[tokio::test]
async fn a_distribution_is_merged_over_three_minutes() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    let point = |mean: f64, counts: Value| {
        let buckets = json!({ "linearBuckets": { "numFiniteBuckets": 4, "width": 10 } });
        json!({ "distributionValue": { "count": "10", "mean": mean, "bucketOptions": buckets, "bucketCounts": counts } })
    };
    let series = Series::delta("topic/message_sizes", "events")
        .point(60, point(5.0, json!(["0", "10"])))
        .point(180, point(25.0, json!(["0", "0", "0", "10"])))
        .point(240, point(35.0, json!(["0", "0", "0", "0", "10"])));
    clouds.google.put(series);
    let trigger = clouds
        .subscription("")
        .and(&[("topicName", "projects/example-project/topics/events"), ("mode", "MessageSizes")]);
    for (aggregation, expected) in [
        ("count", 20.0),
        ("sum", 300.0),
        ("mean", 15.0),
        ("variance", 100.0),
        ("stddev", 10.0),
        ("median", 10.0),
        ("percentile75", 25.0),
    ] {
        assert_eq!(
            scaler.value(&trigger.clone().with("aggregation", aggregation)).await.unwrap(),
            expected,
            "{aggregation}"
        );
    }
    assert_fails(
        scaler.value(&trigger).await,
        Code::InvalidArgument,
        &["distribution", "set aggregation"],
    );
}

#[tokio::test]
async fn a_failure_is_never_value_if_null() {
    let faults = [
        (Fault::reply(200, r#"{"unreachable":["asia-east1"]}"#), Code::Unavailable, "partial"),
        (Fault::reply(200, r#"{"executionErrors":[{"code":14}]}"#), Code::Unavailable, "partial"),
        (Fault::reply(200, "<html>Sign in</html>"), Code::Unavailable, "could not be read"),
        (Fault::reply(502, "Bad Gateway"), Code::Unavailable, "HTTP 502"),
        (Fault::Cut, Code::Unavailable, "cannot be reached"),
        (Google::error(429, "RESOURCE_EXHAUSTED", "Slow down."), Code::Unavailable, "throttling"),
        (Google::error(503, "UNAVAILABLE", "Down."), Code::Unavailable, "HTTP 503"),
        (Fault::reply(200, r#"{"nextPageToken":"more"}"#), Code::ResourceExhausted, "200 pages"),
    ];
    join_all(faults.map(async |(fault, code, words)| {
        let clouds = Clouds::start().await;
        let scaler = clouds.serve().await;
        clouds.google.wire.fail(fault);
        let trigger = clouds.subscription("orders").with("valueIfNull", "0");
        let outcome = match code {
            Code::ResourceExhausted => scaler.value_at_length(&trigger).await,
            _ => scaler.value(&trigger).await,
        };
        assert_fails(outcome, code, &[words]);
    }))
    .await;
}

#[tokio::test]
async fn a_refusal_names_the_fix_and_quotes_google_only_for_literal_names() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    let no_role = clouds
        .subscription("orders")
        .with("credentialsFromEnv", Google::key_of("nobody@example.com"));
    let message = assert_fails(
        scaler.value(&no_role).await,
        Code::PermissionDenied,
        &["HTTP 403", "roles/monitoring.viewer"],
    );
    assert!(!message.contains(Google::PROJECT), "the project came from the key: {message}");
    assert_fails(
        scaler.value(&no_role.with("projectId", Google::PROJECT)).await,
        Code::PermissionDenied,
        &["The cloud said"],
    );

    let mut forged: Value = serde_json::from_str(&Google::key()).unwrap();
    forged["private_key"] = pki::CLUSTER_KEY.pem().into();
    let forged = clouds.subscription("orders").with("credentialsFromEnv", forged.to_string());
    assert_fails(
        scaler.value(&forged).await,
        Code::PermissionDenied,
        &["HTTP 401", "deleted or disabled"],
    );
    assert_fails(
        scaler.value(&clouds.subscription("orders").with("mode", "NoSuchMetric")).await,
        Code::NotFound,
        &["check mode"],
    );
}

/// GoogleCloudPlatform/k8s-config-connector#573
#[tokio::test]
async fn a_mangled_key_is_diagnosed_and_never_shown() {
    let clouds = Clouds::start().await;
    let scaler = clouds.launch().env("RUST_LOG", "trace").serve().await;
    let key = Google::key();
    let mut errors = String::new();
    for (mangled, words) in [
        (key.replace('"', "'"), &["is not JSON", "Python dict", "template"][..]),
        (BASE64_STANDARD.encode(&key), &["still in base64"]),
        ("/var/secrets/s3cr3t.json".into(), &["looks like a path", "credentialsFromFile"]),
        (json!(key).to_string(), &["wrapped in quotes"]),
        (key.replace("\\n", "\n"), &["real line breaks"]),
        (key.replace("\\n", "\\\\n"), &["escaped twice"]),
        (key.replace("service_account", "external_account"), &["not of type service_account"]),
        (key.replace("client_email", "email"), &["lacks client_email"]),
    ] {
        let trigger = clouds.subscription("orders").with("credentialsFromEnv", mangled);
        let message = assert_fails(scaler.value(&trigger).await, Code::InvalidArgument, words);
        assert!(message.contains("credentialsFromEnv"), "{message}");
        errors += &message;
    }
    assert_eq!(clouds.google.wire.count(""), 0);
    let shown = errors + &scaler.stop().await;
    for secret in
        [Google::ACCOUNT, Google::PROJECT, "s3cr3t", pki::GOOGLE_KEY.pem().lines().nth(2).unwrap()]
    {
        assert!(!shown.contains(secret), "{secret} is in: {shown}");
    }
}

#[tokio::test]
async fn a_key_is_read_as_windows_saves_it_and_under_its_other_name() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    clouds.google.set("orders", 8);
    let saved = format!("\u{feff}{}\r\n", Google::key().replace('\n', "\r\n"));
    let trigger = clouds
        .subscription("orders")
        .without("credentialsFromEnv")
        .with("GoogleApplicationCredentials", saved);
    assert_eq!(scaler.value(&trigger).await.unwrap(), 8.0);
}

#[tokio::test]
async fn a_name_never_changes_the_filter() {
    let clouds = Clouds::start().await;
    let scaler = clouds.serve().await;
    for key in ["subscriptionName", "projectId", "mode"] {
        for text in
            ["abc\" OR resource.type = \"x", "abc\",\"def", "abc\\", "abc/../def", "abc&filter=x"]
        {
            assert_fails(
                scaler.value(&clouds.subscription("orders").with(key, text)).await,
                Code::InvalidArgument,
                &[key],
            );
        }
    }
    assert_eq!(clouds.google.wire.count(""), 0);
}
