//! A real Vault from `PATH`, in development mode on loopback. `secret/` is KV 2, and `old/` is KV 1.

use std::process::Stdio;

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{ControlPlane, eventually, free_port, objects::vault_at, pki};

const ROOT_TOKEN: &str = "root-token";

pub struct Vault {
    pub url: String,
    http: reqwest::Client,
    server: Child,
    home: TempDir,
}

impl Vault {
    pub async fn start() -> Self {
        // It also takes the next port.
        let ([port, _], home) = ([free_port(), free_port()], tempfile::tempdir().unwrap());
        let mut command = Command::new("vault");
        command
            .args(["server", "-dev", "-dev-no-store-token"])
            .args([
                format!("-dev-listen-address=127.0.0.1:{port}"),
                format!("-dev-root-token-id={ROOT_TOKEN}"),
            ])
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", home.path());
        let server = command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn();
        let vault = Self {
            url: format!("http://127.0.0.1:{port}"),
            http: reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
            server: server.expect("vault is needed on PATH"),
            home,
        };
        eventually("Vault", async || vault.send(Method::GET, "secret/config", None).await.is_ok())
            .await;
        vault.write("sys/mounts/old", json!({ "type": "kv" })).await;
        let policy = r#"path "secret/data/*" { capabilities = ["read"] }
path "old/*" { capabilities = ["read"] }
path "older/*" { capabilities = ["read"] }
path "cubbyhole/*" { capabilities = ["read"] }
path "transit/*" { capabilities = ["read"] }"#;
        vault.write("sys/policy/reader", json!({ "policy": policy })).await;
        vault
    }

    pub async fn write(&self, path: &str, body: Value) -> Value {
        self.send(Method::POST, path, Some(body)).await.unwrap()
    }

    /// Sets the key `value` of `secret/data/NAME`.
    pub async fn put(&self, name: &str, value: &str) {
        self.write(&format!("secret/data/{name}"), json!({ "data": { "value": value } })).await;
    }

    /// One that may read both engines.
    pub async fn token(&self) -> String {
        let created =
            self.write("auth/token/create", json!({ "policies": ["reader"], "ttl": "1h" })).await;
        created["auth"]["client_token"].as_str().unwrap().into()
    }

    /// How many tokens are valid.
    pub async fn tokens(&self) -> usize {
        let listed = self.send(Method::GET, "auth/token/accessors?list=true", None).await.unwrap();
        listed["data"]["keys"].as_array().unwrap().len()
    }

    /// Mounts Kubernetes auth. Without a reviewer's token, Vault shows the API server the caller's own.
    pub async fn trust(&self, mount: &str, plane: &ControlPlane, has_reviewer: bool) {
        let mut config = json!({
            "kubernetes_host": plane.api.url, "kubernetes_ca_cert": pki::CLOUD_CA.certificate(), "disable_local_ca_jwt": true,
        });
        if has_reviewer {
            let bind = [
                "create",
                "clusterrolebinding",
                "vault",
                "--clusterrole=system:auth-delegator",
                "--serviceaccount=default:vault",
            ];
            plane.kubectl(&["create", "serviceaccount", "vault"], "").await;
            plane.kubectl(&bind, "").await;
            config["token_reviewer_jwt"] =
                plane.kubectl(&["create", "token", "vault"], "").await.trim().into();
        }
        self.write(&format!("sys/auth/{mount}"), json!({ "type": "kubernetes" })).await;
        self.write(&format!("auth/{mount}/config"), config).await;
    }

    /// `role` is `MOUNT/role/NAME`, and `account` is `NAMESPACE/NAME`. An empty audience is any.
    pub async fn admit(&self, role: &str, account: &str, audience: &str) {
        let (namespace, name) = account.split_once('/').unwrap();
        let bound = json!({
            "bound_service_account_names": [name], "bound_service_account_namespaces": [namespace],
            "audience": audience, "token_policies": ["reader"],
        });
        self.write(&format!("auth/{role}"), bound).await;
    }

    pub fn store(&self, login: Value) -> Value {
        vault_at(&self.url, login)
    }

    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value, String> {
        let request = self.http.request(method, format!("{}/v1/{path}", self.url));
        let request = request
            .header("x-vault-token", ROOT_TOKEN)
            .body(body.map(|it| it.to_string()).unwrap_or_default());
        let reply = request.send().await.map_err(|error| error.to_string())?;
        match reply.status().is_success() {
            true => Ok(reply.json().await.unwrap_or_default()),
            false => Err(reply.text().await.unwrap_or_default()),
        }
    }
}
