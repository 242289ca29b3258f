//! TriggerAuthentications and their cluster-wide kind.

use std::{collections::HashMap, fmt};

use serde::{Deserialize, Deserializer};

use super::{Kind, scalable::ObjectMeta};
use crate::{
    base::{ErrorKind, Result, quote},
    trigger::Key,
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
        let given = Option::<Self>::deserialize(deserializer)?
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
    pod_identity: HashMap<String, serde_json::Value>,
    env: Vec<ParameterRef>,
    config_map_target_ref: Vec<ParameterRef>,
    secret_target_ref: Vec<ParameterRef>,
    hashi_corp_vault: SecretStore,
    azure_key_vault: SecretStore,
    gcp_secret_manager: SecretStore,
    aws_secret_manager: SecretStore,
    bound_service_account_token: Vec<ParameterRef>,
    file_path: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SecretStore {
    secrets: Vec<ParameterRef>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ParameterRef {
    parameter: String,
    pub(crate) name: String,
    pub(crate) key: String,
    pub(crate) container_name: String,
}

/// Where an authentication says that a parameter's value is.
#[derive(Clone, Copy)]
pub(crate) enum Parameter<'a> {
    Secret(&'a ParameterRef),
    ConfigMap(&'a ParameterRef),
    Env(&'a ParameterRef),
    Unsupported(&'static str),
}

impl Authentication {
    /// Of several entries for one parameter, the one that KEDA would end up with.
    pub(crate) fn parameter<'a>(&'a self, key: Key) -> Option<Parameter<'a>> {
        let last = |entries: &'a [ParameterRef]| {
            entries.iter().rfind(|entry| key.is_named(entry.parameter.trim()))
        };
        let spec = &self.spec;
        let unsupported = [
            ("boundServiceAccountToken", &spec.bound_service_account_token),
            ("awsSecretManager", &spec.aws_secret_manager.secrets),
            ("gcpSecretManager", &spec.gcp_secret_manager.secrets),
            ("azureKeyVault", &spec.azure_key_vault.secrets),
            ("hashiCorpVault", &spec.hashi_corp_vault.secrets),
        ];
        let unsupported = unsupported.into_iter().find(|(_, entries)| last(entries).is_some());
        let listed = (unsupported.map(|(source, _)| Parameter::Unsupported(source)))
            .or_else(|| last(&spec.secret_target_ref).map(Parameter::Secret))
            .or_else(|| last(&spec.config_map_target_ref).map(Parameter::ConfigMap))
            .or_else(|| last(&spec.env).map(Parameter::Env))?;
        // With a file, KEDA reads nothing else.
        Some(if self.has_file_path() { Parameter::Unsupported("filePath") } else { listed })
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

    /// Ignoring a field of `podIdentity` could mean reading as someone else than the user meant.
    pub(crate) fn require_known_identity(&self) -> Result<()> {
        // KEDA uses the last two only for AWS.
        const KNOWN: [&str; 7] = [
            "provider",
            "identityId",
            "identityTenantId",
            "identityAuthorityHost",
            "identityOwner",
            "roleArn",
            "externalID",
        ];
        let given =
            self.spec.pod_identity.iter().filter(|(_, value)| !value.is_null() && *value != "");
        let unknown = given.map(|(field, _)| &**field).filter(|field| !KNOWN.contains(field)).min();
        match unknown.filter(|_| self.identity_key("podIdentity") != Some("none")) {
            Some(field) => Err(ErrorKind::Unresolved.error(format!(
                "{self} has the field {} in podIdentity, which is not supported; remove it, or use identityOwner: workload",
                quote(field)
            ))),
            None => Ok(()),
        }
    }

    /// What `podIdentity` gives for a trigger key. KEDA once wrote empty strings here, which are unset.
    pub(crate) fn identity_key(&self, key: &str) -> Option<&str> {
        let field = if key == "podIdentity" { "provider" } else { key };
        self.spec.pod_identity.get(field)?.as_str().filter(|text| !text.trim().is_empty())
    }

    /// KEDA refuses a trigger that refers to such an authentication.
    pub(crate) fn has_empty_identity_id(&self) -> bool {
        self.spec.pod_identity.get("identityId").is_some_and(|id| id == "")
    }

    /// Which parameters such a file holds cannot be known from here.
    pub(crate) fn has_file_path(&self) -> bool {
        !self.spec.file_path.is_empty()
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
            Self::Unsupported(source) => return f.write_str(source),
        };
        write!(f, "{kind} {} key {}", quote(&entry.name), quote(&entry.key))
    }
}
