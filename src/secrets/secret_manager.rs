//! Google Secret Manager. A read is one GET, made without Google's client, which would follow a
//! redirect and accept a reply of any size.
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
    base::{ErrorKind, Fingerprint, Result, text::trim},
    cloud::google::{GoogleCredential, GoogleTokens, ServiceAccountKey, check_project},
    keda::{ParameterRef, StoreCaller},
    trigger::Owner,
};

const STORE: &str = "Secret Manager";
const ROLE: &str = "roles/secretmanager.secretAccessor";

pub(super) struct SecretManager {
    /// The project as `projects/ID`, if the secret's `id` is a whole path. Otherwise the
    /// credential's default project is used.
    project: Option<String>,
    /// The rest of the path: `secrets/NAME/versions/VERSION`.
    path: String,
    tokens: OnceLock<Arc<GoogleTokens>>,
}

impl SecretManager {
    pub(super) fn new(entry: &ParameterRef) -> Result<Self> {
        let invalid = |problem| Err(ErrorKind::Invalid.error(problem));
        let segments: Vec<_> = trim(&entry.id).trim_matches('/').split('/').collect();
        let (project, id, own_version) = match segments[..] {
            [id] => (None, id, ""),
            ["projects", project, "secrets", id] => (Some(project), id, ""),
            ["projects", project, "secrets", id, "versions", version] => {
                (Some(project), id, version)
            }
            ["projects", _, "locations", ..] => {
                return invalid(
                    "id is that of a regional secret, which the scaler cannot read; use a global one",
                );
            }
            _ => {
                return invalid(
                    "id is neither a secret's name nor its path; write it like NAME or projects/PROJECT/secrets/NAME",
                );
            }
        };
        let id = names::required("id", names::plain_name("id", id)?)?;
        let version = match (own_version, trim(&entry.version)) {
            ("", "") => "latest",
            ("", version) | (version, "") => version,
            (own, version) if own == version => version,
            _ => return invalid("id ends in one version, and version gives another; keep one"),
        };
        Ok(Self {
            project: project.map(named_project).transpose()?,
            path: format!("secrets/{id}/versions/{}", names::plain_name("version", version)?),
            tokens: OnceLock::new(),
        })
    }

    /// The secret's project, as `projects/ID`.
    async fn project(
        &self,
        credential: &GoogleCredential,
        context: &StoreContext,
    ) -> Result<String> {
        match &self.project {
            Some(project) => Ok(project.clone()),
            None => implied_project(credential, context).await,
        }
    }
}

#[async_trait::async_trait]
impl Store for SecretManager {
    fn name(&self) -> &'static str {
        "secret_manager"
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of([self.name(), self.project.as_deref().unwrap_or_default(), &self.path])
    }

    fn needs(&self, caller: StoreCaller<'_>, who: &str) -> Vec<String> {
        let grant = format!("{ROLE} on the secret for {who}");
        match caller {
            StoreCaller::Scaler => {
                let project =
                    self.project.as_deref().unwrap_or("projects/ID, with the scaler's own project");
                vec![format!("--allow-store {project}"), grant]
            }
            StoreCaller::Workload => vec![grant],
            _ => Vec::new(),
        }
    }

    async fn admit(&self, login: &Login, context: &StoreContext) -> Result<()> {
        let Login::Identity(Owner::Scaler) = login else { return Ok(()) };
        let project = self.project(&GoogleCredential::Identity(Owner::Scaler), context).await?;
        context.policy.require_store(&project)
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
        let project = self.project(&credential, context).await?;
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
            (404, _) if self.project.is_some() => reply.refusal("there is no such secret or version; create it or correct the id"),
            (404, _) => reply.refusal("there is no such secret or version in the caller's project; create it, or give its whole path as the id"),
            (_, "FAILED_PRECONDITION") => reply.refusal("the version is disabled or destroyed, which latest does not skip; add a version, or name another"),
            _ => reply.refusal("check the secret's id and version"),
        })
    }
}

/// The console shows a secret's path with the project's number, which is as good as its ID here.
fn named_project(given: &str) -> Result<String> {
    if !given.is_empty() && given.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(format!("projects/{given}"));
    }
    let project = check_project(given)
        .map_err(|problem| ErrorKind::Invalid.error(format!("the project in id {problem}")))?;
    Ok(format!("projects/{project}"))
}

async fn implied_project(credential: &GoogleCredential, context: &StoreContext) -> Result<String> {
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
    let data = data.ok_or_else(|| reply.malformed())?;
    match reply.text("/payload/dataCrc32c") {
        stated if stated.is_empty() || stated.parse() == Ok(crc32c::crc32c(&data)) => {
            Ok(String::from_utf8_lossy(&data).as_ref().into())
        }
        _ => Err(reply::unavailable(STORE, "the value does not match its checksum")),
    }
}
