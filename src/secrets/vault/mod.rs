//! Vault's key-value engine, versions 1 and 2. No `VAULT_*` variable is read.
//!
//! <https://developer.hashicorp.com/vault/api-docs/secret/kv>

mod login;

use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::sleep;
use url::Url;

use self::login::{LoginHistory, Upkeep, VaultToken};
use super::{
    Login, Store, StoreContext, names,
    reply::{self, StoreReply},
};
use crate::{
    base::{Error, ErrorKind, Fingerprint, Metrics, Outcomes, Result, quote, text::trim},
    cloud::HttpRequest,
    keda::{ParameterRef, StoreCaller, VaultSpec},
};

const STORE: &str = "Vault";
/// Vault's own paths, which a trigger may not read. For example, `auth/token/lookup-self` would
/// return the token itself.
const RESERVED: [&str; 3] = ["auth", "sys", "identity"];
/// The types of the key-value engine. The second is its old name, and old servers give none.
const KV_ENGINES: [&str; 3] = ["kv", "generic", ""];
/// The pauses before a request is sent again to a standby that lags, in milliseconds.
const LAG_PAUSES_MS: [u64; 5] = [50, 100, 250, 500, 1000];

pub(super) struct Vault {
    origin: Url,
    namespace: String,
    mount: String,
    role: String,
    path: String,
    key: String,
    /// The secret's `type`, in lower case. If it is empty, the engine's version is inferred from
    /// the reply.
    kind: String,
    logins: Mutex<LoginHistory>,
}

impl Vault {
    pub(super) fn new(spec: &VaultSpec, entry: &ParameterRef) -> Result<Self> {
        let kind = trim(&entry.kind).to_ascii_lowercase();
        if !["", "secret", "secretv2"].contains(&&*kind) {
            return Err(not_kv_error(&format!("the type {}", quote(&entry.kind))));
        }
        Ok(Self {
            origin: names::origin("address", &spec.address, "https://vault.example:8200")?,
            namespace: path("namespace", &spec.namespace)?,
            mount: path("mount", &spec.mount)?,
            role: trim(&spec.role).into(),
            path: names::required("path", path("path", &entry.path)?)?,
            key: names::required("key", entry.key.clone())?,
            kind,
            logins: Mutex::default(),
        })
    }

    fn request(&self, method: Method, path: &str, context: &StoreContext) -> HttpRequest {
        let url = names::with_path(&self.origin, ["v1"].into_iter().chain(path.split('/')));
        let request = context.clouds.http.request(method, url).header("x-vault-request", "true");
        match &*self.namespace {
            "" => request,
            namespace => request.header("x-vault-namespace", namespace),
        }
    }

    fn request_with(
        &self,
        token: &VaultToken,
        method: Method,
        path: &str,
        context: &StoreContext,
    ) -> HttpRequest {
        self.request(method, path, context).header("x-vault-token", token.secret.expose_secret())
    }

    async fn read_with(&self, token: &VaultToken, context: &StoreContext) -> Result<SecretString> {
        let get =
            async |path: &str| send(self.request_with(token, Method::GET, path, context)).await;
        // Ask for the engine's type first, as `vault kv` does, because reading another engine can
        // have side effects, such as creating a database user. If Vault will not tell, go on: the
        // read's own error says why.
        let mount = get(&format!("sys/internal/ui/mounts/{}", self.path)).await?;
        if !KV_ENGINES.contains(&mount.text("/data/type")) {
            return Err(not_kv_error("this path"));
        }
        self.value(&get(&self.path).await?)
    }

    fn value(&self, reply: &StoreReply) -> Result<SecretString> {
        let data = &reply.body["data"];
        match reply.status {
            200 if data.is_object() => {}
            200 => return Err(reply.malformed()),
            403 if reply.text("/errors/0").contains("invalid token") => {
                return Err(
                    reply.refusal("the token is expired, revoked or wrong; give a current one")
                );
            }
            // A leading `v1/` is reported and not stripped, because a mount may really be named
            // `v1`.
            403 | 404 if self.path.starts_with("v1/") => {
                return Err(reply.refusal("path starts with the API's own prefix; leave out /v1/"));
            }
            403 => return Err(reply.refusal(
                "give the token's policy read on this path. For KV 2 the path is MOUNT/data/NAME",
            )),
            404 => return Err(reply.refusal(
                "there is no such secret, or it is deleted. For KV 2 the path is MOUNT/data/NAME",
            )),
            _ => return Err(reply.refusal("check address, namespace and path")),
        }
        if !reply.text("/lease_id").is_empty() || !KV_ENGINES.contains(&reply.text("/mount_type")) {
            return Err(not_kv_error("this path"));
        }
        let is_v2 = self.kind == "secretv2" || (self.kind.is_empty() && data["data"].is_object());
        let fields = if is_v2 { &data["data"] } else { data };
        fields[&self.key].as_str().map(Into::into).ok_or_else(|| {
            ErrorKind::Unresolved
                .error("the secret has no string under this key; add it, or correct key and type")
        })
    }
}

#[async_trait::async_trait]
impl Store for Vault {
    fn name(&self) -> &'static str {
        "vault"
    }

    fn fingerprint(&self) -> Fingerprint {
        let Self { origin, namespace, mount, role, path, key, kind, logins: _ } = self;
        Fingerprint::of([self.name(), origin.as_str(), namespace, mount, role, path, key, kind])
    }

    fn needs(&self, caller: StoreCaller<'_>, who: &str) -> Vec<String> {
        let mut needs =
            vec![format!("--allow-store {}", self.origin.origin().ascii_serialization())];
        if matches!(caller, StoreCaller::Scaler) {
            needs.push("--vault-token-file, which the chart's vault.projectToken sets".into());
        }
        if !matches!(caller, StoreCaller::Token(_)) {
            needs.push(format!(
                "Vault's role {} must admit {who}, with the audience in --vault-audience",
                quote(&self.role)
            ));
        }
        needs
    }

    async fn admit(&self, _: &Login, context: &StoreContext) -> Result<()> {
        context.policy.require_store(&self.origin.origin().ascii_serialization())
    }

    async fn read(&self, login: &Login, context: &StoreContext) -> Result<SecretString> {
        let token = match login {
            Login::Secret(given) => {
                VaultToken { secret: given.clone(), upkeep: Some(Upkeep::Renew) }
            }
            Login::Identity(owner) => self.log_in(owner, context).await?,
        };
        let value = self.read_with(&token, context).await;
        self.finish_with(&token, context).await;
        value
    }
}

pub(super) fn register_upkeep(metrics: &mut Metrics) -> Outcomes {
    let help = "Requests to revoke or renew a Vault token, by action and outcome";
    Outcomes::register(metrics, "vault_token_requests", "action", help)
        .with_initial_series(&[Upkeep::Revoke.label(), Upkeep::Renew.label()])
}

/// Sends a request, and repeats it after a 412. A standby server answers 412 until it has
/// replicated the login that made the token. A new login would not help, since the standby would
/// not know that token either.
///
/// <https://developer.hashicorp.com/vault/docs/enterprise/consistency>
async fn send(mut request: HttpRequest) -> Result<StoreReply> {
    let mut pauses = LAG_PAUSES_MS.into_iter().map(Duration::from_millis);
    loop {
        let again = request.try_clone();
        let reply = StoreReply::of(STORE, request).await?;
        match (reply.status, pauses.next().zip(again)) {
            (412, Some((pause, again))) => {
                sleep(pause).await;
                request = again;
            }
            (412, None) => return Err(reply::unavailable(STORE, "HTTP 412, a standby that lags")),
            _ => return Ok(reply),
        }
    }
}

/// Checks a path, and removes its empty segments. The result may be empty.
fn path(field: &str, given: &str) -> Result<String> {
    let segments: Vec<_> = trim(given).split('/').filter(|part| !part.is_empty()).collect();
    let is_odd = |c: char| c.is_control() || "?#%\\".contains(c);
    if segments.iter().any(|part| part.contains(is_odd) || [".", ".."].contains(part)) {
        return Err(ErrorKind::Invalid
            .error(format!("{field} may not hold '..', '?', '#' or '%'; write it out plainly")));
    }
    match RESERVED.iter().find(|own| segments.first().is_some_and(|first| first.eq_ignore_ascii_case(own))) {
        Some(own) => Err(ErrorKind::Denied.error(format!("{field} may not be under Vault's own {own}/; leave that out, and name a key-value secret"))),
        None => Ok(segments.join("/")),
    }
}

fn not_kv_error(what: &str) -> Error {
    ErrorKind::Denied.error(format!("{what} is not of Vault's key-value engine, which is the only one that the scaler reads; keep the value there"))
}
