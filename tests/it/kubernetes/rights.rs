//! What the scaler reads from the cluster, for whom, and what it lets out.

use serde_json::json;
use tonic::Code;

use super::{
    REFERENCES, World, example,
    objects::{
        authentication, bus, config_map, deployment, from_secret, pod, scaled, scaled_by_all,
        secret, secret_variable, set,
    },
    serve,
};
use crate::{
    identity::on_azure,
    secrecy,
    support::{Cases, assert_fails, eventually},
};

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn only_needed_objects_are_fetched_and_none_from_another_namespace() {
    let world = World::start().await;
    let World { clouds, plane } = &world;
    let orders = |key, value| bus("worker", &[("queueName", "orders"), (key, value)]);
    let (by_secret, by_variable) =
        (orders("connectionFromSecret", "bus/connection"), orders("connectionFromEnv", "CONN"));
    let needless = by_secret.clone().and(&[
        ("triggerAuthentication", "unused"),
        ("queueNameFromSecret", "unused/queue"),
        ("namespaceFromSecret", "unused/namespace"),
        ("connectionFromEnv", "UNUSED"),
    ]);
    let thieves = [
        (by_secret.clone(), Code::FailedPrecondition, "Secret \"other/bus\" does not exist"),
        (by_variable.clone(), Code::FailedPrecondition, "Secret \"other/bus\" does not exist"),
        (
            orders("connectionFromSecret", "shop/bus/connection"),
            Code::InvalidArgument,
            "own namespace",
        ),
        (
            orders("connectionFromSecret", "..%2f..%2fshop%2fsecrets%2fbus/connection"),
            Code::InvalidArgument,
            "not a Kubernetes name",
        ),
        (
            orders("triggerAuthentication", "unused"),
            Code::FailedPrecondition,
            "\"other/unused\" does not exist",
        ),
        (
            orders("triggerAuthentication", "../../shop/triggerauthentications/unused"),
            Code::InvalidArgument,
            "not a Kubernetes name",
        ),
        (orders("triggerAuthentication", "climbs"), Code::InvalidArgument, "not a Kubernetes name"),
        (
            orders("clusterTriggerAuthentication", "bus"),
            Code::FailedPrecondition,
            "Secret \"keda/bus\" does not exist",
        ),
    ]
    .map(|(trigger, code, words)| (trigger.of("other", "worker"), code, words));
    let astray = by_variable.clone().of("other", "astray");
    let template = pod(&[
        secret_variable("UNUSED", "unused", "a"),
        secret_variable("CONN", "bus", "connection"),
    ]);
    let imports =
        json!([{ "secretRef": { "name": "unused" } }, { "configMapRef": { "name": "unused" } }]);
    let template = set(template, "spec.containers.0.envFrom", imports);
    world
        .apply(&[
            secret("shop/bus", &[("connection", &clouds.bus.connection())]),
            secret("shop/unused", &[]),
            config_map("shop/unused", &[]),
            authentication(
                "shop/unused",
                &from_secret("unused", &["connection", "queueName", "tlsClientKey"]),
            ),
            authentication("other/climbs", &from_secret("../../shop/secrets/bus", &["connection"])),
            authentication("bus", &from_secret("bus", &["connection"])),
            deployment("shop/worker", &template),
            deployment("other/worker", &template),
            scaled_by_all([&by_secret, &by_variable, &needless]),
            scaled_by_all(thieves.iter().map(|(trigger, ..)| trigger)),
            set(scaled(&astray, ""), "spec.scaleTargetRef.name", "../../shop/deployments/worker"),
        ])
        .await;
    let (scaler, mut cases) = (world.serve(&[]).await, Cases::default());

    let polls = async |trigger| assert_eq!(scaler.poll(trigger).await.unwrap(), (4.0, true));
    for trigger in [&by_secret, &needless] {
        cases.check(trigger, polls(trigger)).await;
    }
    let only_the_secret =
        async { assert_eq!(world.reads(), ["get /api/v1/namespaces/shop/secrets/bus"]) };
    cases.check("only the Secret is fetched", only_the_secret).await;
    let sent = by_variable.with("connectionFromEnv", clouds.bus.connection());
    cases.check(&sent, polls(&sent)).await;
    let fetches = || plane.requests().iter().filter(|request| request.contains("/shop/")).count();
    cases.check("a variable adds one fetch", async { assert_eq!(fetches(), 2) }).await;

    // The Secret and a reading are in memory by now.
    for (trigger, code, words) in thieves {
        cases.fails(&scaler, &trigger, code, &[words]).await;
    }
    cases.fails(&scaler, &astray, Code::InvalidArgument, &["not a Kubernetes name"]).await;
    assert_eq!(
        world.reads(),
        [
            "get /api/v1/namespaces/keda/secrets/bus",
            "get /api/v1/namespaces/other/secrets/bus",
            "get /api/v1/namespaces/shop/secrets/bus",
            "get /apis/apps/v1/namespaces/other/deployments/worker",
            "get /apis/apps/v1/namespaces/shop/deployments/worker",
        ]
    );
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn watch_namespace_works_with_roles_alone_and_a_missing_right_is_named() {
    let world = World::bare().await;
    let World { clouds, plane } = &world;
    let role = example(REFERENCES, "kind: RoleBinding");
    plane.apply(role).await;
    plane.install_keda().await;
    let trigger = bus("worker", &[("queueName", "orders")]);
    let shared = trigger.clone().of("shop", "shared").with("clusterTriggerAuthentication", "bus");
    let outside =
        trigger.clone().of("other", "worker").with("connectionFromSecret", "bus/connection");
    let connection = clouds.bus.connection();
    world
        .apply(&[
            secret("shop/bus", &[("connection", &connection)]),
            secret("keda/bus", &[("connection", &connection)]),
            authentication("shop/bus", &from_secret("bus", &["connection"])),
            authentication("bus", &from_secret("bus", &["connection"])),
            scaled(&trigger, "bus"),
            scaled(&shared, ""),
            scaled(&outside, ""),
        ])
        .await;
    let scaler = world.serve(&["--watch-namespace", "shop"]).await;
    assert_eq!(scaler.value(&trigger).await.unwrap(), 4.0);
    assert_fails(
        scaler.value(&outside).await,
        Code::PermissionDenied,
        &["\"other\"", "--watch-namespace"],
    );
    world.watches(3).await;
    assert!(plane.requests().iter().all(|request| request.contains("/namespaces/shop/")));
    assert_eq!(scaler.gauge("failing_watches").await, 0.0);

    let words = ["ScaledObject \"shop/shared\"", "get on clustertriggerauthentications.keda.sh"];
    assert_fails(scaler.value(&shared).await, Code::FailedPrecondition, &words);
    for command in [
        "create clusterrole shared --verb=get --resource=clustertriggerauthentications",
        "create clusterrolebinding shared --clusterrole=shared --serviceaccount=keda:queue-scaler",
    ] {
        plane.kubectl(&command.split(' ').collect::<Vec<_>>(), "").await;
    }
    eventually("the right", async || {
        scaler
            .value(&shared)
            .await
            .unwrap_err()
            .message()
            .contains("\"keda\"; add it to --watch-namespace")
    })
    .await;

    // A namespace that lacks its Role does not hold up the others.
    let wider = world.serve(&["--watch-namespace", "shop", "keda"]).await;
    wider.logs("RBAC refuses the watch").await;
    assert_eq!(wider.value(&trigger).await.unwrap(), 4.0);
    assert_fails(
        wider.value(&shared).await,
        Code::FailedPrecondition,
        &["Secret \"keda/bus\"", "get on secrets"],
    );
    plane.apply(&role.replace("namespace: shop", "namespace: keda")).await;
    wider.reaches(&shared, 4.0).await;

    let moved =
        world.serve(&["--watch-namespace", "shop", "--cluster-object-namespace", "shop"]).await;
    assert_eq!(moved.value(&shared).await.unwrap(), 4.0);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_value_from_a_secret_shows_in_no_error_log_or_metric() {
    let world = World::start().await;
    let (mut data, mut triggers, mut objects) = (Vec::new(), Vec::new(), Vec::new());
    for (base, key, values) in secrecy::openings(&world.clouds) {
        for (nth, value) in values.into_iter().enumerate() {
            let name = format!("{}-{nth}", key.to_lowercase());
            if data.iter().all(|(known, _)| *known != name) {
                let entry = json!([{ "parameter": key, "name": "values", "key": name }]);
                objects.push(authentication(
                    &format!("shop/{name}"),
                    &json!({ "secretTargetRef": entry }),
                ));
                data.push((name.clone(), value));
            }
            // The bases' own credentials move from the request to the container.
            let mut base = base.clone();
            for (given, value) in
                base.scaler_metadata.iter_mut().filter(|(given, _)| given.ends_with("FromEnv"))
            {
                let value = std::mem::replace(value, given.clone());
                if data.iter().all(|(known, _)| known != given) {
                    data.push((given.clone(), value));
                }
            }
            // An unknown key keeps apart triggers that would look alike.
            base = base.with("case", triggers.len().to_string());
            triggers.extend([
                base.clone().with(&format!("{key}FromSecret"), format!("values/{name}")),
                base.clone().with(&format!("{key}FromEnv"), &name),
                base.clone().with(key, format!("%{name}%")),
                base.with("triggerAuthentication", name),
            ]);
        }
    }
    let data: Vec<_> = data.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    let template =
        set(pod(&[]), "spec.containers.0.envFrom", json!([{ "secretRef": { "name": "values" } }]));
    objects.extend([secret("shop/values", &data), deployment("shop/worker", &template)]);
    for (nth, group) in triggers.chunks_mut(40).enumerate() {
        for trigger in &mut *group {
            trigger.name = format!("group-{nth}");
        }
        objects.push(scaled_by_all(&*group));
    }
    world.apply(&objects).await;

    let scaler = serve(
        on_azure(&world.clouds, world.launch().await)
            .args(&["--refresh", "1m", "--pubsub-refresh", "1m"])
            .env("RUST_LOG", "trace"),
    )
    .await;
    let log = secrecy::probe(&world.clouds, scaler, &triggers).await;
    assert!(!log.contains("no ScaledObject"));
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn with_every_watch_refused_only_a_sidecar_is_ready() {
    let world = World::bare().await;
    let deployed = world.launch().await.args(&["--listen", "0.0.0.0:0"]);
    let scaler = deployed.serve().await;
    eventually("the refusals", async || scaler.gauge("failing_watches").await == 4.0).await;
    let (status, page) = scaler.page("/readyz").await;
    assert!(status == 503 && page.contains("RBAC"), "{page}");
    world.serve(&[]).await.logs("RBAC refuses the watch").await;

    // Rights are enough, with no CRDs yet. So are rights in only one of its namespaces.
    world.plane.apply(example(REFERENCES, "kind: RoleBinding")).await;
    let narrow = deployed.args(&["--watch-namespace", "shop", "other"]);
    serve(narrow.clone()).await;
    world.plane.install_keda().await;
    serve(narrow).await;
    assert_eq!(scaler.page("/readyz").await.0, 503);
    world.grant_cluster_role().await;
    scaler.ready().await;
}
