//! The guides' manifests, on the chart's default values, from a message to a replica or a Job.

use serde_json::{Value, json};

use crate::{
    chart::{Release, assert_quiet, text},
    support::{
        Clouds, KedaCluster, Kind, eventually,
        objects::{deployment, documents, pod, secret, set, yaml_blocks},
        sim::{Google, Role, Series},
    },
};

const GUIDES: [&str; 4] = [
    include_str!("../../../docs/getting-started.md"),
    include_str!("../../../docs/pubsub.md"),
    include_str!("../../../docs/scaledjobs.md"),
    include_str!("../../../docs/targets.md"),
];

/// What the guides have the reader do in the clouds.
async fn prepare() -> Clouds {
    let clouds = Clouds::start().await;
    for role in [Role::MonitoringViewer, Role::PubSubViewer] {
        clouds.google.grant(Google::NODE_ACCOUNT, role);
    }
    for name in ["events", "reports"] {
        clouds.google.create(&format!("subscriptions/{name}"), json!({ "topic": name }));
        let wake = json!({ "topic": name, "labels": { "queue-scaler": "wake" } });
        clouds.google.create(&format!("subscriptions/{name}-wake"), wake);
    }
    // Monitoring knows this metric, and has no point yet for the new subscription.
    clouds.google.put(Series::delta("subscription/ack_message_count", "events"));
    for name in ["orders", "invoices"] {
        clouds.bus.set(name, 0);
    }
    clouds
}

/// Only the scaler's address and the Google project differ from the guide's.
async fn try_manifest(cluster: &KedaCluster, manifest: &str) {
    let (clouds, release) = (prepare().await, Release(&cluster.plane));
    let values = json!({
        "trust": { "allowHosts": ["127.0.0.1"] },
        "googleEndpoints": { "pubsub": clouds.google.tls_url() },
    });
    release.install(&values).await;
    let scaler = release.run(&clouds).await;
    let manifest = manifest
        .replace("queue-scaler.keda.svc:9090", &scaler.grpc)
        .replace("shop-prod", Google::PROJECT);
    let mut objects = documents(&manifest);
    let object = objects.last_mut().unwrap();
    let path = format!("shop/{}", text(&object["metadata"]["name"]));
    let kind = if object["kind"] == "ScaledJob" { Kind::ScaledJob } else { Kind::ScaledObject };
    let metadata = &mut object["spec"]["triggers"][0]["metadata"];
    let queue = metadata["queueName"].as_str().map(str::to_owned);
    // The Pub/Sub guide adds this key in its last step.
    if queue.is_none() && metadata["wakeSubscription"] == Value::Null {
        metadata["wakeSubscription"] = "events-wake".into();
    }
    let worker = set(deployment(&path, &pod(&[])), "spec.replicas", 0);
    cluster.apply(&[secret("shop/bus", &[("connection", &clouds.bus.connection())]), worker]).await;
    cluster.apply(&objects).await;
    assert!(!cluster.first_answer(kind, &path).await, "{manifest}");

    if let Some(queue) = queue {
        clouds.bus.set(&queue, 1);
    } else {
        eventually("a pull", async || clouds.google.open_pulls() > 0).await;
        clouds.google.publish(1);
    }
    match kind {
        Kind::ScaledJob => eventually("one Job", async || cluster.jobs(&path).await == 1).await,
        _ => cluster.scales_to(&path, 1).await,
    }
    assert_eq!(scaler.faults().await, [""; 0], "{manifest}");
    assert_quiet(scaler).await;
    cluster.plane.kubectl(&["delete", "scaledobjects,scaledjobs", "--all", "-nshop"], "").await;
    release.uninstall().await;
}

#[tokio::test]
#[ignore = "needs KEDA_OPERATOR, KEDA_ADAPTER, KEDA_CRDS, etcd, Kubernetes and helm"]
async fn each_guides_manifest_turns_a_message_into_a_replica_or_a_job() {
    let clouds = Clouds::start().await;
    let cluster = KedaCluster::start(&clouds).await;
    for guide in GUIDES {
        let manifests: Vec<_> =
            yaml_blocks(guide).filter(|block| block.starts_with("apiVersion:")).collect();
        assert!(!manifests.is_empty(), "{guide}");
        for manifest in manifests {
            try_manifest(&cluster, manifest).await;
        }
    }
}
