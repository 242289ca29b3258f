//! Where a value comes from in a cluster.

use serde_json::json;

use super::{
    World,
    objects::{
        authentication, bus, config_map, deployment, from_secret, pod, scaled, scaled_by_all,
        scaled_job, secret, secret_variable, set, variable,
    },
    serve,
};
use crate::{
    identity::on_azure,
    support::{Cases, Trigger, sim::Google},
};

/// A trigger of `shop/NAME` whose credential is in the Secret `bus`.
fn keyed(name: &str, keys: &[(&str, &str)]) -> Trigger {
    bus(name, keys).with("connectionFromSecret", "bus/connection")
}

/// kedacore/keda#753
#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_containers_variables_are_read_as_the_kubelet_sets_them() {
    let world = World::start().await;
    let World { clouds, .. } = &world;
    let optional = |name, secret, key| {
        set(secret_variable(name, secret, key), "valueFrom.secretKeyRef.optional", true)
    };
    let main = pod(&[
        variable("Q", "orders"),
        variable("Bus__Queue", "orders"),
        variable("OVERRIDDEN", "orders"),
        secret_variable("SECRET", "names", "queue"),
        json!({ "name": "MAPPED", "valueFrom": { "configMapKeyRef": { "name": "names", "key": "queue" } } }),
        variable("JOINED", "$(SECRET)-$(MAPPED)"),
        optional("NO_OBJECT", "absent", "queue"),
        optional("NO_KEY", "names", "absent"),
        variable("TWICE", "first"),
        variable("TWICE", "$(TWICE)-second"),
    ]);
    let imports = json!([
        { "configMapRef": { "name": "imported" } },
        { "secretRef": { "name": "imported" } },
        { "secretRef": { "name": "absent", "optional": true } },
        { "configMapRef": { "name": "names" }, "prefix": "P_" },
    ]);
    let mut template = set(main, "spec.containers.0.envFrom", imports);
    let side = json!({ "name": "side", "image": "none", "env": [variable("Q", "beside")] });
    template["spec"]["containers"].as_array_mut().unwrap().push(side);

    let templates = [
        ("%Q%", "orders"),
        ("%Bus:Queue%", "orders"),
        ("%OVERRIDDEN%", "orders"),
        ("%JOINED%", "secret-mapped"),
        ("%NO_OBJECT%-%NO_KEY%", "kept-kept"),
        ("%TWICE%", "first-second"),
        ("%LAST%", "secret"),
        ("%P_queue%", "mapped"),
        ("%OWN%", "own"),
    ];
    let mut triggers: Vec<_> =
        templates.map(|(name, queue)| (keyed("worker", &[("queueName", name)]), queue)).into();
    triggers.push((keyed("worker", &[("queueNameFromEnv", "Q")]), "orders"));
    triggers
        .push((keyed("worker", &[("queueNameFromEnv", "Q"), ("queueName", "literal")]), "literal"));
    let named = |name| keyed(name, &[("queueName", "%Q%")]);
    let job = set(scaled_job(&named("job"), &template), "spec.envSourceContainerName", "side");
    let stateful =
        set(deployment("shop/worker", &pod(&[variable("Q", "stateful")])), "kind", "StatefulSet");
    // Server-side apply refuses a variable that is defined twice.
    let worker = deployment("shop/worker", &template).to_string();
    world.plane.kubectl(&["create", "-f", "-"], &worker).await;
    world
        .apply(&[
            secret("shop/bus", &[("connection", &clouds.bus.connection())]),
            secret("shop/names", &[("queue", "secret")]),
            config_map("shop/names", &[("queue", "mapped")]),
            secret("shop/imported", &[("LAST", "secret\n")]),
            config_map(
                "shop/imported",
                &[("LAST", "x"), ("OVERRIDDEN", "x"), ("NO_OBJECT", "kept"), ("NO_KEY", "kept")],
            ),
            set(stateful, "spec.serviceName", "worker"),
            scaled_by_all(triggers.iter().map(|(trigger, _)| trigger)),
            set(scaled(&named("side"), ""), "spec.scaleTargetRef.envSourceContainerName", "side"),
            set(scaled(&named("stateful"), ""), "spec.scaleTargetRef.kind", "StatefulSet"),
            scaled_job(&named("plain-job"), &pod(&[variable("Q", "job")])),
            set(job, "spec.jobTargetRef.template.spec.containers.0.env", json!([])),
        ])
        .await;
    triggers.extend(
        [("side", "beside"), ("stateful", "stateful"), ("plain-job", "job"), ("job", "beside")]
            .map(|(name, queue)| (named(name), queue)),
    );

    let launch = world.launch().await.args(&["--allow-env", "Q", "OWN"]);
    let scaler = serve(launch.env("Q", "shadowed").env("OWN", "own")).await;
    let mut cases = Cases::default();
    for (count, (trigger, queue)) in (10_u32..).zip(triggers) {
        clouds.bus.set(queue, count.into());
        let reads_its_queue = async {
            assert!(scaler.value(&trigger).await.is_ok(), "{trigger:?}");
            scaler.reaches(&trigger, count.into()).await;
        };
        cases.check(&trigger, reads_its_queue).await;
    }
}

/// kedacore/keda#863, #2571, #4469 and #5109
#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn secrets_and_authentications_give_any_key_in_order() {
    let world = World::start().await;
    let World { clouds, .. } = &world;
    let (connection, address) = (clouds.bus.connection(), clouds.bus.tls_address());
    for (path, count) in [
        ("events/Subscriptions/audit", 1),
        ("mapped", 2),
        ("variable", 3),
        ("filed", 5),
        ("secret", 6),
    ] {
        clouds.bus.set(path, count);
    }
    let orders = |name| bus(name, &[("queueName", "orders")]);
    let subscription = keyed(
        "subscription",
        &[("topicName", "events"), ("subscriptionNameFromSecret", "bus/subscription")],
    );
    let key = Trigger::new("gcp-pubsub").of("shop", "key").with("subscriptionName", "orders");
    let parameter = bus("parameter", &[("queueNameFromEnv", "Q")]);
    let filed = parameter.clone().of("shop", "filed").with("queueNameFromFile", "queue");
    let first = filed.clone().of("shop", "first").with("queueNameFromSecret", "bus/queue");
    let empty_id =
        orders("empty-id").and(&[("triggerAuthentication", "azure"), ("identityId", "")]);
    let overruled = orders("overruled").and(&[("podIdentity", "none"), ("identityId", "stranger")]);
    let shared = orders("shared").with("clusterTriggerAuthentication", "bus");
    let mapped = json!([{ "parameter": "QueueName", "name": "names", "key": "queue" }]);
    let from_env = json!([{ "parameter": "queueName", "name": "Q", "containerName": "main" }]);
    let azure = |id| {
        set(
            from_secret("bus", &["namespace"]),
            "podIdentity",
            json!({ "provider": "azure-workload", "identityId": id }),
        )
    };
    let vault = json!({ "address": "unused", "authentication": "token", "secrets": [{ "parameter": "tlsClientKey", "path": "a", "key": "b" }] });
    let plain = from_secret("bus", &["connection"]);
    world
        .apply(&[
            secret(
                "shop/bus",
                &[
                    ("connection", &connection),
                    ("subscription", "audit"),
                    ("queue", "secret"),
                    ("namespace", &address),
                ],
            ),
            secret("shop/google", &[("GoogleApplicationCredentials", &Google::key())]),
            secret("keda/shared", &[("connection", &connection)]),
            config_map("shop/names", &[("queue", "mapped")]),
            deployment("shop/worker", &pod(&[variable("Q", "variable")])),
            authentication("shop/bus", &set(plain.clone(), "hashiCorpVault", vault)),
            authentication("shop/env", &set(plain.clone(), "env", from_env.clone())),
            authentication(
                "shop/all",
                &set(set(plain, "configMapTargetRef", mapped), "env", from_env),
            ),
            authentication(
                "shop/google",
                &from_secret("google", &["GoogleApplicationCredentials"]),
            ),
            authentication("shop/azure", &azure("")),
            authentication("shop/named", &azure("scaler")),
            authentication("bus", &from_secret("shared", &["connection"])),
            scaled(&subscription, ""),
            scaled(&orders("only-ref"), "bus"),
            scaled(&key, "google"),
            scaled(&bus("env", &[]), "env"),
            scaled(&parameter, "all"),
            scaled(&filed, "all"),
            scaled(&first, "all"),
            scaled(&empty_id, "absent"),
            scaled(&overruled, "named"),
            scaled(&shared, ""),
            set(
                scaled(&orders("cluster-ref"), "bus"),
                "spec.triggers.0.authenticationRef.kind",
                "ClusterTriggerAuthentication",
            ),
        ])
        .await;
    let folder = clouds.file("secrets/queue", "filed");
    let launch = world.launch().await.args(&["--secrets-dir", folder.trim_end_matches("queue")]);
    let (scaler, mut cases) = (serve(on_azure(clouds, launch)).await, Cases::default());
    for (trigger, count) in [
        (subscription, 1.0),
        (orders("only-ref"), 4.0),
        (key, 4.0),
        (bus("env", &[]), 3.0),
        (parameter, 2.0),
        (filed, 5.0),
        (first, 6.0),
        (empty_id, 4.0),
        (overruled, 4.0),
        (shared, 4.0),
        (orders("cluster-ref"), 4.0),
    ] {
        cases.reads(&scaler, &trigger, count).await;
    }
}
