//! The cluster that `E2E_KUBECONFIG` names, and a simulated Service Bus that its pods can reach.
//! CONTRIBUTING.md lists the variables. No other kubeconfig is ever used.

use std::env;

use serde_json::{Value, json};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    process::Command,
    sync::{Mutex, MutexGuard},
    task::JoinSet,
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    migrate::stream,
    support::{
        Clouds, Trigger, Via, Workload,
        objects::{authentication, from_secret, secret, set},
    },
};

/// Each test installs KEDA in its own way, so they take turns.
static TURN: Mutex<()> = Mutex::const_new(());
/// Only ends a hang. A lost node stalls KEDA for much longer.
const PATIENCE: &str = "--timeout=4m";

pub(super) struct Cluster {
    clouds: Clouds,
    pub(super) namespace: String,
    /// The simulator's, at its address in the cluster's network.
    connection: String,
    _forwarding: AbortOnDropHandle<()>,
    _turn: MutexGuard<'static, ()>,
}

pub(super) fn variable(name: &str) -> String {
    let value = env::var(name).ok().filter(|value| !value.is_empty());
    value.unwrap_or_else(|| panic!("set {name}, as CONTRIBUTING.md says"))
}

impl Cluster {
    /// Makes a namespace with the TriggerAuthentication's Secret.
    pub(super) async fn take() -> Self {
        let (turn, clouds) = (TURN.lock().await, Clouds::start().await);
        let listener = TcpListener::bind((variable("E2E_HOST"), 0)).await.unwrap();
        let (inner, outer) = (clouds.bus.address(), listener.local_addr().unwrap().to_string());
        let cluster = Self {
            connection: clouds.bus.connection().replace(&inner, &outer),
            clouds,
            namespace: format!("e2e-{:x}", fastrand::u32(..)),
            _forwarding: AbortOnDropHandle::new(tokio::spawn(forward(listener, inner))),
            _turn: turn,
        };
        cluster.kubectl(&["create", "namespace", &cluster.namespace]).await;
        cluster
            .apply(&[secret(&cluster.path("bus"), &[("connection", &cluster.connection)])])
            .await;
        cluster
    }

    /// While KEDA still runs, since its objects have finalizers.
    pub(super) async fn release(self) {
        self.kubectl(&["delete", "scaledobjects", "--all", "-n", &self.namespace, PATIENCE]).await;
        self.kubectl(&["delete", "namespace", &self.namespace, "--wait=false"]).await;
    }

    pub(super) async fn kubectl(&self, args: &[&str]) -> String {
        self.run(Command::new("kubectl").args(args)).await
    }

    /// Installs or upgrades a release in the namespace `keda`, and waits until only its new pods are left.
    pub(super) async fn helm(&self, release: &str, chart: &str, files: &[String], values: &Value) {
        let own = self.clouds.file("values.json", values.to_string());
        let files: Vec<_> = files.iter().chain([&own]).map(|it| format!("--values={it}")).collect();
        let mut args = vec!["upgrade", "--install", release, chart];
        args.extend(["--reset-values", "--create-namespace"]);
        args.extend(files.iter().map(String::as_str));
        self.helm_with(&args).await;
    }

    /// The same for any of helm's commands that change a release.
    pub(super) async fn helm_with(&self, args: &[&str]) {
        self.run(Command::new("helm").args(args).args(["--namespace=keda", "--wait", PATIENCE]))
            .await;
        self.settle().await;
    }

    /// Waits for the pods in `keda` that are stopping.
    pub(super) async fn settle(&self) {
        let query = "-o=jsonpath={.items[?(@.metadata.deletionTimestamp)].metadata.name}";
        for pod in self.kubectl(&["get", "pods", "-nkeda", query]).await.split_whitespace() {
            self.kubectl(&["wait", "-nkeda", "--for=delete", "pod", pod, PATIENCE]).await;
        }
    }

    /// The nodes of the pods in `keda` with this label.
    pub(super) async fn nodes_of(&self, label: &str) -> Vec<String> {
        let query = "-o=jsonpath={.items[*].spec.nodeName}";
        let nodes = self.kubectl(&["get", "pods", "-nkeda", "-l", label, query]).await;
        nodes.split_whitespace().map(str::to_owned).collect()
    }

    pub(super) async fn on_node(&self, node: &str, command: &str) {
        let prefix = variable("E2E_ON_NODE");
        let mut words = prefix.split_whitespace().chain([node]).chain(command.split(' '));
        self.run(Command::new(words.next().unwrap()).args(words)).await;
    }

    /// A workload at zero on a queue of its own. KEDA polls it only once, so only a push can wake it.
    pub(super) fn idle(&self, name: &str, address: &str, from_env: bool) -> [Value; 2] {
        self.clouds.bus.set(name, 0);
        let trigger =
            Trigger::new("azure-servicebus").of(&self.namespace, name).with("queueName", name);
        let workload = match from_env {
            true => Workload::new(
                &trigger.with("connectionFromEnv", &self.connection),
                Via::PushesAt(address),
            ),
            false => Workload::new(&trigger, Via::PushesAt(address))
                .with("triggers.0.authenticationRef.name", "bus"),
        };
        let [target, object] = workload.with("pollingInterval", 3600).scaled_object();
        [set(target, "spec.template.spec.containers.0.image", variable("E2E_WORKER_IMAGE")), object]
    }

    /// Applies the objects, and waits until KEDA has made each ScaledObject's HPA.
    pub(super) async fn deploy(&self, objects: &[Value]) {
        let bus = authentication(&self.path("bus"), &from_secret("bus", &["connection"]));
        self.apply(&[&[bus], objects].concat()).await;
        self.wait(&["scaledobjects", "--all"], "{.status.hpaName}").await;
    }

    /// Sends a message, and waits until KEDA asks for a replica. Prints how long that took.
    pub(super) async fn wakes(&self, name: &str) {
        let query =
            ["get", "deployment", name, "-n", &self.namespace, "-o=jsonpath={.spec.replicas}"];
        assert_eq!(self.kubectl(&query).await, "0", "{name}");
        let sent = Instant::now();
        self.clouds.bus.set(name, 1);
        self.wait(&["deployment", name], "{.spec.replicas}=1").await;
        println!("{name}: a replica after {:.1?}", sent.elapsed());
    }

    /// The same, and then until its pod runs.
    pub(super) async fn runs(&self, name: &str) {
        self.wakes(name).await;
        self.wait(&["deployment", name], "{.status.readyReplicas}=1").await;
    }

    /// Gives a workload's queue this many messages, and waits until it has these replicas. Returns its
    /// Deployment's `generation`, which counts every change of its replicas.
    pub(super) async fn scales(&self, name: &str, messages: u64, replicas: u64) -> u64 {
        self.clouds.bus.set(name, messages);
        self.wait(&["deployment", name], &format!("{{.spec.replicas}}={replicas}")).await;
        let query = "-o=jsonpath={.metadata.generation}";
        let get = ["get", "deployment", name, "-n", &self.namespace, query];
        self.kubectl(&get).await.parse().unwrap()
    }

    async fn wait(&self, objects: &[&str], condition: &str) {
        let condition = format!("--for=jsonpath={condition}");
        self.kubectl(&[&["wait", "-n", &self.namespace, &condition, PATIENCE], objects].concat())
            .await;
    }

    async fn apply(&self, objects: &[Value]) {
        let file = self.clouds.file("objects.yaml", format!("---\n{}", stream(objects)));
        self.kubectl(&["apply", "--server-side", "-f", &file]).await;
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.namespace)
    }

    async fn run(&self, command: &mut Command) -> String {
        let output = command.env("KUBECONFIG", variable("E2E_KUBECONFIG")).output().await;
        let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert!(output.status.success(), "{command:?}\n{stdout}{stderr}");
        stdout
    }
}

/// Values for the scaler's chart: this image, and the simulator's host. All else is the default.
pub(super) fn chart_values(image: &str) -> Value {
    let (repository, tag) = image.rsplit_once(':').expect("the image needs a tag");
    json!({ "image": { "repository": repository, "tag": tag }, "trust": { "allowHosts": [variable("E2E_HOST")] } })
}

async fn forward(listener: TcpListener, simulator: String) {
    let mut connections = JoinSet::new();
    while let Ok((mut pod, _)) = listener.accept().await {
        let simulator = TcpStream::connect(simulator.clone());
        connections.spawn(async move { copy_bidirectional(&mut pod, &mut simulator.await?).await });
    }
}
