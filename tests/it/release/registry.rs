//! A registry on loopback, and the programs that publish to it and verify from it.

use std::{fs, process::Stdio};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
};

use super::{VERSION, dist, run};
use crate::{
    chart::text,
    support::{eventually, free_port, sim::DeadEnd},
};

pub(super) struct Registry {
    /// The programs' proxy, for every address but loopback.
    pub(super) outside: DeadEnd,
    address: String,
    /// Holds the key pairs `release` and `stranger`, and none of the user's logins.
    home: TempDir,
    _server: Child,
}

impl Registry {
    pub(super) async fn start() -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let server = Command::new("crane")
            .args(["registry", "serve", "--address", &address])
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .expect("crane is needed on PATH");
        eventually("the registry", async || TcpStream::connect(&address).await.is_ok()).await;
        let (outside, home) = (DeadEnd::start().await, tempfile::tempdir().unwrap());
        let registry = Self { outside, address, home, _server: server };
        for pair in ["release", "stranger"] {
            let args = ["generate-key-pair", "--output-key-prefix", &registry.at_home(pair)];
            registry.run("cosign", &args).await.unwrap();
        }
        registry
    }

    pub(super) fn path(&self, repository: &str) -> String {
        format!("{}/team/{repository}", self.address)
    }

    fn at_home(&self, name: &str) -> String {
        self.home.path().join(name).display().to_string()
    }

    /// Runs a program in `DIST`.
    pub(super) async fn run(&self, program: &str, args: &[&str]) -> Result<String, String> {
        let proxy = format!("http://{}", self.outside.address());
        let mut command = Command::new(program);
        command.args(args).current_dir(dist()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.home.path());
        command.env("HTTP_PROXY", &proxy).env("HTTPS_PROXY", &proxy).env("DIST", dist());
        command.env("SIGNING_KEY", self.at_home("release.key")).env("COSIGN_PASSWORD", "");
        run(&mut command).await
    }

    pub(super) async fn publish(&self) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/release");
        let published = self.run(script, &["publish", &self.path("")]).await;
        published.unwrap_or_else(|error| panic!("{error}"));
    }

    /// The tag of the index's one image, which is for this architecture.
    pub(super) async fn own_image(&self) -> String {
        let index = self.path(&format!("queue-scaler:{VERSION}"));
        let manifest = self.run("crane", &["manifest", &index]).await.unwrap();
        let manifest: Value = serde_json::from_str(&manifest).unwrap();
        format!("{index}-{}", text(&manifest["manifests"][0]["platform"]["architecture"]))
    }

    /// Runs one of cosign's commands that verify, with the public key of a pair.
    pub(super) async fn verify(&self, pair: &str, args: &[&str]) -> Result<String, String> {
        let key = self.at_home(&format!("{pair}.pub"));
        self.run("cosign", &[args, &["--key", &key, "--insecure-ignore-tlog"]].concat()).await
    }

    /// The SBOM in an image's verified attestation.
    pub(super) async fn sbom(&self, image: &str) -> Value {
        let args = ["verify-attestation", "--type=cyclonedx", image];
        let envelope = self.verify("release", &args).await.unwrap();
        let envelope: Value = serde_json::from_str(&envelope).unwrap();
        let statement = BASE64_STANDARD.decode(text(&envelope["payload"])).unwrap();
        serde_json::from_slice::<Value>(&statement).unwrap()["predicate"].take()
    }

    pub(super) async fn file(&self, image: &str, path: &str) -> Vec<u8> {
        let (archive, home) = (self.at_home("image.tar"), self.at_home(""));
        self.run("crane", &["export", image, &archive]).await.unwrap();
        self.run("tar", &["-xf", &archive, "-C", &home, path]).await.unwrap();
        fs::read(self.at_home(path)).unwrap()
    }
}
