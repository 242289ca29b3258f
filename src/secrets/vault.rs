//! Vault's key-value engine, versions 1 and 2. No `VAULT_*` variable is read.
//!
//! <https://developer.hashicorp.com/vault/api-docs/secret/kv>

use std::time::Duration;

use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use url::Url;

use super::{Login, Store, StoreContext, names, reply::StoreReply};
use crate::{
    base::{Error, ErrorKind, Fingerprint, Result, quote, text::trim},
    keda::{ParameterRef, StoreCaller, VaultSpec},
    trigger::Owner,
};

const STORE: &str = "Vault";
/// Vault's own paths. `auth/token/lookup-self`, for one, gives the token itself.
const RESERVED: [&str; 3] = ["auth", "sys", "identity"];
/// The types of the key-value engine. The second is its old name, and old servers give none.
const KV_ENGINES: [&str; 3] = ["kv", "generic", ""];
/// For renewing or revoking a token, which may fail.
const TOKEN_CARE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Vault {
    origin: Url,
    namespace: String,
    mount: String,
    role: String,
    path: String,
    key: String,
    /// In lower case. If it is empty, the reply tells the engine's version.
    kind: String,
}

impl Vault {
    pub(super) fn new(spec: &VaultSpec, entry: &ParameterRef) -> Result<Self> {
        let kind = trim(&entry.kind).to_ascii_lowercase();
        if !["", "secret", "secretv2"].contains(&&*kind) {
            return Err(only_kv(&format!("the type {}", quote(&entry.kind))));
        }
        Ok(Self {
            origin: names::origin("address", &spec.address, "https://vault.example:8200")?,
            namespace: path("namespace", &spec.namespace)?,
            mount: path("mount", &spec.mount)?,
            role: trim(&spec.role).into(),
            path: names::required("path", path("path", &entry.path)?)?,
            key: names::required("key", entry.key.clone())?,
            kind,
        })
    }

    fn request(
        &self,
        method: Method,
        path: &str,
        context: &StoreContext,
    ) -> reqwest::RequestBuilder {
        let url = names::with_path(&self.origin, ["v1"].into_iter().chain(path.split('/')));
        let request = context.clouds.http.request(method, url).header("x-vault-request", "true");
        match &*self.namespace {
            "" => request,
            namespace => request.header("x-vault-namespace", namespace),
        }
    }

    /// <https://developer.hashicorp.com/vault/api-docs/auth/kubernetes#login>
    async fn log_in(&self, owner: &Owner, context: &StoreContext) -> Result<SecretString> {
        let audience = &context.options.vault_audience;
        let jwt = match owner {
            Owner::Workload(account) => (account.mint)(audience.clone()).await?,
            Owner::Scaler => own_token(context).await?,
        };
        let request = self.request(Method::PUT, &format!("auth/{}/login", self.mount), context);
        let body = json!({ "role": self.role, "jwt": jwt.expose_secret() });
        let reply = StoreReply::of(STORE, request.json(&body)).await?;
        let (role, who, said) = (quote(&self.role), owner.principal(), reply.text("/errors/0"));
        // Vault has no error codes.
        let advice = match (reply.status, reply.text("/auth/client_token")) {
            (200, "") => return Err(reply.garbled()),
            (200, token) => return Ok(token.into()),
            _ if said.contains("invalid role name") => {
                format!("there is no role {role}; create it or correct the name")
            }
            _ if said.contains("not authorized") => format!(
                "the role {role} does not admit {who}; add it to the role's bound_service_account_names and bound_service_account_namespaces"
            ),
            _ if said.contains("audience") => format!(
                "the role {role} wants another audience than {}; change the role, or the scaler's --vault-audience",
                quote(audience)
            ),
            _ => format!(
                "the login of {who} is refused; check mount, and give Vault's Kubernetes auth a token_reviewer_jwt of its own, since the API server does not take a token for the audience {}",
                quote(audience)
            ),
        };
        Err(reply.refusal(&advice))
    }

    fn value(&self, reply: &StoreReply) -> Result<SecretString> {
        let data = &reply.body["data"];
        match reply.status {
            200 if data.is_object() => {}
            200 => return Err(reply.garbled()),
            403 if reply.text("/errors/0").contains("invalid token") => {
                return Err(
                    reply.refusal("the token is expired, revoked or wrong; give a current one")
                );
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
            return Err(only_kv("this path"));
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
        let Self { origin, namespace, mount, role, path, key, kind } = self;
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

    /// Each login leaves a lease, of 32 days by default, so its token is revoked at once.
    async fn read(&self, login: &Login, context: &StoreContext) -> Result<SecretString> {
        let (token, afterwards) = match login {
            Login::Secret(token) => (token.clone(), "auth/token/renew-self"),
            Login::Identity(owner) => {
                (self.log_in(owner, context).await?, "auth/token/revoke-self")
            }
        };
        let request = |method, path: &str| {
            self.request(method, path, context).header("x-vault-token", token.expose_secret())
        };
        let read = async {
            // A read of another engine can make a database user, say. So the engine is asked for
            // first, as by `vault kv`. If Vault will not tell, the read itself says why.
            let mount = request(Method::GET, &format!("sys/internal/ui/mounts/{}", self.path));
            if !KV_ENGINES.contains(&StoreReply::of(STORE, mount).await?.text("/data/type")) {
                return Err(only_kv("this path"));
            }
            self.value(&StoreReply::of(STORE, request(Method::GET, &self.path)).await?)
        };
        let value = read.await;
        request(Method::PUT, afterwards).timeout(TOKEN_CARE_TIMEOUT).send().await.ok();
        value
    }
}

/// Read at each login, because the kubelet rotates the file.
async fn own_token(context: &StoreContext) -> Result<SecretString> {
    let path = context.options.vault_token_file.as_ref().ok_or_else(|| {
        ErrorKind::Unresolved.error("the scaler has no token of its own for Vault; set --vault-token-file (the chart's vault.projectToken), or give credential.serviceAccountName")
    })?;
    let token = tokio::fs::read_to_string(path).await.map_err(|error| {
        ErrorKind::Unresolved
            .error(format!("the scaler's --vault-token-file cannot be read ({error}); mount it"))
    })?;
    Ok(trim(&token).into())
}

/// Without empty segments. It may be empty.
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

fn only_kv(what: &str) -> Error {
    ErrorKind::Denied.error(format!("{what} is not of Vault's key-value engine, which is the only one that the scaler reads; keep the value there"))
}
