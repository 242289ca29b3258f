//! References that lead nowhere, and scale targets that have nothing to read.

use serde_json::json;
use tonic::Code;

use super::{
    World,
    objects::{
        authentication, bus, deployment, from_secret, object, pod, scaled, scaled_by_all, secret,
        secret_variable, set, variable,
    },
};
use crate::{
    identity,
    support::{
        Cases, ControlPlane, Trigger, assert_fails,
        sim::{Google, Role},
    },
};

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_custom_kind_is_read_only_for_a_value_and_may_have_no_template() {
    let world = World::start().await;
    let World { clouds, plane } = &world;
    clouds.google.grant(Google::NODE_ACCOUNT, Role::MonitoringViewer);
    plane.apply(&ControlPlane::crd("example.com", "v1", "Pool", "Namespaced")).await;
    plane.serves("pools").await;
    let target = |object, name| {
        set(
            object,
            "spec.scaleTargetRef",
            json!({ "apiVersion": "example.com/v1", "kind": "Pool", "name": name }),
        )
    };
    let pool = |path, template| {
        object("example.com/v1", "Pool", path, json!({ "spec": { "template": template } }))
    };
    let named = |name, subscription| {
        identity::subscription()
            .without("podIdentity")
            .of("shop", name)
            .with("subscriptionName", subscription)
    };
    let (literal, found, lacking) =
        (named("literal", "orders"), named("found", "%S%"), named("lacking", "%S%"));
    let (unknown, unnamed) = (named("unknown", "%S%"), named("unnamed", "%S%"));
    let workload = named("workload", "orders").with("identityOwner", "workload");
    world
        .apply(&[
            pool("shop/bare", json!("no pod")),
            pool("shop/pods", pod(&[variable("S", "orders")])),
            authentication("shop/gcp", &json!({ "podIdentity": { "provider": "gcp" } })),
            target(scaled(&literal, "gcp"), "bare"),
            target(scaled(&found, "gcp"), "pods"),
            target(scaled(&lacking, "gcp"), "bare"),
            target(scaled(&workload, "gcp"), "bare"),
            set(target(scaled(&unknown, "gcp"), "pods"), "spec.scaleTargetRef.kind", "Puddle"),
            set(scaled(&unnamed, "gcp"), "spec.scaleTargetRef.apiVersion", "example.com/v1"),
        ])
        .await;
    let scaler = world.serve(&["--workload-identity"]).await;
    assert_eq!(scaler.value(&literal).await.unwrap(), 4.0);
    assert_eq!(world.reads(), [""; 0]);

    let unresolved = async |trigger, words: &[&str]| {
        assert_fails(scaler.value(trigger).await, Code::FailedPrecondition, words)
    };
    unresolved(
        &found,
        &["ScaledObject \"shop/found\"", "Pool \"shop/pods\"", "get on pools.example.com"],
    )
    .await;
    for command in [
        "create role pools -n shop --verb=get --resource=pools",
        "create rolebinding pools -n shop --role=pools --serviceaccount=keda:queue-scaler",
    ] {
        plane.kubectl(&command.split(' ').collect::<Vec<_>>(), "").await;
    }
    scaler.reaches(&found, 4.0).await;
    unresolved(&lacking, &["variable S", "Pool \"shop/bare\" has no pod template"]).await;
    unresolved(&workload, &["identityOwner", "Pool \"shop/bare\" has no pod template"]).await;
    unresolved(&unknown, &["has no kind \"Puddle\""]).await;
    unresolved(&unnamed, &["has no kind \"Deployment\""]).await;
}

/// A trigger of `shop/NAME` for the queue `orders`, with one more key.
fn with(name: &str, key: &str, value: &str) -> Trigger {
    bus(name, &[("queueName", "orders"), (key, value)])
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn what_is_missing_is_named_with_the_object_that_asked() {
    let world = World::start().await;
    let references: [(&str, &str, &[&str]); 8] = [
        ("connectionFromSecret", "absent/key", &["Secret \"shop/absent\" does not exist"]),
        ("connectionFromSecret", "bus/absent", &["Secret \"shop/bus\" has no key \"absent\""]),
        (
            "connectionFromEnv",
            "CONN",
            &["container \"main\" of Deployment \"shop/worker\" has no variable \"CONN\""],
        ),
        ("connectionFromEnv", "LOST", &["LOST", "Secret \"shop/lost\" does not exist"]),
        ("connectionFromEnv", "FIELD", &["FIELD", "only inside a pod"]),
        ("connection", "%CONN%", &["container \"main\"", "CONN", "--allow-env"]),
        (
            "triggerAuthentication",
            "absent",
            &["TriggerAuthentication \"shop/absent\" does not exist"],
        ),
        (
            "triggerAuthentication",
            "map",
            &["TriggerAuthentication \"map\"", "ConfigMap \"shop/absent\" does not exist"],
        ),
    ];
    let [no_container, no_target] =
        ["no-container", "no-target"].map(|name| with(name, "connectionFromEnv", "CONN"));
    let field =
        json!({ "name": "FIELD", "valueFrom": { "fieldRef": { "fieldPath": "metadata.name" } } });
    // Each has its own `maxStale`, or those with `connectionFromEnv` would look alike.
    let triggers: Vec<_> = (1..)
        .zip(references)
        .map(|(n, (key, value, _))| with("worker", key, value).with("maxStale", format!("{n}s")))
        .collect();
    let objects = [
        secret("shop/bus", &[("other", "a")]),
        deployment("shop/worker", &pod(&[secret_variable("LOST", "lost", "key"), field])),
        authentication(
            "shop/map",
            &json!({ "configMapTargetRef": [{ "parameter": "count", "name": "absent", "key": "a" }] }),
        ),
        scaled_by_all(&triggers),
        set(scaled(&no_container, ""), "spec.scaleTargetRef.envSourceContainerName", "absent"),
        set(scaled(&no_target, ""), "spec.scaleTargetRef.name", "absent"),
    ];
    world.apply(&objects).await;
    let (scaler, mut cases) = (world.serve(&[]).await, Cases::default());
    let mut unresolved = async |trigger: &Trigger, words: &[&str]| {
        let mut sent = trigger.clone();
        // KEDA drops a key whose variable it does not find.
        sent.scaler_metadata.remove("connectionFromEnv");
        let asker = format!("ScaledObject \"shop/{}\"", trigger.name);
        cases.fails(&scaler, &sent, Code::FailedPrecondition, &[words, &[&asker]].concat()).await;
    };
    for (trigger, (_, _, words)) in triggers.iter().zip(references) {
        unresolved(trigger, words).await;
    }
    unresolved(&no_container, &["Deployment \"shop/worker\" has no container \"absent\""]).await;
    unresolved(&no_target, &["Deployment \"shop/absent\" does not exist"]).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn an_authentication_with_an_unsupported_store_or_a_mangled_key_is_named() {
    let world = World::start().await;
    let entries = json!([{ "parameter": "connection", "name": "a" }]);
    let unsupported = [
        ("awsSecretManager", json!({ "secrets": entries })),
        (
            "boundServiceAccountToken",
            json!([{ "parameter": "connection", "serviceAccountName": "a" }]),
        ),
    ];
    let stores = unsupported
        .each_ref()
        .map(|(source, _)| with("stores", "triggerAuthentication", &source.to_lowercase()));
    let mangled =
        Trigger::new("gcp-pubsub").of("shop", "mangled").with("subscriptionName", "orders");
    let mut objects = vec![
        secret("shop/bus", &[("credentials", &Google::key().replace('"', "'"))]),
        deployment("shop/worker", &pod(&[])),
        authentication("shop/google", &from_secret("bus", &["credentials"])),
        scaled_by_all(&stores),
        scaled(&mangled, "google"),
    ];
    objects.extend(unsupported.iter().map(|(source, spec)| {
        authentication(&format!("shop/{}", source.to_lowercase()), &json!({ *source: spec }))
    }));
    world.apply(&objects).await;
    let (scaler, mut cases) = (world.serve(&[]).await, Cases::default());
    for (trigger, (source, _)) in stores.iter().zip(&unsupported) {
        let words = [source, "is not supported", "ScaledObject \"shop/stores\""];
        cases.fails(&scaler, trigger, Code::FailedPrecondition, &words).await;
    }
    let words =
        ["TriggerAuthentication \"google\", Secret \"bus\" key \"credentials\"", "Python dict"];
    cases.fails(&scaler, &mangled, Code::InvalidArgument, &words).await;
}
