//! The secret stores of an authentication, and who reads them.

use std::fmt;

use serde::Deserialize;

use super::PodIdentity;
use crate::base::{ErrorKind, Result, quote, text::trim};

/// Where KEDA's operator has its own token: up to 2.20, and from 2.21.
const OPERATOR_TOKENS: [&str; 2] =
    ["/var/run/secrets/kubernetes.io/serviceaccount/token", "/var/run/secrets/keda-vault/token"];

/// An entry of `secretTargetRef`, `env`, a store's `secrets` or the like. Each uses some of the fields.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ParameterRef {
    pub(super) parameter: String,
    pub(crate) name: String,
    pub(crate) key: String,
    pub(crate) container_name: String,
    pub(crate) path: String,
    #[serde(rename = "type")]
    pub(crate) kind: String,
    pub(crate) id: String,
    pub(crate) version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct VaultSpec {
    pub(crate) address: String,
    pub(crate) namespace: String,
    pub(crate) mount: String,
    pub(crate) role: String,
    authentication: String,
    credential: Option<VaultCredential>,
    pub(super) secrets: Vec<ParameterRef>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VaultCredential {
    token: String,
    /// A path, which is never opened.
    service_account: String,
    service_account_name: String,
}

/// Key Vault's, or a secret manager's.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct CloudStoreSpec {
    pub(crate) vault_uri: String,
    pub(crate) pod_identity: PodIdentity,
    pub(crate) credentials: StoreCredentials,
    pub(super) secrets: Vec<ParameterRef>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StoreCredentials {
    pub(crate) client_id: String,
    pub(crate) tenant_id: String,
    client_secret: ClientSecret,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClientSecret {
    value_from: ClientSecretSource,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClientSecretSource {
    secret_key_ref: Option<ParameterRef>,
}

/// A store, and one entry of its `secrets`.
#[derive(Clone, Copy)]
pub(crate) enum StoreRef<'a> {
    Vault(&'a VaultSpec, &'a ParameterRef),
    KeyVault(&'a CloudStoreSpec, &'a ParameterRef),
    SecretManager(&'a CloudStoreSpec, &'a ParameterRef),
}

/// Who signs in to a store.
#[derive(Clone, Copy)]
pub(crate) enum StoreCaller<'a> {
    /// The scaler, where KEDA would use its operator's identity.
    Scaler,
    /// The ServiceAccount of the scale target's pods.
    Workload,
    /// A ServiceAccount in the object's namespace.
    Account(&'a str),
    /// A client secret or a key, in a Secret.
    Secret(&'a ParameterRef),
    Token(&'a str),
}

impl<'a> StoreRef<'a> {
    pub(crate) fn caller(self) -> Result<StoreCaller<'a>> {
        match self {
            Self::Vault(spec, _) => spec.caller(),
            Self::KeyVault(spec, _) => spec.caller("azure-workload"),
            Self::SecretManager(spec, _) => spec.caller("gcp"),
        }
    }
}

impl VaultSpec {
    fn caller(&self) -> Result<StoreCaller<'_>> {
        let invalid = |problem| Err(ErrorKind::Invalid.error(problem));
        match (&*trim(&self.authentication).to_ascii_lowercase(), &self.credential) {
            ("token", Some(given)) if !trim(&given.token).is_empty() => Ok(StoreCaller::Token(trim(&given.token))),
            ("token", _) => invalid("credential.token is missing, and VAULT_TOKEN is never read; give the token, or use authentication: kubernetes"),
            ("kubernetes", _) if trim(&self.mount).is_empty() || trim(&self.role).is_empty() => invalid("authentication: kubernetes needs mount and role; give both"),
            ("kubernetes", None) => Ok(StoreCaller::Scaler),
            ("kubernetes", Some(given)) => match [&given.service_account_name, &given.service_account].map(|field| trim(field)) {
                ["", path] if OPERATOR_TOKENS.contains(&path) => Ok(StoreCaller::Scaler),
                ["", ""] => invalid("credential names no account; give serviceAccountName, or remove credential"),
                ["", _] => Err(ErrorKind::Denied.error("credential.serviceAccount names a file, which the scaler never opens; give serviceAccountName, or remove credential to use --vault-token-file")),
                [name, _] => Ok(StoreCaller::Account(name)),
            },
            _ => invalid("authentication is unknown; use kubernetes or token"),
        }
    }
}

impl CloudStoreSpec {
    /// An identity wins over credentials, as in KEDA.
    fn caller(&self, expected: &str) -> Result<StoreCaller<'_>> {
        let identity = &self.pod_identity;
        identity.require_known("the store")?;
        let field = |key| identity.get(key).map(str::to_ascii_lowercase);
        let invalid = |problem: String| ErrorKind::Invalid.error(problem);
        match (field("podIdentity").as_deref(), field("identityOwner").as_deref()) {
            (None | Some("none"), _) => {
                let secret = self.credentials.client_secret.value_from.secret_key_ref.as_ref();
                secret.map(StoreCaller::Secret).ok_or_else(|| invalid(format!(
                    "the store has no caller; give it credentials.clientSecret, or a podIdentity of its own with provider {expected}"
                )))
            }
            (Some(provider), _) if provider != expected => Err(invalid(format!(
                "the provider {} does not fit this store; use {expected}",
                quote(provider)
            ))),
            (_, Some("workload")) => Ok(StoreCaller::Workload),
            (_, None | Some("keda")) => Ok(StoreCaller::Scaler),
            (_, Some(owner)) => Err(invalid(format!(
                "identityOwner {} is unknown; use keda or workload",
                quote(owner)
            ))),
        }
    }
}

impl fmt::Display for StoreRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vault(_, entry) => {
                write!(f, "hashiCorpVault path {} key {}", quote(&entry.path), quote(&entry.key))
            }
            Self::KeyVault(_, entry) => write!(f, "azureKeyVault secret {}", quote(&entry.name)),
            Self::SecretManager(_, entry) => {
                write!(f, "gcpSecretManager secret {}", quote(&entry.id))
            }
        }
    }
}
