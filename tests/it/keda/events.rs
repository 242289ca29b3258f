//! The manual's table of Events against what KEDA really shows.

use std::time::Duration;

use serde_json::json;

use super::start;
use crate::support::{Kind, Via, Workload, eventually, free_port};

#[tokio::test]
#[ignore = "needs KEDA_OPERATOR, KEDA_ADAPTER, KEDA_CRDS, etcd and Kubernetes"]
async fn keda_shows_each_event_that_the_manual_explains() {
    let (clouds, mut cluster, scaler) = start().await;
    cluster.start_hpa(Duration::from_secs(1));
    let nowhere = format!("127.0.0.1:{}", free_port());
    let workload = |name, via| {
        let missing_queue = clouds.queue("typo").of("shop", name);
        Workload::new(&missing_queue, via).with("pollingInterval", 1).with("minReplicaCount", 1)
    };
    let clock = json!({ "timezone": "UTC", "start": "0 6 * * *", "end": "0 7 * * *", "desiredReplicas": "1" });
    let objects = [
        workload("failing", Via::Polls(&scaler)),
        workload("fallback", Via::Polls(&scaler))
            .with("fallback", json!({ "failureThreshold": 1, "replicas": 2 })),
        workload("alone", Via::PushesAt(&nowhere)),
        workload("with-cron", Via::PushesAt(&nowhere))
            .and_trigger(json!({ "type": "cron", "metadata": clock })),
        workload("no-address", Via::PushesAt("")),
    ];
    cluster.apply(objects.map(Workload::scaled_object).as_flattened()).await;
    // An HPA asks for no metric while its workload is at zero.
    cluster.patch(Kind::Deployment, "shop/failing", &json!({ "spec": { "replicas": 1 } })).await;

    let manual = include_str!("../../../docs/operation.md");
    let section = manual.split("\n## ").find(|it| it.starts_with("KEDA's Events")).unwrap();
    let rows: Vec<_> = section.lines().filter(|line| line.starts_with("| `")).collect();
    assert!(rows.len() > 4);
    for row in rows {
        let quoted: Vec<_> = row.split('`').collect();
        let parts: Vec<_> = [quoted[1]].into_iter().chain(quoted[3].split('…')).collect();
        eventually(row, async || {
            let events = cluster.events("shop").await;
            events.iter().any(|event| parts.iter().all(|part| event.contains(part)))
        })
        .await;
    }
}
