//! What the team that owns a workload can find out, with no right but `view` in its namespace.

use serde_json::json;

use crate::support::{
    Clouds, KedaCluster, Via, Workload, eventually,
    objects::{account, object, yaml_blocks},
};

#[tokio::test]
#[ignore = "needs KEDA_OPERATOR, KEDA_ADAPTER, KEDA_CRDS, etcd and Kubernetes"]
async fn a_viewer_finds_why_a_workload_went_to_zero_and_when_its_trigger_recovered() {
    let clouds = Clouds::start().await;
    let cluster = KedaCluster::start(&clouds).await;
    let plane = &cluster.plane;
    // No controller aggregates roles here, so the viewer is bound to the two that `view` is made of:
    // Kubernetes' own, and the one that KEDA's chart adds with `rbac.aggregateToDefaultRoles`.
    let rule = json!({ "apiGroups": ["keda.sh"], "resources": ["scaledobjects"], "verbs": ["get", "list", "watch"] });
    let keda_view = object(
        "rbac.authorization.k8s.io/v1",
        "ClusterRole",
        "keda-view",
        json!({ "rules": [rule] }),
    );
    cluster
        .apply(&[account("keda/queue-scaler", &[]), account("shop/viewer", &[]), keda_view])
        .await;
    for (name, role) in [("view", "system:aggregate-to-view"), ("keda-view", "keda-view")] {
        let bind = format!(
            "create rolebinding {name} -n shop --clusterrole={role} --serviceaccount=shop:viewer"
        );
        plane.kubectl(&bind.split(' ').collect::<Vec<_>>(), "").await;
    }
    // The scaler has the roles that the manual gives it.
    for block in yaml_blocks(include_str!("../../../docs/references.md")) {
        if ["references}", "repair}"].iter().any(|it| block.contains(&format!("queue-scaler-{it}")))
        {
            plane.apply(block).await;
        }
    }
    let launch = clouds.launch().env("KUBECONFIG", plane.kubeconfig("keda", "queue-scaler").await);
    let scaler = launch.args(&["--kubernetes"]).serve().await;
    scaler.ready().await;

    let viewer = plane.kubeconfig("shop", "viewer").await;
    let describe = ["--kubeconfig", &viewer, "describe", "-n", "shop", "scaledobject", "worker"];
    let shows = async |words: &[&str]| {
        eventually(&format!("{words:?}"), async || {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            let described = plane.kubectl(&describe, "").await;
            described.lines().any(|line| words.iter().all(|word| line.contains(word)))
        })
        .await;
    };

    clouds.bus.set("orders", 400);
    let workload = Workload::new(&clouds.queue("orders"), Via::Pushes(&scaler));
    cluster
        .apply(&workload.with("pollingInterval", 1).with("cooldownPeriod", 2).scaled_object())
        .await;
    cluster.scales_to("shop/worker", 1).await;
    clouds.bus.edit("orders", |queue| queue.status = Some("ReceiveDisabled"));
    cluster.scales_to("shop/worker", 0).await;
    shows(&["KEDAScaleTargetDeactivated"]).await;
    shows(&["EntityDisabled", "now inactive", "ReceiveDisabled", "400 messages"]).await;
    clouds.bus.edit("orders", |queue| queue.status = None);
    cluster.scales_to("shop/worker", 1).await;
    shows(&["TriggerRecovered", "azure-servicebus-orders", "value 400, now active"]).await;

    // KEDA has an Event for a failure, and none for its end.
    clouds.bus.remove("orders");
    shows(&["KEDAScalerFailed", "no such queue"]).await;
    clouds.bus.set("orders", 7);
    shows(&["TriggerRecovered", "reads again (value 7", "no such queue"]).await;
    println!("{}", plane.kubectl(&describe, "").await);

    // Without KEDA's part of `view`, the Events can still be read.
    plane.kubectl(&["delete", "rolebinding", "-n", "shop", "keda-view"], "").await;
    eventually("the refusal", async || plane.try_kubectl(&describe, "").await.is_err()).await;
    let events = ["--kubeconfig", &viewer, "events", "-n", "shop", "--for", "scaledobject/worker"];
    assert!(plane.kubectl(&events, "").await.contains("EntityDisabled"));
}
