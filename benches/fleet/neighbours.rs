//! Memory beside what is not the scaler's own: others' objects, and large ConfigMaps.
//!
//! The scaler has the threads and arenas that it would have on 16 cores.

use futures::future::join_all;
use serde_json::{Value, json};

use crate::{
    measure::{Figure, memory, on_large_node, peak_memory, run_measured},
    support::{
        Clouds, ControlPlane, Launch, Trigger, eventually,
        objects::{account, config_map, deployment, object, pod, scaled, set, variable},
    },
};

const JOBS: usize = 5000;
const JOB_SIZE: usize = 21_000;
const RELISTS: usize = 10;
const WORKLOADS: usize = 300;
const CONFIG_MAP_SIZE: usize = 800_000;

/// 5,000 ScaledJobs of another type beside one trigger of the scaler's, through ten outages.
pub(crate) async fn others_jobs() -> Vec<Figure> {
    let (clouds, plane) = (Clouds::start().await, ControlPlane::with_keda().await);
    let (kubeconfig, network) = plane.behind_network(&admit(&plane).await).await;
    let own = trigger("worker").with("queueName", "orders");
    clouds.bus.set("orders", 4);
    let worker = deployment("default/worker", &pod(&[variable("BUS", &clouds.bus.connection())]));
    plane.api.create_all([worker, scaled(&own, "")]).await;
    plane.api.create_all((0..JOBS).map(kafka_job)).await;

    let launch = launch(&clouds, kubeconfig);
    let scaler = launch.serve().await;
    scaler.ready().await;
    let mut levels = Vec::new();
    for _ in 0..RELISTS {
        network.cut();
        eventually("the outage", async || scaler.gauge("failing_watches").await == 4.0).await;
        network.mend();
        eventually("the new lists", async || scaler.gauge("failing_watches").await == 0.0).await;
        assert_eq!(scaler.value(&own).await.unwrap(), 4.0);
        levels.push(memory(&scaler));
    }
    let pages = plane
        .requests()
        .iter()
        .filter(|it| it.starts_with("list") && it.contains("scaledjobs"))
        .count();
    assert!(pages > RELISTS * JOBS / 500);

    let check = run_measured(&launch.args(&["-A"]), "check").await;
    assert!(check.output.status.success());
    vec![
        Figure::new("peak memory (MiB)", peak_memory(&scaler)).at_most(64.0),
        Figure::new("growth from the first relist (MiB)", levels[RELISTS - 1] - levels[0])
            .at_most(4.0),
        Figure::new("check -A, peak memory (MiB)", check.peak_memory).at_most(100.0),
        Figure::new("check -A (s)", check.seconds),
    ]
}

/// 300 triggers at once, each with its queue's name in a large ConfigMap of its own.
pub(crate) async fn config_maps() -> Vec<Figure> {
    let (clouds, plane) = (Clouds::start().await, ControlPlane::with_keda().await);
    let kubeconfig = admit(&plane).await;
    let filler = "x".repeat(CONFIG_MAP_SIZE);
    clouds.bus.set("orders", 4);
    let triggers: Vec<_> = (0..WORKLOADS)
        .map(|nth| trigger(&format!("worker-{nth}")).with("queueName", "%QUEUE%"))
        .collect();
    let objects = triggers.iter().flat_map(|trigger| {
        let (name, path) = (&*trigger.name, format!("default/{}", trigger.name));
        let template = pod(&[variable("BUS", &clouds.bus.connection())]);
        let imports = json!([{ "configMapRef": { "name": name } }]);
        [
            config_map(&path, &[("QUEUE", "orders"), ("SETTINGS", &filler)]),
            deployment(&path, &set(template, "spec.containers.0.envFrom", imports)),
            set(scaled(trigger, ""), "spec.scaleTargetRef.name", name),
        ]
    });
    plane.api.create_all(objects).await;

    let scaler = launch(&clouds, kubeconfig).serve().await;
    scaler.ready().await;
    let idle = memory(&scaler);
    join_all(triggers.iter().map(|trigger| scaler.reaches(trigger, 4.0))).await;
    // Until every copy has expired, and has been fetched again.
    let fetches = || plane.requests().iter().filter(|it| it.contains("/configmaps/")).count();
    let before = fetches();
    while fetches() < before + WORKLOADS {
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        join_all(triggers.iter().map(|trigger| scaler.reaches(trigger, 4.0))).await;
    }
    vec![
        Figure::new("memory before the first call (MiB)", idle),
        Figure::new("peak memory (MiB)", peak_memory(&scaler)).at_most(64.0),
    ]
}

/// A kubeconfig file with every right, whose requests are in the audit log.
pub(crate) async fn admit(plane: &ControlPlane) -> String {
    plane.api.create_all([account("default/scaler", &[])]).await;
    let bind = "create clusterrolebinding scaler --clusterrole=cluster-admin --serviceaccount=default:scaler";
    plane.kubectl(&bind.split(' ').collect::<Vec<_>>(), "").await;
    plane.kubeconfig("default", "scaler").await
}

fn launch(clouds: &Clouds, kubeconfig: String) -> Launch {
    on_large_node(clouds.launch()).env("KUBECONFIG", kubeconfig).args(&["--kubernetes"])
}

fn trigger(name: &str) -> Trigger {
    Trigger::new("azure-servicebus").of("default", name).with("connection", "%BUS%")
}

/// As `kubectl apply` leaves it: half of its size is the annotation that repeats the rest.
fn kafka_job(nth: usize) -> Value {
    let env: Vec<_> =
        (0..100).map(|nth| variable(&format!("SETTING_{nth:03}"), &"v".repeat(60))).collect();
    let trigger = json!({ "type": "kafka", "metadata": { "topic": format!("topic-{nth}") } });
    let spec = json!({ "jobTargetRef": { "template": pod(&env) }, "triggers": [trigger] });
    let path = format!("default/job-{nth}");
    let job = object("keda.sh/v1alpha1", "ScaledJob", &path, json!({ "spec": spec }));
    let applied = json!({ "kubectl.kubernetes.io/last-applied-configuration": job.to_string() });
    let job = set(job, "metadata.annotations", applied);
    assert!(job.to_string().len().abs_diff(JOB_SIZE) < 1000);
    job
}
