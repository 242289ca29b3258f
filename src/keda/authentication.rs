//! TriggerAuthentications and their cluster-wide kind.

use std::fmt;

use serde::{Deserialize, Deserializer};

use super::{
    CloudStoreSpec, Kind, ObjectMeta, ParameterRef, PodIdentity, StoreCaller, StoreRef, VaultSpec,
    lenient::or_default,
};
use crate::{
    base::{ErrorKind, Result, quote},
    trigger::{Key, Role},
};

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct AuthenticationRef {
    pub(crate) name: String,
    pub(crate) kind: String,
}

impl AuthenticationRef {
    pub(crate) fn new(name: &str, cluster_wide: bool) -> Self {
        let kind = if cluster_wide { Kind::CLUSTER_AUTHENTICATION } else { Kind::AUTHENTICATION };
        Self { name: name.into(), kind: kind.name.into() }
    }

    pub(crate) fn is_cluster_wide(&self) -> bool {
        self.kind == Kind::CLUSTER_AUTHENTICATION.name
    }

    /// As in KEDA, a reference with no name is none, and the kind has a default.
    pub(crate) fn if_named<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Self>, D::Error> {
        let given = or_default::<_, Option<Self>>(deserializer)?
            .filter(|reference| !reference.name.is_empty());
        Ok(given.map(|reference| {
            if reference.kind.is_empty() { Self::new(&reference.name, false) } else { reference }
        }))
    }
}

#[derive(Deserialize)]
pub(crate) struct Authentication {
    pub(crate) metadata: ObjectMeta,
    #[serde(default)]
    spec: AuthenticationSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AuthenticationSpec {
    pod_identity: PodIdentity,
    env: Vec<ParameterRef>,
    config_map_target_ref: Vec<ParameterRef>,
    secret_target_ref: Vec<ParameterRef>,
    hashi_corp_vault: VaultSpec,
    azure_key_vault: CloudStoreSpec,
    gcp_secret_manager: CloudStoreSpec,
    aws_secret_manager: UnreadStore,
    bound_service_account_token: Vec<ParameterRef>,
    file_path: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UnreadStore {
    secrets: Vec<ParameterRef>,
}

/// Where an authentication says that a parameter's value is.
#[derive(Clone, Copy)]
pub(crate) enum Parameter<'a> {
    Secret(&'a ParameterRef),
    ConfigMap(&'a ParameterRef),
    Env(&'a ParameterRef),
    Stored(StoreRef<'a>),
    /// `filePath`. Only the file tells whether it has the parameter.
    File(&'a str),
    Unsupported(&'static str),
}

impl Authentication {
    /// Of several entries for one parameter, the one that KEDA would end up with.
    pub(crate) fn parameter<'a>(&'a self, key: Key) -> Option<Parameter<'a>> {
        let last = |entries: &'a [ParameterRef]| {
            entries.iter().rfind(|entry| key.is_named(entry.parameter.trim()))
        };
        let spec = &self.spec;
        // With a file, KEDA reads nothing else.
        if let Some(path) = self.file_path() {
            return Some(Parameter::File(path));
        }
        let google = &spec.gcp_secret_manager;
        let azure = &spec.azure_key_vault;
        let vault = &spec.hashi_corp_vault;
        let strongest_first = [
            last(&spec.bound_service_account_token)
                .map(|_| Parameter::Unsupported("boundServiceAccountToken")),
            last(&spec.aws_secret_manager.secrets)
                .map(|_| Parameter::Unsupported("awsSecretManager")),
            last(&google.secrets)
                .map(|entry| Parameter::Stored(StoreRef::SecretManager(google, entry))),
            last(&azure.secrets).map(|entry| Parameter::Stored(StoreRef::KeyVault(azure, entry))),
            last(&vault.secrets).map(|entry| Parameter::Stored(StoreRef::Vault(vault, entry))),
            last(&spec.secret_target_ref).map(Parameter::Secret),
            last(&spec.config_map_target_ref).map(Parameter::ConfigMap),
            last(&spec.env).map(Parameter::Env),
        ];
        strongest_first.into_iter().flatten().next()
    }

    /// Who signs in to `store` to read `key`. What the scaler's own identity reads may fill only a
    /// credential, unless an administrator wrote this authentication. Otherwise a tenant could learn
    /// any secret by making it a queue's name.
    pub(crate) fn caller<'a>(&self, store: StoreRef<'a>, key: Key) -> Result<StoreCaller<'a>> {
        let caller = store.caller()?;
        let is_scaler = matches!(caller, StoreCaller::Scaler);
        if is_scaler && key.role != Role::Credential && !self.is_cluster_wide() {
            return Err(ErrorKind::Denied.error(
                "what the scaler's own identity reads from a store may fill only a credential; use a ClusterTriggerAuthentication, or another caller for the store",
            ));
        }
        Ok(caller)
    }

    /// Whether KEDA would read a store or a file for any trigger that refers to this.
    pub(crate) fn has_store(&self) -> bool {
        let spec = &self.spec;
        let lists = [
            &spec.hashi_corp_vault.secrets,
            &spec.azure_key_vault.secrets,
            &spec.gcp_secret_manager.secrets,
        ];
        self.file_path().is_some() || lists.iter().any(|secrets| !secrets.is_empty())
    }

    /// As they are written.
    pub(crate) fn parameter_names(&self) -> impl Iterator<Item = &str> {
        let spec = &self.spec;
        let lists = [
            &spec.env,
            &spec.config_map_target_ref,
            &spec.secret_target_ref,
            &spec.hashi_corp_vault.secrets,
            &spec.azure_key_vault.secrets,
            &spec.gcp_secret_manager.secrets,
            &spec.aws_secret_manager.secrets,
            &spec.bound_service_account_token,
        ];
        lists.into_iter().flatten().map(|entry| &*entry.parameter)
    }

    pub(crate) fn require_known_identity(&self) -> Result<()> {
        self.spec.pod_identity.require_known(self)
    }

    pub(crate) fn identity_key(&self, key: &str) -> Option<&str> {
        self.spec.pod_identity.get(key)
    }

    pub(crate) fn has_empty_identity_id(&self) -> bool {
        self.spec.pod_identity.has_empty_id()
    }

    pub(crate) fn file_path(&self) -> Option<&str> {
        Some(self.spec.file_path.trim()).filter(|path| !path.is_empty())
    }

    /// KEDA takes a `filePath` only from an administrator.
    pub(crate) fn require_file_allowed(&self) -> Result<()> {
        if self.is_cluster_wide() {
            return Ok(());
        }
        Err(ErrorKind::Denied.error("only a ClusterTriggerAuthentication may have a filePath; use that kind, or a FromFile key"))
    }

    pub(crate) fn is_cluster_wide(&self) -> bool {
        self.metadata.namespace.is_empty()
    }
}

impl fmt::Display for Authentication {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let AuthenticationRef { kind, name } =
            AuthenticationRef::new(&self.metadata.name, self.is_cluster_wide());
        write!(f, "{kind} {}", quote(&name))
    }
}

impl fmt::Display for Parameter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, entry) = match self {
            Self::Secret(entry) => ("Secret", entry),
            Self::ConfigMap(entry) => ("ConfigMap", entry),
            Self::Env(entry) => return write!(f, "variable {}", quote(&entry.name)),
            Self::Stored(store) => return store.fmt(f),
            Self::File(path) => return write!(f, "filePath {}", quote(path)),
            Self::Unsupported(source) => return f.write_str(source),
        };
        write!(f, "{kind} {} key {}", quote(&entry.name), quote(&entry.key))
    }
}
