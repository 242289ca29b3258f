//! A simulated Microsoft Entra token endpoint. It checks an assertion's signature, audience and subject,
//! or a client's secret.

use std::{collections::BTreeSet, sync::Arc};

use axum::response::Response;
use parking_lot::Mutex;
use serde_json::json;

use super::{
    KeyVault, Wire,
    server::{Call, Issued, Server, form, json_reply},
};
use crate::support::pki::CLUSTER_KEY;

#[derive(Default)]
struct Directory {
    /// Tenant, client, and a federated subject or a secret.
    credentials: Vec<(String, String, String)>,
    scopes: BTreeSet<String>,
}

pub struct Entra {
    pub wire: Wire,
    pub(super) tokens: Arc<Mutex<Issued>>,
    directory: Arc<Mutex<Directory>>,
    server: Server,
}

impl Entra {
    pub const AUDIENCE: &str = "api://AzureADTokenExchange";

    pub async fn start() -> Self {
        let (wire, tokens, directory): (Wire, Arc<Mutex<Issued>>, Arc<Mutex<Directory>>) =
            Default::default();
        let state = (tokens.clone(), directory.clone());
        let server = Server::start(&wire, true, move |call| {
            exchange(call, &mut state.0.lock(), &mut state.1.lock())
        })
        .await;
        Self { wire, tokens, directory, server }
    }

    pub fn url(&self) -> String {
        format!("https://{}/", self.server.address)
    }

    /// Lets the holder of a Kubernetes token for `subject` act as `client`.
    pub fn federate(&self, tenant: &str, client: &str, subject: &str) {
        self.directory.lock().credentials.push((tenant.into(), client.into(), subject.into()));
    }

    pub fn add_secret(&self, tenant: &str, client: &str, secret: &str) {
        self.federate(tenant, client, &format!("secret {secret}"));
    }

    /// Every scope that was asked for.
    pub fn scopes(&self) -> Vec<String> {
        self.directory.lock().scopes.iter().cloned().collect()
    }

    pub fn set_token_lifetime(&self, seconds: u64) {
        self.tokens.lock().lifetime = Some(seconds);
    }
}

fn exchange(call: &Call, tokens: &mut Issued, directory: &mut Directory) -> Response {
    // Real descriptions hold escaped line breaks.
    let refuse = |code: u32| {
        let description = format!("AADSTS{code}: Refused.\r\nTrace ID: 1");
        json_reply(
            400,
            &json!({ "error": "invalid_request", "error_description": description, "error_codes": [code] }),
        )
    };
    let form = form(&call.body);
    let field = |name: &str| form.get(name).map_or("", String::as_str);
    directory.scopes.insert(field("scope").into());
    // Each service knows only the principals of its own tokens.
    let service = match field("scope") {
        "https://servicebus.azure.net//.default" => "",
        KeyVault::SCOPE => KeyVault::SCOPE,
        _ => return refuse(70_011),
    };
    let has_secret = form.contains_key("client_secret");
    let well_formed = field("grant_type") == "client_credentials"
        && (has_secret
            || field("client_assertion_type")
                == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
    let Some(tenant) = call.path[1..].strip_suffix("/oauth2/v2.0/token").filter(|_| well_formed)
    else {
        return refuse(900_144);
    };
    let client = field("client_id");
    let mut trusted = directory
        .credentials
        .iter()
        .filter(|known| known.0 == tenant && known.1 == client)
        .peekable();
    if trusted.peek().is_none() {
        return refuse(700_016);
    }
    let secret = has_secret.then(|| format!("secret {}", field("client_secret")));
    match secret.or_else(|| CLUSTER_KEY.subject(field("client_assertion"), Entra::AUDIENCE)) {
        None => refuse(700_027),
        Some(subject) if !trusted.any(|known| known.2 == subject) => {
            refuse(if has_secret { 7_000_215 } else { 700_213 })
        }
        Some(_) => {
            let (token, lifetime) = tokens.issue(&format!("{service}{client}"));
            json_reply(
                200,
                &json!({ "token_type": "Bearer", "access_token": token, "expires_in": lifetime }),
            )
        }
    }
}
