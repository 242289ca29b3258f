//! `--kubernetes` against a real API server. The scaler has only the rights that the docs list.

mod changes;
mod events;
mod jobs;
mod matching;
mod missing;
mod outages;
mod rights;
mod sidecar;
mod status;
mod stores;
mod values;
mod workload_identity;

use serde_json::{Value, json};

use crate::support::{Clouds, ControlPlane, Launch, Scaler, eventually, objects};

const REFERENCES: &str = include_str!("../../../docs/references.md");
const AUTHENTICATION: &str = include_str!("../../../docs/authentication.md");

/// The one YAML block of a page that holds `words`.
fn example<'a>(page: &'a str, words: &str) -> &'a str {
    let blocks = objects::yaml_blocks(page);
    let [block] = blocks.filter(|block| block.contains(words)).collect::<Vec<_>>()[..] else {
        panic!("not exactly one example holds {words:?}");
    };
    block
}

/// Simulated clouds where `orders` has 4 messages, and a cluster with `keda`, `shop` and `other`.
struct World {
    clouds: Clouds,
    plane: ControlPlane,
}

impl World {
    /// With no CRDs, and no rights for the scaler's ServiceAccount.
    async fn bare() -> Self {
        let world = Self { clouds: Clouds::start().await, plane: ControlPlane::start().await };
        world.clouds.bus.set("orders", 4);
        world.clouds.google.set("orders", 4);
        let namespace =
            |name| json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } });
        let account = objects::account("keda/queue-scaler", &[]);
        world.apply(&[namespace("keda"), namespace("shop"), namespace("other"), account]).await;
        world
    }

    async fn start() -> Self {
        let world = Self::bare().await;
        world.grant_cluster_role().await;
        world.plane.install_keda().await;
        world
    }

    async fn grant_cluster_role(&self) {
        self.plane.apply(example(REFERENCES, "name: queue-scaler-references")).await;
    }

    async fn apply(&self, objects: &[Value]) {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
        self.plane.apply(&list.to_string()).await;
    }

    async fn launch(&self) -> Launch {
        let kubeconfig = self.plane.kubeconfig("keda", "queue-scaler").await;
        self.clouds.launch().quick().args(&["--kubernetes"]).env("KUBECONFIG", kubeconfig)
    }

    async fn serve(&self, flags: &[&str]) -> Scaler {
        serve(self.launch().await.args(flags)).await
    }

    /// The scaler's requests for anything but KEDA's objects and Events, without repeats and in order of text.
    fn reads(&self) -> Vec<String> {
        let mut reads = self.plane.requests();
        reads.retain(|request| !request.contains("/apis/keda.sh/") && !request.contains("/events"));
        reads.sort();
        reads.dedup();
        reads
    }

    /// Returns once the scaler's watches are open, so that later requests are for other reasons.
    async fn watches(&self, count: usize) {
        let open =
            || self.plane.requests().iter().filter(|request| request.starts_with("watch ")).count();
        eventually("the watches", async || open() >= count).await;
    }
}

async fn serve(launch: Launch) -> Scaler {
    let scaler = launch.serve().await;
    scaler.ready().await;
    scaler
}
