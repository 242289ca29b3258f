//! A simulated Azure Key Vault.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use axum::response::Response;
use parking_lot::Mutex;
use serde_json::json;

use super::{
    Entra, Wire,
    server::{Call, Server, json_reply},
};

pub struct KeyVault {
    pub wire: Wire,
    state: Arc<Mutex<State>>,
    server: Server,
}

#[derive(Default)]
struct State {
    /// Each secret's versions, of which the first is `1`.
    secrets: HashMap<String, Vec<String>>,
    readers: HashSet<String>,
}

impl KeyVault {
    pub const SCOPE: &str = "https://vault.azure.net/.default";

    pub async fn start(entra: &Entra) -> Self {
        let (wire, state): (Wire, Arc<Mutex<State>>) = Default::default();
        let (shared, tokens) = (state.clone(), entra.tokens.clone());
        let server = Server::start(&wire, true, move |call| {
            let token = call.header("authorization").trim_start_matches("Bearer ");
            let principal = tokens.lock().principal(token).unwrap_or_default();
            shared.lock().answer(call, principal.strip_prefix(Self::SCOPE))
        })
        .await;
        Self { wire, state, server }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.server.address)
    }

    /// Adds a version.
    pub fn put(&self, name: &str, value: &str) {
        self.state.lock().secrets.entry(name.into()).or_default().push(value.into());
    }

    pub fn grant(&self, client: &str) {
        self.state.lock().readers.insert(client.into());
    }
}

impl State {
    fn answer(&self, call: &Call, client: Option<&str>) -> Response {
        let error = |status, code: &str, inner: &str| {
            let message = format!("{client:?} may not have {}", call.path);
            json_reply(
                status,
                &json!({ "error": { "code": code, "message": message, "innererror": { "code": inner } } }),
            )
        };
        let named = call.path.strip_prefix("/secrets/").and_then(|rest| rest.split_once('/'));
        match (client, named) {
            (None, _) => error(401, "Unauthorized", ""),
            (Some(client), _) if !self.readers.contains(client) => {
                error(403, "Forbidden", "ForbiddenByRbac")
            }
            (_, Some((name, version))) if call.parameter("api-version") == "7.6" => {
                match self.secrets.get(name).and_then(|versions| pick(versions, version, "")) {
                    Some(value) => json_reply(
                        200,
                        &json!({ "value": value, "attributes": { "enabled": true } }),
                    ),
                    None => error(404, "SecretNotFound", ""),
                }
            }
            _ => error(400, "BadParameter", ""),
        }
    }
}

/// A version by its number, or by the word for the newest.
pub(super) fn pick<'a>(versions: &'a [String], version: &str, newest: &str) -> Option<&'a String> {
    if version == newest {
        versions.last()
    } else {
        versions.get(version.parse::<usize>().ok()?.checked_sub(1)?)
    }
}
