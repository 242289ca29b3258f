//! Numbers and errors that need explaining.

use serde_json::{Value, json};

use super::{check, own, secret};
use crate::{
    migrate::{authentication, scaled_object, stream},
    support::{
        Clouds,
        objects::{deployment, from_secret, object, pod, secret_variable, set, variable},
        sim::Google,
    },
};

/// The one report about a trigger with these keys, whose variables are the user's.
async fn arguments(clouds: &Clouds, keys: &[&str]) -> Value {
    let launch = clouds.launch().env("BUS", clouds.bus.connection()).env("KEY", Google::key());
    check(launch, keys, "").await.1.remove(0)
}

async fn manifest(clouds: &Clouds, objects: &[Value]) -> Value {
    check(clouds.launch(), &["-f", "-"], &stream(objects)).await.1.remove(0)
}

fn orders(more: &Value) -> Value {
    let mut metadata = json!({ "source": "azure-servicebus", "queueName": "orders" });
    metadata.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    own("external", metadata)
}

fn through(authentication: &str) -> Value {
    scaled_object([set(orders(&json!({})), "authenticationRef.name", authentication)])
}

#[track_caller]
fn assert_says(text: &Value, words: &[&str]) {
    let text = text.to_string().replace("\\\"", "\"");
    assert!(words.iter().all(|word| text.contains(word)), "{words:?}: {text}");
}

/// kedacore/keda-docs#1049 and kedacore/keda#1181
#[tokio::test]
async fn a_surprising_number_comes_with_its_reason() {
    let clouds = Clouds::start().await;
    clouds.bus.set("aProcessor", 3);
    clouds.bus.set("bProcessor", 4);
    clouds
        .bus
        .edit("stopped", |queue| (queue.active, queue.status) = (500, Some("ReceiveDisabled")));
    for (keys, value, words) in [
        (["queueName=^*Processor$", "useRegex=true"], 0.0, &["matches 0 of 3"][..]),
        (["queueName=aProcessor", "queueLength=4000"], 3.0, &["target is 5", "messageCount"]),
        (["queueName=stopped", "useRegex=false"], 0.0, &["ReceiveDisabled", "500 messages"]),
        (["queueName=.*", "useRegex=true"], 7.0, &["Of the 3 queues", "500 messages"]),
    ] {
        let keys = [&["source=azure-servicebus", "connectionFromEnv=BUS"][..], &keys].concat();
        let report = arguments(&clouds, &keys).await;
        assert_eq!(report["reading"]["value"], value, "{report}");
        assert_says(&report["warnings"], words);
    }
}

#[tokio::test]
async fn a_subscription_that_can_expire_and_a_wake_subscription_with_a_transform_are_warned_of() {
    let clouds = Clouds::start().await;
    clouds.google.set("orders", 1);
    let udf = json!({ "javascriptUdf": { "functionName": "f", "code": "" } });
    for (policy, transforms, is_warned) in
        [(json!({ "ttl": "2678400s" }), json!([udf]), true), (json!({}), json!([]), false)]
    {
        let wake = json!({ "topic": "events", "labels": { "queue-scaler": "wake" }, "messageTransforms": transforms });
        clouds.google.create("subscriptions/wake", wake);
        clouds.google.create(
            "subscriptions/orders",
            json!({ "topic": "events", "expirationPolicy": policy }),
        );
        let keys = [
            "source=gcp-pubsub",
            "credentialsFromEnv=KEY",
            "subscriptionName=orders",
            "wakeSubscription=wake",
        ];
        let report = arguments(&clouds, &keys).await;
        let warned =
            ["can expire", "transform"].map(|words| report["warnings"].to_string().contains(words));
        assert_eq!(warned, [is_warned; 2], "{report}");
    }
}

/// kedacore/keda#1232 and #7486
#[tokio::test]
async fn a_variable_comes_from_the_workload_in_the_input_even_through_a_rollout() {
    let clouds = Clouds::start().await;
    clouds.bus.set("orders", 4);
    let direct = scaled_object([orders(&json!({ "connectionFromEnv": "BUS" }))]);
    let target =
        json!({ "apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "canary" });
    let reference = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "name": "worker" });
    let others = [
        object(
            "argoproj.io/v1alpha1",
            "Rollout",
            "shop/canary",
            json!({ "spec": { "workloadRef": reference } }),
        ),
        deployment("shop/worker", &pod(&[secret_variable("BUS", "bus", "connection")])),
        secret("bus", &json!({ "connection": clouds.bus.connection() })),
    ];
    for scaled in [direct.clone(), set(direct, "spec.scaleTargetRef", target)] {
        let report = manifest(&clouds, &[&[scaled][..], &others].concat()).await;
        assert_eq!(report["reading"]["value"], 4.0, "{report}");
    }
}

/// kedacore/keda#5923
#[tokio::test]
async fn a_reference_that_an_injector_replaces_is_named_as_one() {
    let clouds = Clouds::start().await;
    let scaled = scaled_object([orders(&json!({ "connectionFromEnv": "BUS" }))]);
    let worker = deployment("shop/worker", &pod(&[variable("BUS", "bus@azurekeyvault")]));
    assert_says(&manifest(&clouds, &[scaled, worker]).await["error"], &["only the pod resolves"]);
}

#[tokio::test]
async fn an_authentication_that_cannot_serve_is_named_with_its_field() {
    let clouds = Clouds::start().await;
    clouds.bus.set("orders", 4);
    let connection = clouds.bus.connection();
    let stored =
        secret("bus", &json!({ "connection": connection, "connectionString": connection }));
    let other_account =
        json!({ "podIdentity": { "provider": "azure-workload", "serviceAccountName": "other" } });
    for (spec, words) in [
        (from_secret("bus", &["connectionString"]), "\"connectionString\": was connection meant?"),
        (other_account, "serviceAccountName"),
        (set(from_secret("bus", &["connection"]), "filePath", "bus.json"), "filePath"),
    ] {
        let report =
            manifest(&clouds, &[through("auth"), authentication("auth", &spec), stored.clone()])
                .await;
        assert_says(&report["error"], &["TriggerAuthentication \"auth\"", words]);
    }
    assert_eq!(clouds.bus.wire.count(""), 0);
}

#[tokio::test]
async fn when_one_key_fails_the_others_origins_are_still_shown() {
    let clouds = Clouds::start().await;
    let keys = [
        "source=azure-servicebus",
        "queueNameFromEnv=UNSET",
        "connectionFromEnv=BUS",
        "messageCount=2",
    ];
    let report = arguments(&clouds, &keys).await;
    assert_says(&report["error"], &["UNSET"]);
    assert_says(&report["settings"], &["connectionFromEnv \"BUS\"", "messageCount"]);
}
