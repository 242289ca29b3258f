//! Google Secret Manager. It is one GET, and Google's client would follow a redirect and take a
//! reply of any size.
//!
//! <https://cloud.google.com/secret-manager/docs/reference/rest/v1/projects.secrets.versions/access>

use std::sync::{Arc, OnceLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use secrecy::{ExposeSecret, SecretString};

use super::{
    Login, Store, StoreContext, names,
    reply::{self, StoreReply},
};
use crate::{
    base::{ErrorKind, Fingerprint, Result},
    cloud::google::{GoogleCredential, GoogleTokens, ServiceAccountKey},
    keda::{ParameterRef, StoreCaller},
    trigger::Owner,
};

const STORE: &str = "Secret Manager";
const ROLE: &str = "roles/secretmanager.secretAccessor";

pub(super) struct SecretManager {
    /// From `secrets/` on. The caller implies the project.
    path: String,
    tokens: OnceLock<Arc<GoogleTokens>>,
}

impl SecretManager {
    pub(super) fn new(entry: &ParameterRef) -> Result<Self> {
        let id = names::required("id", names::plain_name("id", &entry.id)?)?;
        let version = names::plain_name("version", &entry.version)?;
        let version = if version.is_empty() { "latest" } else { &version };
        Ok(Self { path: format!("secrets/{id}/versions/{version}"), tokens: OnceLock::new() })
    }
}

#[async_trait::async_trait]
impl Store for SecretManager {
    fn name(&self) -> &'static str {
        "secret_manager"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of([self.name(), &self.path])
    }

    fn needs(&self, caller: StoreCaller<'_>, who: &str) -> Vec<String> {
        let grant = format!("{ROLE} on the secret for {who}");
        match caller {
            StoreCaller::Scaler => {
                vec!["--allow-store projects/ID, with the scaler's own project".into(), grant]
            }
            StoreCaller::Workload => vec![grant],
            _ => Vec::new(),
        }
    }

    async fn admit(&self, login: &Login, context: &StoreContext) -> Result<()> {
        let Login::Identity(Owner::Scaler) = login else { return Ok(()) };
        context
            .policy
            .require_store(&project(&GoogleCredential::Identity(Owner::Scaler), context).await?)
    }

    async fn read(&self, login: &Login, context: &StoreContext) -> Result<SecretString> {
        let credential = match login {
            Login::Identity(owner) => GoogleCredential::Identity(owner.clone()),
            Login::Secret(key) => GoogleCredential::Key(
                ServiceAccountKey::parse(key.expose_secret()).map_err(|problem| {
                    ErrorKind::Invalid.error(format!("the store's clientSecret {problem}"))
                })?,
            ),
        };
        let project = project(&credential, context).await?;
        let tokens = self.tokens.get_or_init(|| {
            context.google_tokens.share(credential.fingerprint(), || {
                GoogleTokens::new(credential, context.clouds.google.clone())
            })
        });
        let url = format!(
            "{}/v1/{project}/{}:access",
            context.options.secret_manager_endpoint, self.path
        );
        let reply = StoreReply::of(
            STORE,
            context.clouds.http.get(url).headers(tokens.authorization().await?),
        )
        .await?;
        Err(match (reply.status, reply.text("/error/status")) {
            (200, _) => return payload(&reply),
            (401, _) => {
                tokens.invalidate();
                reply.refusal("it does not take the token; check that the key or the account still exists")
            }
            (403, _) => reply.refusal(&format!("check that the secret exists and the API is enabled, and give {} {ROLE}", tokens.grantee())),
            (404, _) => reply.refusal("there is no such secret or version in the caller's project; create it or correct the id"),
            (_, "FAILED_PRECONDITION") => reply.refusal("the version is disabled or destroyed, which latest does not skip; add a version, or name another"),
            _ => reply.refusal("check the secret's id and version"),
        })
    }
}

/// As `projects/ID`.
async fn project(credential: &GoogleCredential, context: &StoreContext) -> Result<String> {
    let found = context.clouds.google.default_project(credential).await;
    found.map(|(project, _)| format!("projects/{project}")).map_err(|error| {
        error.kind().error(match credential {
            GoogleCredential::Key(_) => "the store's key has no valid project_id; store the whole key file",
            GoogleCredential::Identity(_) => "the secret's project is unknown; set the scaler's CLOUDSDK_CORE_PROJECT to the project's ID",
        })
    })
}

fn payload(reply: &StoreReply) -> Result<SecretString> {
    let data =
        reply.body["payload"]["data"].as_str().and_then(|data| BASE64_STANDARD.decode(data).ok());
    let data = data.ok_or_else(|| reply.garbled())?;
    match reply.text("/payload/dataCrc32c") {
        stated if stated.is_empty() || stated.parse() == Ok(crc32c::crc32c(&data)) => {
            Ok(String::from_utf8_lossy(&data).as_ref().into())
        }
        _ => Err(reply::unavailable(STORE, "the value does not match its checksum")),
    }
}
