//! Which identity in Microsoft Entra a trigger uses, and whether policy lets its assertion go to
//! the authority.

mod clouds;
mod endpoint;
mod entra;

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};

pub(crate) use self::{
    clouds::{AzureCloud, KeyVaultCloud},
    endpoint::Endpoint,
    entra::{Entra, EntraTokens},
};

use crate::{
    base::{ErrorKind, Fingerprint, Result},
    trigger::{Key, Owner, Policy, Role, Value},
};

pub(crate) const IDENTITY_ID: Key = Key::new("identityId", Role::Identity);
pub(crate) const IDENTITY_TENANT_ID: Key = Key::new("identityTenantId", Role::Identity);
pub(crate) const IDENTITY_AUTHORITY_HOST: Key = Key::new("identityAuthorityHost", Role::Identity);

/// The scaler's own variables, which Azure's workload identity webhook sets.
const CLIENT_VARIABLE: &str = "AZURE_CLIENT_ID";
const TENANT_VARIABLE: &str = "AZURE_TENANT_ID";
const AUTHORITY_VARIABLE: &str = "AZURE_AUTHORITY_HOST";

/// The identity keys that a trigger or a secret store gives.
type IdentityKeys = BTreeMap<Key, Value>;

/// How a client proves its identity to Microsoft Entra.
#[derive(Clone, Debug)]
pub(crate) enum ClientProof {
    Federated(Owner),
    Secret(SecretString),
}

impl ClientProof {
    pub(crate) fn principal(&self) -> &str {
        match self {
            Self::Federated(owner) => owner.principal(),
            Self::Secret(_) => "the client",
        }
    }
}

#[derive(Clone)]
pub(crate) struct EntraIdentity {
    pub(crate) proof: ClientProof,
    pub(crate) client_id: String,
    pub(crate) tenant_id: String,
    pub(crate) authority: Endpoint,
}

impl EntraIdentity {
    /// `default_authority` is for when neither the trigger nor the scaler's variables name one.
    pub(crate) fn choose(
        owner: &Owner,
        default_authority: &str,
        keys: &IdentityKeys,
        policy: &Policy,
    ) -> Result<Self> {
        let client = policy.environment.setting(CLIENT_VARIABLE);
        let tenant = policy.environment.setting(TENANT_VARIABLE);
        let (client, tenant, client_origin, tenant_origin) = match owner {
            Owner::Scaler => (
                client,
                tenant,
                format!(
                    "variable {CLIENT_VARIABLE}, which comes from its ServiceAccount's azure.workload.identity/client-id annotation"
                ),
                format!(
                    "variable {TENANT_VARIABLE}, which comes with the pod label azure.workload.identity/use"
                ),
            ),
            Owner::Workload(account) => (
                account.azure_client_id.as_deref(),
                account.azure_tenant_id.as_deref().or(tenant),
                format!("annotation azure.workload.identity/client-id on {}", account.subject),
                format!(
                    "annotation azure.workload.identity/tenant-id on {} or in its own {TENANT_VARIABLE}",
                    account.subject
                ),
            ),
        };
        Ok(Self {
            proof: ClientProof::Federated(owner.clone()),
            client_id: id(keys, IDENTITY_ID, client, &client_origin)?,
            tenant_id: id(keys, IDENTITY_TENANT_ID, tenant, &tenant_origin)?,
            authority: authority(owner, default_authority, keys, policy)?,
        })
    }

    /// An identity that signs in with a client secret. Its authority is that of `cloud`, or the
    /// scaler's own if the vault is in no known cloud.
    pub(crate) fn with_secret(
        [client, tenant]: [&str; 2],
        secret: SecretString,
        cloud: Option<&KeyVaultCloud>,
        policy: &Policy,
    ) -> Result<Self> {
        if !is_id(client) || !is_id(tenant) {
            return Err(
                ErrorKind::Invalid.error("clientId or tenantId is not an ID; give the GUIDs")
            );
        }
        let authority = match cloud.and_then(|cloud| Endpoint::https(cloud.authority)) {
            Some(authority) => authority,
            None => own_authority(AzureCloud::public().authority, policy)?,
        };
        let client_id = client.to_ascii_lowercase();
        let tenant_id = tenant.to_ascii_lowercase();
        Ok(Self { proof: ClientProof::Secret(secret), client_id, tenant_id, authority })
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        let proof = match &self.proof {
            ClientProof::Federated(owner) => owner.cache_key(),
            ClientProof::Secret(secret) => ["secret", secret.expose_secret()],
        };
        let rest = [&self.client_id, &self.tenant_id, self.authority.url().as_str()];
        Fingerprint::of(proof.into_iter().chain(rest))
    }
}

/// Whether `id` is safe as a client or tenant ID. The tenant goes into the token endpoint's path.
fn is_id(id: &str) -> bool {
    id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id.bytes().all(|b| b.is_ascii_alphanumeric() || b"-.".contains(&b))
}

/// A client or tenant ID: the one given, else `default`, which `origin` describes.
fn id(keys: &IdentityKeys, key: Key, default: Option<&str>, origin: &str) -> Result<String> {
    match (keys.get(&key), default) {
        (Some(given), _) if is_id(given.text()) => Ok(given.text().to_ascii_lowercase()),
        (Some(given), _) => Err(given.invalid("is not an ID; give the GUID")),
        (None, Some(default)) if is_id(default) => Ok(default.to_ascii_lowercase()),
        (None, _) => Err(ErrorKind::Unresolved.error(format!(
            "{key} is not given, and the scaler finds no ID in the {origin}; set one of them"
        ))),
    }
}

fn own_authority(default_authority: &str, policy: &Policy) -> Result<Endpoint> {
    let operators = policy.environment.setting(AUTHORITY_VARIABLE);
    Endpoint::https(operators.unwrap_or(default_authority)).ok_or_else(|| {
        ErrorKind::Unresolved
            .error(format!("the scaler's {AUTHORITY_VARIABLE} is not an https URL; correct it"))
    })
}

fn authority(
    owner: &Owner,
    default_authority: &str,
    keys: &IdentityKeys,
    policy: &Policy,
) -> Result<Endpoint> {
    let Some(given) = keys.get(&IDENTITY_AUTHORITY_HOST) else {
        return own_authority(default_authority, policy);
    };
    let operators = policy.environment.setting(AUTHORITY_VARIABLE);
    let authority =
        Endpoint::https(given.text()).ok_or_else(|| given.invalid("is not an https URL"))?;
    let is_known = AzureCloud::is_authority(authority.host())
        || operators.and_then(Endpoint::https).as_ref() == Some(&authority);
    let fix = match owner {
        _ if is_known => return Ok(authority),
        Owner::Scaler if policy.allows_host(authority.host()) => return Ok(authority),
        Owner::Scaler => "add its host to the scaler's --allow-host".into(),
        // `--allow-host` is not enough for a workload's token. An allowed host may be another
        // team's, and this token is the workload's whole identity.
        Owner::Workload(_) => format!(
            "a workload's token goes only to those, or to the scaler's {AUTHORITY_VARIABLE}"
        ),
    };
    Err(ErrorKind::Denied.error(format!("{given} is not one of Azure's authorities; {fix}")))
}
