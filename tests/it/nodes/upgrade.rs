//! Upgrades from the previous release, with its own values, under busy workloads.

use std::fs;

use serde_json::{Value, json};

use super::{
    CHART, REPLICAS, SERVICE, SIDECAR,
    cluster::{Cluster, chart_values, variable},
    install_keda, sidecar_with,
};
use crate::support::objects::set;

/// Each busy workload, and whether its credential comes from a variable.
const BUSY: [(&str, bool); 3] = [("plain", false), ("from-env", true), ("fallback", false)];

/// A path in the checkout of the previous release.
fn previous(path: &str) -> String {
    format!("{}/{path}", variable("E2E_PREVIOUS"))
}

/// Nothing delays these workloads' scaling down, so one wrong answer shows.
fn jumpy(cluster: &Cluster, address: &str, (name, from_env): (&str, bool)) -> [Value; 2] {
    let [target, mut object] = cluster.idle(name, address, from_env);
    let window =
        "spec.advanced.horizontalPodAutoscalerConfig.behavior.scaleDown.stabilizationWindowSeconds";
    for (field, value) in [("spec.pollingInterval", 2), ("spec.cooldownPeriod", 10), (window, 0)] {
        object = set(object, field, value);
    }
    if name == "fallback" {
        // The guides' own.
        object["spec"]["fallback"] =
            json!({ "failureThreshold": 3, "replicas": 2, "behavior": "currentReplicasIfHigher" });
    }
    [target, object]
}

/// Gives each busy workload these replicas, at 5 messages for each. Returns their generations.
async fn scale_all(cluster: &Cluster, replicas: u64) -> Vec<u64> {
    let each = BUSY.map(|(name, _)| cluster.scales(name, 5 * replicas, replicas));
    futures::future::join_all(each).await
}

/// Deploys the workloads, runs `upgrade`, and requires that the next change of their replicas is the
/// one that more messages ask for. An idle workload must still wake.
async fn scales_nothing_down(cluster: &Cluster, address: &str, upgrade: impl Future<Output = ()>) {
    let mut objects = BUSY.map(|workload| jumpy(cluster, address, workload)).concat();
    objects.extend(cluster.idle("idle", address, false));
    cluster.deploy(&objects).await;
    let before = scale_all(cluster, 3).await;

    upgrade.await;
    let after = scale_all(cluster, 4).await;
    assert_eq!(after, before.iter().map(|generation| generation + 1).collect::<Vec<_>>());
    cluster.runs("idle").await;
}

/// Requires that the pods with this label all run the scaler that is under test.
async fn assert_upgraded(cluster: &Cluster, label: &str) {
    let query = "-o=jsonpath={.items[*].spec..image}";
    let images = cluster.kubectl(&["get", "pods", "-nkeda", "-l", label, query]).await;
    let has = |name| images.split(' ').any(|image| image == variable(name));
    assert!(has("E2E_IMAGE") && !has("E2E_PREVIOUS_IMAGE"), "{images}");
}

#[tokio::test]
#[ignore = "needs E2E_PREVIOUS, E2E_KUBECONFIG and the variables beside them"]
async fn the_previous_chart_upgrades_with_its_values_and_no_workload_is_scaled_down() {
    let (chart, image) = (previous("deploy/helm/queue-scaler"), variable("E2E_IMAGE"));
    let files = [format!("{chart}/values.yaml")];
    for reuses_values in [false, true] {
        let cluster = Cluster::take().await;
        install_keda(&cluster, &json!({})).await;
        cluster.helm_with(&["uninstall", "queue-scaler", "--ignore-not-found"]).await;
        let values = chart_values(&variable("E2E_PREVIOUS_IMAGE"));
        cluster.helm("queue-scaler", &chart, &files, &values).await;

        let upgrade = async {
            let values = chart_values(&image);
            if reuses_values {
                let image = format!("--set-json=image={}", values["image"]);
                let args = ["upgrade", "queue-scaler", CHART, "--reuse-values", &image];
                cluster.helm_with(&args).await;
            } else {
                cluster.helm("queue-scaler", CHART, &files, &values).await;
            }
            assert_upgraded(&cluster, REPLICAS).await;
        };
        scales_nothing_down(&cluster, SERVICE, upgrade).await;
        cluster.release().await;
    }
}

#[tokio::test]
#[ignore = "needs E2E_PREVIOUS, E2E_KUBECONFIG and the variables beside them"]
async fn the_previous_sidecars_values_take_the_new_image_and_no_workload_is_scaled_down() {
    let values = fs::read_to_string(previous("deploy/sidecar/values-kubernetes.yaml")).unwrap();
    let cluster = Cluster::take().await;
    install_keda(&cluster, &sidecar_with(&values, &variable("E2E_PREVIOUS_IMAGE"))).await;
    let upgrade = async {
        install_keda(&cluster, &sidecar_with(&values, &variable("E2E_IMAGE"))).await;
        assert_upgraded(&cluster, super::OPERATOR).await;
    };
    scales_nothing_down(&cluster, SIDECAR, upgrade).await;
    cluster.release().await;
}
