//! `wakeCount` under the real HPA, on Google's emulator.

use std::{collections::HashSet, time::Duration};

use futures::future::join_all;
use serde_json::{Value, json};

use crate::{
    support::{Clouds, Emulator, KedaCluster, Kind, Via, Workload, eventually},
    wake::{DATA, prepare},
};

#[tokio::test]
#[ignore = "needs KEDA_OPERATOR, KEDA_ADAPTER, KEDA_CRDS, etcd, Kubernetes and gcloud's Pub/Sub emulator"]
async fn a_burst_that_monitoring_has_not_shown_scales_past_one_and_its_messages_are_untouched() {
    const BURST: usize = 5000;
    let (clouds, emulator) = (Clouds::start().await, Emulator::start().await);
    // Only a subscription with a dead-letter policy counts its deliveries.
    emulator.create_topic("dead").await;
    let policy =
        json!({ "deadLetterTopic": Emulator::path("topics", "dead"), "maxDeliveryAttempts": 5 });
    let plain = prepare(&clouds, &emulator, json!({ "deadLetterPolicy": policy })).await;
    let plain = plain.of("shop", "plain").with("value", "500");
    let counting = |name| plain.clone().of("shop", name).with("wakeCount", "10000");
    let mut cluster = KedaCluster::start(&clouds).await;
    let scaler = emulator.attach(clouds.launch()).serve().await;

    let quick = json!([{ "type": "Pods", "value": 100, "periodSeconds": 15 }]);
    let policies = "advanced.horizontalPodAutoscalerConfig.behavior.scaleUp.policies";
    let workload = |trigger| Workload::new(&trigger, Via::Pushes(&scaler));
    cluster.apply(&workload(counting("default")).scaled_object()).await;
    cluster.apply(&workload(counting("quick")).with(policies, quick).scaled_object()).await;
    cluster.apply(&workload(plain.clone()).scaled_object()).await;
    let paths = ["shop/default", "shop/quick", "shop/plain"];
    for path in paths {
        assert!(!cluster.first_answer(Kind::ScaledObject, path).await);
    }
    eventually("counting", async || {
        scaler.gauge("streams").await == 3.0 && scaler.gauge("counting_wake_listeners").await == 1.0
    })
    .await;

    emulator.publish_many("events", DATA, BURST).await;
    for path in paths {
        cluster.scales_to(path, 1).await;
    }
    eventually("the count", async || cluster.metric("shop/quick", 0).await == Ok(5000.0)).await;

    // Started only now, so that its first step is the next one after the burst.
    cluster.start_hpa(Duration::from_secs(15));
    let first_step = async |path: &str| {
        let has_stepped = |hpa: &Value| hpa["status"]["currentMetrics"].is_array();
        let hpa = cluster.until(Kind::Hpa, &path.replace('/', "/keda-hpa-"), has_stepped).await;
        (hpa["status"]["desiredReplicas"].as_u64().unwrap(), cluster.replicas(path).await)
    };
    assert_eq!(join_all(paths.map(first_step)).await, [(4, 4), (10, 10), (1, 1)]);

    let mut delivered = HashSet::new();
    while delivered.len() < BURST {
        let batch = emulator.pull("orders").await;
        assert!(!batch.is_empty(), "only {} are left", delivered.len());
        let ack_ids: Vec<_> = batch.iter().map(|received| &received["ackId"]).collect();
        let acknowledge = Emulator::path("subscriptions", "orders") + ":acknowledge";
        emulator.request(reqwest::Method::POST, &acknowledge, json!({ "ackIds": ack_ids })).await;
        for received in batch {
            assert_eq!(received["deliveryAttempt"], 1);
            delivered.insert(received["message"]["messageId"].to_string());
        }
    }
    assert_eq!(cluster.stray_requests(), [""; 0]);
}
