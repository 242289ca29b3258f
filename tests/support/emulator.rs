//! Google's own Pub/Sub emulator, which comes with gcloud, behind a relay that can be cut.

use std::{env, fs, net::SocketAddr, path::PathBuf, process::Stdio};

use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    process::{Child, Command},
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Launch, eventually, sim::Google};

pub struct Emulator {
    java: Child,
    address: SocketAddr,
    http: reqwest::Client,
    relay: (SocketAddr, AbortOnDropHandle<()>),
    reachable: watch::Sender<bool>,
}

impl Emulator {
    pub async fn start() -> Self {
        let address = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap();
        let mut command = Command::new("java");
        command
            .args(["-Xmx1g", "-jar"])
            .arg(jar())
            .args(["--host=127.0.0.1", &format!("--port={}", address.port())]);
        let java = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .expect("java is needed on PATH");
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        eventually("the emulator", async || {
            http.get(format!("http://{address}/")).send().await.is_ok()
        })
        .await;

        let (listener, reachable) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), watch::Sender::new(true));
        let relay = (
            listener.local_addr().unwrap(),
            AbortOnDropHandle::new(tokio::spawn(relay(listener, address, reachable.subscribe()))),
        );
        Self { java, address, http, relay, reachable }
    }

    /// Points the scaler's Pub/Sub clients here, by way of the relay.
    pub fn attach(&self, launch: Launch) -> Launch {
        launch
            .env("QUEUE_SCALER_PUBSUB_ENDPOINT", "")
            .env("PUBSUB_EMULATOR_HOST", self.relay.0.to_string())
    }

    /// Cuts or mends the scaler's way here. The methods here go round it.
    pub fn set_reachable(&self, reachable: bool) {
        self.reachable.send_replace(reachable);
    }

    pub fn path(collection: &str, name: &str) -> String {
        format!("projects/{}/{collection}/{name}", Google::PROJECT)
    }

    pub async fn create_topic(&self, topic: &str) {
        self.request(Method::PUT, &Self::path("topics", topic), json!({})).await;
    }

    pub async fn subscribe(&self, name: &str, topic: &str, mut fields: Value) {
        fields["topic"] = Self::path("topics", topic).into();
        self.request(Method::PUT, &Self::path("subscriptions", name), fields).await;
    }

    pub async fn subscribe_to_wake(&self, name: &str, topic: &str) {
        self.subscribe(name, topic, json!({ "labels": { "queue-scaler": "wake" } })).await;
    }

    /// `data` is in base64.
    pub async fn publish(&self, topic: &str, data: &str) {
        self.publish_many(topic, data, 1).await;
    }

    /// Publishes `count` messages of `data`, in requests of the 1,000 that Pub/Sub allows.
    pub async fn publish_many(&self, topic: &str, data: &str, count: usize) {
        let path = Self::path("topics", topic) + ":publish";
        for messages in vec![json!({ "data": data }); count].chunks(1000) {
            self.request(Method::POST, &path, json!({ "messages": messages })).await;
        }
    }

    /// What a worker would be handed now.
    pub async fn pull(&self, subscription: &str) -> Vec<Value> {
        let request = json!({ "maxMessages": 1000, "returnImmediately": true });
        let reply = self
            .request(Method::POST, &(Self::path("subscriptions", subscription) + ":pull"), request)
            .await;
        reply["receivedMessages"].as_array().cloned().unwrap_or_default()
    }

    pub async fn request(&self, method: Method, path: &str, body: Value) -> Value {
        let response = self
            .http
            .request(method, format!("http://{}/v1/{path}", self.address))
            .json(&body)
            .send()
            .await
            .unwrap();
        let (status, body) = (response.status(), response.text().await.unwrap());
        assert!(status.is_success(), "{path}: {body}");
        serde_json::from_str(&body).unwrap()
    }
}

async fn relay(listener: TcpListener, target: SocketAddr, reachable: watch::Receiver<bool>) {
    while let Ok((mut near, _)) = listener.accept().await {
        let mut reachable = reachable.clone();
        tokio::spawn(async move {
            let copy = async {
                let mut far = TcpStream::connect(target).await?;
                far.set_nodelay(true).and(near.set_nodelay(true))?;
                copy_bidirectional(&mut near, &mut far).await
            };
            tokio::select! {
                biased;
                _ = reachable.wait_for(|reachable| !reachable) => {}
                _ = copy => {}
            }
        });
    }
}

fn jar() -> PathBuf {
    let found = env::split_paths(&env::var_os("PATH").unwrap_or_default()).find_map(|folder| {
        let gcloud = folder.join("gcloud").canonicalize().ok()?;
        let files = fs::read_dir(gcloud.parent()?.join("../platform/pubsub-emulator/lib")).ok()?;
        files
            .map(|file| file.unwrap().path())
            .find(|file| file.extension().is_some_and(|extension| extension == "jar"))
    });
    found.expect("gcloud is needed on PATH, with its component pubsub-emulator")
}
