//! Sessions, beside what the built-in trigger makes of them.

use std::time::Duration;

use super::start;
use crate::{
    amqp::assert_only_observed,
    support::{
        Kind, Via, Workload,
        sim::{ServiceBus, Stored},
    },
};

#[tokio::test]
#[ignore = "needs KEDA_OPERATOR, KEDA_ADAPTER, KEDA_CRDS, etcd and Kubernetes"]
async fn many_messages_in_one_session_get_one_replica() {
    let (clouds, mut cluster, scaler) = start().await;
    cluster.start_hpa(Duration::from_secs(1));
    clouds.bus.store("chats", vec![Stored::of_session("first"); 620]);
    let queue = clouds
        .queue("chats")
        .with("connectionFromEnv", clouds.bus.tls_connection_of(&ServiceBus::root()));
    let own = Workload::new(
        &queue.clone().of("shop", "own").with("sessionCount", "1"),
        Via::Pushes(&scaler),
    );
    let built_in = Workload::new(&queue.of("shop", "built-in"), Via::BuiltIn);
    cluster.apply(&[own, built_in].map(Workload::scaled_object).concat()).await;

    cluster
        .until(Kind::Deployment, "shop/built-in", |it| it["spec"]["replicas"].as_u64() >= Some(4))
        .await;
    let has_read =
        |hpa: &serde_json::Value| hpa["status"]["currentMetrics"][0]["external"].is_object();
    let hpa = cluster.until(Kind::Hpa, "shop/keda-hpa-own", has_read).await;
    assert_eq!(hpa["status"]["desiredReplicas"], 1);
    assert_eq!(cluster.metric("shop/own", 0).await, Ok(1.0));
    assert_eq!(cluster.replicas("shop/own").await, 1);

    clouds.bus.store("chats", ["second", "third"].map(Stored::of_session));
    cluster.scales_to("shop/own", 3).await;
    assert_only_observed(&clouds);
}
