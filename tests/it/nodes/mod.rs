//! KEDA's own chart and the scaler on real nodes, from a message to a running pod.

mod cluster;
mod upgrade;

use std::env;

use serde_json::{Value, json};

use self::cluster::{Cluster, chart_values, variable};
use crate::support::objects::{documents, set};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/helm/queue-scaler");
const SIDECAR: &str = "127.0.0.1:9090";
const SERVICE: &str = "queue-scaler.keda.svc:9090";
const OPERATOR: &str = "app=keda-operator";
const REPLICAS: &str = "app.kubernetes.io/name=queue-scaler";
/// With these rules a node's peers get silence, and not a reset.
const CUT: [&str; 2] = ["raw {} PREROUTING -i eth0", "mangle {} POSTROUTING -o eth0"];

async fn install_keda(cluster: &Cluster, values: &Value) {
    let files = Vec::from_iter(env::var("KEDA_VALUES").ok());
    cluster.helm("keda", &variable("KEDA_CHART"), &files, values).await;
}

/// The shipped values, with the image and the simulator's host.
fn sidecar() -> Value {
    let values = include_str!("../../../deploy/sidecar/values-kubernetes.yaml");
    sidecar_with(values, &variable("E2E_IMAGE"))
}

fn sidecar_with(values: &str, image: &str) -> Value {
    let mut values = documents(values).remove(0);
    let container = &mut values["operator"]["extraInitContainers"][0];
    container["image"] = image.into();
    let host = json!({ "name": "QUEUE_SCALER_ALLOW_HOST", "value": variable("E2E_HOST") });
    container["env"].as_array_mut().unwrap().push(host);
    values
}

async fn deploy_idle(cluster: &Cluster, address: &str, names: &[&str]) {
    let objects: Vec<_> =
        names.iter().flat_map(|name| cluster.idle(name, address, false)).collect();
    cluster.deploy(&objects).await;
}

#[tokio::test]
#[ignore = "needs E2E_KUBECONFIG and the variables beside it"]
async fn the_sidecar_wakes_workloads_before_and_after_it_is_killed_and_upgraded() {
    let cluster = Cluster::take().await;
    install_keda(&cluster, &sidecar()).await;
    deploy_idle(&cluster, SIDECAR, &["first", "killed", "upgraded"]).await;
    cluster.runs("first").await;

    cluster.on_node(&cluster.nodes_of(OPERATOR).await[0], "pkill -KILL -x queue-scaler").await;
    cluster.runs("killed").await;

    let upgrade = set(sidecar(), "operator.extraInitContainers.0.resources.requests.cpu", "51m");
    install_keda(&cluster, &upgrade).await;
    cluster.runs("upgraded").await;
    let exec = [
        "exec",
        "-nkeda",
        "deploy/keda-operator",
        "-cqueue-scaler",
        "--",
        "queue-scaler",
        "status",
    ];
    let status = cluster.kubectl(&exec).await;
    assert!(status.contains("0 failing, 0 stale, 3 ok"), "{status}");
    cluster.release().await;
}

#[tokio::test]
#[ignore = "needs E2E_KUBECONFIG and the variables beside it"]
async fn the_sidecar_works_wherever_kedas_narrowed_role_does() {
    let cluster = Cluster::take().await;
    let narrowed = set(sidecar(), "rbac.enabledCustomScaledRefKinds", false);
    install_keda(&cluster, &narrowed).await;
    deploy_idle(&cluster, SIDECAR, &["no-wildcard"]).await;
    cluster.runs("no-wildcard").await;

    install_keda(&cluster, &set(narrowed, "watchNamespace", &*cluster.namespace)).await;
    deploy_idle(&cluster, SIDECAR, &["one-namespace"]).await;
    cluster.runs("one-namespace").await;
    // Its role bindings would go with the namespace.
    install_keda(&cluster, &json!({})).await;
    cluster.release().await;
}

/// Cuts off each worker node but the operator's in turn. Meanwhile a message must wake its workload,
/// and a new object of another scaler must get its HPA.
async fn survives_each_other_node(cluster: &Cluster, stage: &str) {
    let workers = [
        "get",
        "nodes",
        "-l!node-role.kubernetes.io/control-plane",
        "-o=jsonpath={.items[*].metadata.name}",
    ];
    let (nodes, operator) = (cluster.kubectl(&workers).await, cluster.nodes_of(OPERATOR).await);
    let others: Vec<_> =
        nodes.split(' ').filter(|node| !operator.iter().any(|it| it == node)).collect();
    assert!(others.len() >= 2, "the cluster needs three worker nodes");
    for (number, node) in others.into_iter().enumerate() {
        let name = format!("{stage}-cut-{number}");
        deploy_idle(cluster, SERVICE, &[&name]).await;
        let [target, object] = cluster.idle(&format!("{name}-cron"), SERVICE, false);
        let never = json!({ "timezone": "UTC", "start": "0 0 29 2 *", "end": "1 0 29 2 *", "desiredReplicas": "1" });
        let cron = set(object, "spec.triggers", json!([{ "type": "cron", "metadata": never }]));

        let rules = async |action| {
            for rule in CUT.map(|rule| rule.replace("{}", action)) {
                cluster.on_node(node, &format!("iptables --wait -t {rule} -j DROP")).await;
            }
        };
        rules("-I").await;
        cluster.wakes(&name).await;
        cluster.deploy(&[target, cron]).await;
        rules("-D").await;
        cluster.kubectl(&["wait", "--for=condition=Ready", "node", node, "--timeout=2m"]).await;
    }
}

#[tokio::test]
#[ignore = "needs E2E_KUBECONFIG and the variables beside it"]
async fn the_chart_outlasts_any_node_but_kedas_through_upgrades_and_a_lost_replica() {
    let cluster = Cluster::take().await;
    install_keda(&cluster, &json!({})).await;
    let values = chart_values(&variable("E2E_IMAGE"));
    cluster.helm("queue-scaler", CHART, &[], &values).await;
    deploy_idle(&cluster, SERVICE, &["first", "killed"]).await;
    cluster.runs("first").await;
    survives_each_other_node(&cluster, "installed").await;

    cluster.helm("queue-scaler", CHART, &[], &set(values, "podAnnotations.upgrade", "1")).await;
    survives_each_other_node(&cluster, "upgraded").await;

    // The oldest of the replicas' processes there, whether or not it is the serving one.
    cluster.on_node(&cluster.nodes_of(REPLICAS).await[0], "pkill -KILL -o -x queue-scaler").await;
    cluster.runs("killed").await;
    install_keda(&cluster, &json!({ "podAnnotations": { "keda": { "upgrade": "1" } } })).await;
    survives_each_other_node(&cluster, "keda-upgraded").await;

    // Here KEDA is a peer that is not on loopback.
    cluster.deploy(&cluster.idle("leaking", SERVICE, true)).await;
    cluster.runs("leaking").await;
    let log = cluster.kubectl(&["logs", "-nkeda", "-l", REPLICAS, "--tail=-1"]).await;
    assert_eq!(log.matches("a credential crosses the network").count(), 1, "{log}");
    cluster.release().await;
}
