//! A simulated Microsoft Entra token endpoint. It checks an assertion's signature, audience and subject.

use std::sync::Arc;

use axum::response::Response;
use parking_lot::Mutex;
use serde_json::json;

use super::{
    Wire,
    server::{Call, Issued, Server, form, json_reply},
};
use crate::support::pki::CLUSTER_KEY;

/// Tenant, client and subject.
type Federation = (String, String, String);

pub struct Entra {
    pub wire: Wire,
    pub(super) tokens: Arc<Mutex<Issued>>,
    federations: Arc<Mutex<Vec<Federation>>>,
    server: Server,
}

impl Entra {
    pub const AUDIENCE: &str = "api://AzureADTokenExchange";

    pub async fn start() -> Self {
        let (wire, tokens, federations): (Wire, Arc<Mutex<Issued>>, Arc<Mutex<Vec<_>>>) =
            Default::default();
        let state = (tokens.clone(), federations.clone());
        let server = Server::start(&wire, true, move |call| {
            exchange(call, &mut state.0.lock(), &state.1.lock())
        })
        .await;
        Self { wire, tokens, federations, server }
    }

    pub fn url(&self) -> String {
        format!("https://{}/", self.server.address)
    }

    /// Lets the holder of a Kubernetes token for `subject` act as `client`.
    pub fn federate(&self, tenant: &str, client: &str, subject: &str) {
        self.federations.lock().push((tenant.into(), client.into(), subject.into()));
    }

    pub fn set_token_lifetime(&self, seconds: u64) {
        self.tokens.lock().lifetime = Some(seconds);
    }
}

fn exchange(call: &Call, tokens: &mut Issued, federations: &[Federation]) -> Response {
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
    let well_formed = field("grant_type") == "client_credentials"
        && field("client_assertion_type")
            == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
        && field("scope") == "https://servicebus.azure.net//.default";
    let Some(tenant) = call.path[1..].strip_suffix("/oauth2/v2.0/token").filter(|_| well_formed)
    else {
        return refuse(900_144);
    };
    let client = field("client_id");
    let mut trusted =
        federations.iter().filter(|known| known.0 == tenant && known.1 == client).peekable();
    if trusted.peek().is_none() {
        return refuse(700_016);
    }
    match CLUSTER_KEY.subject(field("client_assertion"), Entra::AUDIENCE) {
        None => refuse(700_027),
        Some(subject) if !trusted.any(|known| known.2 == subject) => refuse(700_213),
        Some(_) => {
            let (token, lifetime) = tokens.issue(client);
            json_reply(
                200,
                &json!({ "token_type": "Bearer", "access_token": token, "expires_in": lifetime }),
            )
        }
    }
}
