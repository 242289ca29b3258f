//! A request proves nothing about who sent it.

use futures::{StreamExt, stream};
use tonic::Code;

use super::{
    World,
    objects::{
        authentication, bus, deployment, entry, from_secret, pod, scaled, scaled_by, scaled_by_all,
        scaled_job, secret, set, variable,
    },
    serve,
};
use crate::{
    identity::{self, on_azure},
    support::{assert_fails, sim::ServiceBus},
};

const UNMATCHED: &str = "no ScaledObject or ScaledJob";

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn an_unmatched_request_gets_only_its_own_values_and_a_flood_is_bounded() {
    let world = World::start().await;
    let World { clouds, plane } = &world;
    clouds.bus.set("private", 9);
    let real = bus("worker", &[("queueName", "orders"), ("maxStale", "1s")]);
    let built_in = real.clone().of("shop", "built-in");
    let own = identity::queue(clouds).of("shop", "own");
    let untrusted = own.clone().of("other", "own");
    world
        .apply(&[
            secret("shop/bus", &[("connection", &clouds.bus.connection())]),
            authentication("shop/bus", &from_secret("bus", &["connection"])),
            authentication("bus", &from_secret("bus", &["connection"])),
            scaled(&real, "bus"),
            set(scaled(&built_in, "bus"), "spec.triggers.0.type", "azure-servicebus"),
            scaled(&own, ""),
            scaled(&untrusted, ""),
        ])
        .await;
    let folder = clouds.file("secrets/count", "active");
    let flags = [
        "--allow-env",
        "COUNT",
        "--trust-namespace",
        "shop",
        "--secrets-dir",
        folder.trim_end_matches("count"),
    ];
    let scaler =
        serve(on_azure(clouds, world.launch().await).args(&flags).env("COUNT", "active")).await;

    let probe = clouds.queue("orders");
    assert_eq!(scaler.poll(&probe).await.unwrap(), (4.0, true));
    assert_eq!(scaler.poll(&probe.clone().of("", "../x")).await.unwrap(), (4.0, true));
    for reference in [
        ("countFromSecret", "bus/connection"),
        ("countFromFile", "count"),
        ("count", "%COUNT%"),
        ("triggerAuthentication", "bus"),
        ("clusterTriggerAuthentication", "bus"),
        ("podIdentity", "azure-workload"),
        ("podIdentityFromEnv", "azure-workload"),
    ] {
        let outcome = scaler.value(&probe.clone().and(&[reference])).await;
        assert_fails(outcome, Code::PermissionDenied, &[reference.0, UNMATCHED]);
    }
    for near_miss in [
        real.clone().with("queueName", "private"),
        real.clone().with("count", "active"),
        real.clone().with("countFromEnv", "active"),
        real.clone().without("maxStale"),
        real.clone().of("other", "worker"),
        built_in,
    ] {
        assert_fails(
            scaler.value(&near_miss).await,
            Code::InvalidArgument,
            &["connection is missing", UNMATCHED],
        );
    }
    assert_fails(scaler.value(&untrusted).await, Code::PermissionDenied, &["--trust-namespace"]);
    assert!(clouds.entra.wire.requests().is_empty());

    let before = plane.requests().len();
    let flood = stream::iter(0..1200).map(async |nth| {
        let stranger = real.clone().of("shop", &format!("stranger-{nth}"));
        scaler.value(&stranger).await.unwrap_err().code()
    });
    let codes: Vec<_> = flood.buffer_unordered(50).collect().await;
    assert!(codes.contains(&Code::ResourceExhausted));
    // With no limit there would be two for each.
    assert!(plane.requests().len() - before < 400);
    assert_eq!(world.reads(), [""; 0]);
    for matched in [&real, &own] {
        assert_eq!(scaler.value(matched).await.unwrap(), 4.0);
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl"]
async fn a_matched_request_is_served_from_the_clusters_copy_of_the_right_trigger() {
    let world = World::start().await;
    let World { clouds, .. } = &world;
    let (connection, second) = (clouds.bus.connection(), ServiceBus::start(&clouds.entra).await);
    second.set("orders", 7);
    for (queue, count) in [("refunds", 5), ("returns", 6)] {
        clouds.bus.set(queue, count);
    }
    let aimed = identity::queue(clouds)
        .of("shop", "aimed")
        .without("namespace")
        .with("namespaceFromEnv", "HOST");
    let orders = |name| bus(name, &[("queueName", "orders")]);
    let both = |name, authentications: [&str; 2]| {
        scaled_by(&orders(name), &authentications.map(|each| entry(&orders(name), each)))
    };
    let told = ["first", "second"].map(|name| orders("told").with("triggerAuthentication", name));
    let twin =
        |queue| bus("twins", &[("triggerAuthentication", "first"), ("queueNameFromEnv", queue)]);
    let namesake = |queue| twin(queue).of("shop", "namesake");
    let worker = |b| {
        deployment(
            "shop/worker",
            &pod(&[
                variable("HOST", &clouds.bus.tls_address()),
                variable("A", "orders"),
                variable("B", b),
            ]),
        )
    };
    world
        .apply(&[
            secret("shop/first", &[("connection", &connection)]),
            secret("shop/second", &[("connection", &second.connection())]),
            authentication("shop/first", &from_secret("first", &["connection"])),
            authentication("shop/second", &from_secret("second", &["connection"])),
            worker("refunds"),
            scaled(&aimed, ""),
            both("unlike", ["first", "second"]),
            both("repeated", ["first", "first"]),
            scaled_by(&told[0], &[entry(&told[0], "first"), entry(&told[1], "second")]),
            scaled_by_all(&[twin("A"), twin("B")]),
            scaled(&namesake("A"), ""),
            scaled_job(&namesake("A"), &pod(&[variable("A", "returns")])),
        ])
        .await;
    let scaler = serve(on_azure(clouds, world.launch().await)).await;
    let value = async |trigger| scaler.value(&trigger).await;

    // Neither another value nor none at all moves the token.
    assert_eq!(
        value(aimed.clone().with("namespaceFromEnv", second.tls_address())).await.unwrap(),
        4.0
    );
    assert_eq!(value(aimed.without("namespaceFromEnv")).await.unwrap(), 4.0);
    assert!(second.wire.requests().is_empty());

    let words = [
        "two triggers of ScaledObject \"shop/unlike\"",
        "different authentications",
        "triggerAuthentication",
    ];
    assert_fails(value(orders("unlike")).await, Code::InvalidArgument, &words);
    assert_fails(
        value(twin("neither")).await,
        Code::InvalidArgument,
        &["different variables", "%NAME%"],
    );
    let [first, other] = told;
    for (trigger, count) in [
        (orders("repeated"), 4.0),
        (first, 4.0),
        (other, 7.0),
        (twin("orders"), 4.0),
        (twin("refunds"), 5.0),
        (namesake("orders"), 4.0),
        (namesake("returns"), 6.0),
    ] {
        assert_eq!(value(trigger).await.unwrap(), count);
    }

    // KEDA may send the new value at once, and goes on sending the old one on its stream.
    world.apply(&[worker("returns")]).await;
    assert_eq!(value(twin("returns")).await.unwrap(), 6.0);
    assert_eq!(value(twin("refunds")).await.unwrap(), 6.0);
    assert_eq!(value(twin("orders")).await.unwrap(), 4.0);
}
