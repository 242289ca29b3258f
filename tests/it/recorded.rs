//! Replies that the real clouds sent, replayed to the real server. `SAMPLES` names their folder,
//! whose `SOURCES.md` files state the results expected here.

use std::{collections::BTreeSet, fs, path::PathBuf};

use google_cloud_wkt::Timestamp;
use serde_json::{Value, json};
use tonic::{Code, Status};

use crate::support::{
    Clouds, Trigger, assert_fails,
    pki::unix_now,
    sim::{Fault, Google},
};

/// A folder of samples, which knows whether each was used.
struct Samples {
    folder: PathBuf,
    unused: BTreeSet<String>,
}

impl Samples {
    fn open(name: &str) -> Self {
        let folder =
            PathBuf::from(std::env::var("SAMPLES").expect("SAMPLES should name the folder"))
                .join(name);
        let files = fs::read_dir(&folder)
            .unwrap()
            .map(|file| file.unwrap().file_name().into_string().unwrap());
        Self { unused: files.filter(|file| file != "SOURCES.md").collect(), folder }
    }

    fn read(&mut self, file: &str) -> String {
        self.unused.remove(file);
        fs::read_to_string(self.folder.join(file)).unwrap()
    }

    fn json(&mut self, file: &str) -> Value {
        serde_json::from_str(&self.read(file)).unwrap()
    }

    /// Moves the recorded times so that the newest is a minute ago, and files the series of other
    /// services under the subscription `orders`.
    fn series(&mut self, file: &str, newest: &str) -> Fault {
        let mut body = self.json(file);
        let shift = unix_now().cast_signed() - 60 - Timestamp::try_from(newest).unwrap().seconds();
        for series in body.get_mut("timeSeries").and_then(Value::as_array_mut).into_iter().flatten()
        {
            if !series["resource"]["type"].as_str().unwrap().starts_with("pubsub_") {
                series["resource"]["labels"]["subscription_id"] = "orders".into();
            }
            for point in series["points"].as_array_mut().unwrap() {
                for time in point["interval"].as_object_mut().unwrap().values_mut() {
                    let recorded = Timestamp::try_from(time.as_str().unwrap()).unwrap();
                    *time = json!(Timestamp::clamp(recorded.seconds() + shift, recorded.nanos()));
                }
            }
        }
        Fault::reply(200, body.to_string())
    }
}

enum Expected {
    Value(f64),
    Error(Code, &'static str),
}

impl Expected {
    fn check(self, file: &str, outcome: Result<f64, Status>) {
        println!("{file}");
        match self {
            Self::Value(expected) => assert!(
                (outcome.as_ref().unwrap() - expected).abs() <= expected * 2e-4,
                "{outcome:?}"
            ),
            Self::Error(code, words) => drop(assert_fails(outcome, code, &[words])),
        }
    }
}

/// A server of its own for each reply, so that none is answered from another's reading.
async fn replay(
    faults: &[(&str, Fault)],
    trigger: impl FnOnce(&Clouds) -> Trigger,
) -> Result<f64, Status> {
    let clouds = Clouds::start().await;
    for (part, fault) in faults {
        clouds.bus.wire.fail_on(part, fault.clone());
        clouds.google.wire.fail_on(part, fault.clone());
    }
    clouds.launch().serve().await.value(&trigger(&clouds)).await
}

#[tokio::test]
#[ignore = "needs the recorded replies in SAMPLES"]
async fn every_service_bus_reply_gives_its_stated_result() {
    use Expected::{Error, Value};
    let mut samples = Samples::open("servicebus");
    let queue = [("queueName", "q")];
    let queues = |pattern| [("queueName", pattern), ("useRegex", "true")];
    let subscription = [("topicName", "t"), ("subscriptionName", "s")];
    let subscriptions =
        |pattern| [("topicName", "t"), ("subscriptionName", pattern), ("useRegex", "true")];
    let counted: [(&str, &[_], [f64; 3]); 7] = [
        ("queue-counts.xml", &queue, [1.0, 1.0, 1.0]),
        ("queue-feed-counts.xml", &queues("getqueueruntimeinfo33b1f887"), [1.0, 1.0, 1.0]),
        ("queue-feed-two.xml", &queues(".*"), [0.0; 3]),
        ("queue-feed-empty.xml", &queues(".*"), [0.0; 3]),
        ("subscription-counts.xml", &subscription, [1.0, 1.0, 0.0]),
        ("subscription-feed-counts.xml", &subscriptions("65cea5d4"), [1.0, 1.0, 0.0]),
        ("subscription-feed-two.xml", &subscriptions(".*"), [0.0; 3]),
    ];
    for (file, keys, counts) in counted {
        let reply = [("", Fault::reply(200, samples.read(file)))];
        for (count, expected) in
            ["active", "deadLetter", "scheduled", "transfer,transferDeadLetter"]
                .into_iter()
                .zip(counts.into_iter().chain([0.0]))
        {
            Value(expected).check(
                file,
                replay(&reply, |clouds| clouds.queue("").and(keys).with("count", count)).await,
            );
        }
    }
    // All their counts are 0, so one is raised to show that the entry was found under its name.
    for (file, keys) in [
        ("queue-feed-two.xml", &queues(r"txt/\.-_123")[..]),
        ("subscription-feed-two.xml", &subscriptions("subscription-session")),
    ] {
        let reply = [(
            "",
            Fault::reply(
                200,
                samples.read(file).replace("ActiveMessageCount>0", "ActiveMessageCount>5"),
            ),
        )];
        Value(5.0).check(file, replay(&reply, |clouds| clouds.queue("").and(keys)).await);
    }
    let failing: [(&str, u16, &[_], Expected); 7] = [
        ("queue-no-countdetails.xml", 200, &queue, Error(Code::Unavailable, "throttling")),
        ("topic.xml", 200, &queue, Error(Code::InvalidArgument, "it is a topic")),
        ("missing-queue.xml", 200, &queue, Error(Code::NotFound, "no such queue")),
        (
            "missing-topic-of-subscription.xml",
            200,
            &subscription,
            Error(Code::NotFound, "no such topic"),
        ),
        (
            "missing-subscription-404.xml",
            404,
            &subscription,
            Error(Code::NotFound, "no such subscription"),
        ),
        (
            "error-401.xml",
            401,
            &queues(".*"),
            Error(Code::PermissionDenied, "claim is empty or token is invalid."),
        ),
        (
            "error-400.xml",
            400,
            &queues(".*"),
            Error(Code::InvalidArgument, "non-negative integer. Parameter name: skip."),
        ),
    ];
    for (file, status, keys, expected) in failing {
        let reply = [("", Fault::reply(status, samples.read(file)))];
        expected.check(file, replay(&reply, |clouds| clouds.queue("").and(keys)).await);
    }
    assert_eq!(samples.unused, BTreeSet::new());
}

#[tokio::test]
#[ignore = "needs the recorded replies in SAMPLES"]
async fn every_google_reply_gives_its_stated_result() {
    use Expected::{Error, Value};
    let mut samples = Samples::open("monitoring");
    let aggregate = |aggregation| [("aggregation", aggregation)];
    let idle_topic = [
        ("subscriptionName", ""),
        ("topicName", "orders"),
        ("mode", "MessageSizes"),
        ("aggregation", "count"),
    ];
    let (constructed, latencies) = ("2026-01-01T12:02:00Z", "2020-11-03T15:06:00Z");
    let answered: [(&str, &str, &[_], Expected); 10] = [
        ("real-empty.json", constructed, &[("valueIfNull", "7")], Value(7.0)),
        ("real-empty.json", constructed, &[], Error(Code::NotFound, "does not exist")),
        ("real-gauge-int64-raw.json", "2018-08-12T22:30:53Z", &[], Value(43.0)),
        ("real-gauge-double-aligned.json", "2021-04-01T18:36:07Z", &[], Value(0.003_493_569)),
        ("real-delta-int64-aligned.json", "2026-07-08T22:00:25Z", &[], Value(2.0)),
        ("adapted-pubsub-distribution-idle.json", "2020-04-08T10:43:00Z", &idle_topic, Value(0.0)),
        ("adapted-distribution.json", latencies, &aggregate("median"), Value(24.793_256)),
        ("adapted-distribution.json", latencies, &aggregate("percentile95"), Value(28.51)),
        ("adapted-distribution.json", latencies, &aggregate("percentile99"), Value(28.84)),
        ("constructed-by-region-partial.json", constructed, &[], Value(42.0)),
    ];
    for (file, newest, keys, expected) in answered {
        let reply = [("timeSeries", samples.series(file, newest))];
        expected
            .check(file, replay(&reply, |clouds| clouds.subscription("orders").and(keys)).await);
    }
    let pages = [
        ("timeSeries", samples.series("constructed-backlog-page1.json", constructed)),
        ("pageToken=opaque-1", samples.series("constructed-backlog-page2.json", constructed)),
    ];
    for (name, backlog) in [("orders", 42.0), ("emails", 0.0)] {
        Value(backlog).check(name, replay(&pages, |clouds| clouds.subscription(name)).await);
    }
    for (file, status, expected) in [
        (
            "adapted-error-400-filter.json",
            400,
            Error(Code::InvalidArgument, "AND and OR cannot be mixed"),
        ),
        (
            "adapted-error-403-permission.json",
            403,
            Error(Code::PermissionDenied, "roles/monitoring.viewer"),
        ),
        (
            "adapted-error-403-service-disabled.json",
            403,
            Error(Code::PermissionDenied, "gcloud services enable monitoring.googleapis.com"),
        ),
        ("adapted-error-404-metric.json", 404, Error(Code::NotFound, "check mode")),
        ("adapted-error-429-quota.json", 429, Error(Code::Unavailable, "RATE_LIMIT_EXCEEDED")),
        ("adapted-error-429-rate.json", 429, Error(Code::Unavailable, "throttling")),
    ] {
        let reply = [("", Fault::reply(status, samples.read(file)))];
        expected.check(
            file,
            replay(&reply, |clouds| {
                clouds.subscription("orders").with("projectId", Google::PROJECT)
            })
            .await,
        );
    }

    // A Storage, a BigQuery and a pull subscription, all with an empty `pushConfig`. Given the
    // label, only the last passes as a wake subscription.
    let file = "real-pubsub-subscriptions.json";
    let recorded = samples.json(file)["subscriptions"].take();
    let refused = || Error(Code::PermissionDenied, "plain pull");
    for (index, expected) in [refused(), refused(), Value(0.0)].into_iter().enumerate() {
        let mut subscription = recorded[index].clone();
        subscription["labels"] = json!({ "queue-scaler": "wake" });
        let reply = [("/subscriptions/", Fault::reply(200, subscription.to_string()))];
        let keys = [("wakeSubscription", "wake"), ("valueIfNull", "0")];
        expected
            .check(file, replay(&reply, |clouds| clouds.subscription("orders").and(&keys)).await);
    }
    assert_eq!(samples.unused, BTreeSet::new());
}
