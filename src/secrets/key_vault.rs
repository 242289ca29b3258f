//! Azure Key Vault. The token is sent with the first request, without waiting for a challenge, so a
//! server cannot choose the token's scope.
//!
//! <https://learn.microsoft.com/rest/api/keyvault/secrets/get-secret/get-secret>

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{Login, Store, StoreContext, names, reply::StoreReply};
use crate::{
    base::{ErrorKind, Fingerprint, Result, text::trim},
    cloud::azure::{EntraIdentity, EntraTokens, IDENTITY_ID, IDENTITY_TENANT_ID, KeyVaultCloud},
    keda::{CloudStoreSpec, ParameterRef, StoreCaller},
    trigger::{Key, Policy, ResolvedText, Value},
};

const ROLE: &str = "the role Key Vault Secrets User";

pub(super) struct KeyVault {
    url: Url,
    /// `None` for a host that is not Azure's.
    cloud: Option<&'static KeyVaultCloud>,
    /// The client ID and the tenant ID, for a login with a client secret.
    client: [String; 2],
    /// The keys of `podIdentity`, for a login with an identity.
    identity: BTreeMap<Key, Value>,
    tokens: OnceLock<Arc<EntraTokens>>,
}

impl KeyVault {
    pub(super) fn new(spec: &CloudStoreSpec, entry: &ParameterRef) -> Result<Self> {
        let origin = names::origin("vaultUri", &spec.vault_uri, "https://shop.vault.azure.net")?;
        if origin.scheme() != "https" {
            return Err(
                ErrorKind::Invalid.error("vaultUri would send a token in the clear; use https")
            );
        }
        if entry.name.contains("://") {
            return Err(ErrorKind::Invalid.error("name is a URL; give its host as vaultUri, and what follows /secrets/ as name and version"));
        }
        let name = names::required("name", names::plain_name("name", &entry.name)?)?;
        let version = names::plain_name("version", &entry.version)?;
        let mut url = names::with_path(&origin, ["secrets", &name, &version]);
        url.set_query(Some("api-version=7.6"));
        let identity = [IDENTITY_ID, IDENTITY_TENANT_ID].into_iter().filter_map(|key| {
            Some((
                key,
                Value::new(key, ResolvedText::public(spec.pod_identity.get(key.name)?), None),
            ))
        });
        Ok(Self {
            cloud: origin.host_str().and_then(KeyVaultCloud::hosting),
            url,
            client: [&spec.credentials.client_id, &spec.credentials.tenant_id]
                .map(|id| trim(id).into()),
            identity: identity.collect(),
            tokens: OnceLock::new(),
        })
    }

    /// The entry that `--allow-store` must have, if any. An identity's token is valid for every
    /// vault, so it goes only to those that are listed. A host that is not Azure's must always be
    /// listed.
    fn required_store_entry(&self, has_own_secret: bool) -> Option<String> {
        (!has_own_secret || self.cloud.is_none()).then(|| self.url.origin().ascii_serialization())
    }

    /// The entry that `--allow-host` must have too, if any. An origin in `--allow-store` that is
    /// not Azure's may be a team's own Vault server, which must not get an identity's token.
    fn required_host_entry(&self, has_own_secret: bool) -> Option<&str> {
        self.url.host_str().filter(|_| !has_own_secret && self.cloud.is_none())
    }

    fn identity(&self, login: &Login, policy: &Policy) -> Result<EntraIdentity> {
        match login {
            Login::Identity(owner) => EntraIdentity::choose(
                owner,
                self.cloud.unwrap_or(KeyVaultCloud::public()).authority,
                &self.identity,
                policy,
            ),
            Login::Secret(secret) => EntraIdentity::with_secret(
                self.client.each_ref().map(String::as_str),
                secret.clone(),
                self.cloud,
                policy,
            ),
        }
    }
}

#[async_trait::async_trait]
impl Store for KeyVault {
    fn name(&self) -> &'static str {
        "key_vault"
    }

    fn fingerprint(&self) -> Fingerprint {
        let identity = self.identity.values().flat_map(|value| [value.key.name, value.text()]);
        Fingerprint::of(
            [self.name(), self.url.as_str(), &self.client[0], &self.client[1]]
                .into_iter()
                .chain(identity),
        )
    }

    fn needs(&self, caller: StoreCaller<'_>, who: &str) -> Vec<String> {
        let has_own_secret = matches!(caller, StoreCaller::Secret(_));
        let entry =
            self.required_store_entry(has_own_secret).map(|entry| format!("--allow-store {entry}"));
        let grant = format!("a federated credential for {who}, on an identity with {ROLE}");
        let host =
            self.required_host_entry(has_own_secret).map(|host| format!("--allow-host {host}"));
        entry.into_iter().chain(host).chain((!has_own_secret).then_some(grant)).collect()
    }

    async fn admit(&self, login: &Login, context: &StoreContext) -> Result<()> {
        let has_own_secret = matches!(login, Login::Secret(_));
        if let Some(entry) = self.required_store_entry(has_own_secret) {
            context.policy.require_store(&entry)?;
        }
        match self.required_host_entry(has_own_secret).filter(|host| !context.policy.allows_host(host)) {
            Some(host) => Err(ErrorKind::Denied.error(format!(
                "vaultUri is not Azure's, and may not be sent an identity's token; if it is a Key Vault, add {host} to the scaler's --allow-host"
            ))),
            None => Ok(()),
        }
    }

    async fn read(&self, login: &Login, context: &StoreContext) -> Result<SecretString> {
        let identity = self.identity(login, &context.policy)?;
        let scope = self.cloud.unwrap_or(KeyVaultCloud::public()).scope;
        let tokens = self.tokens.get_or_init(|| context.clouds.entra.tokens(identity, scope));
        let request = context
            .clouds
            .http
            .get(self.url.clone())
            .bearer_auth(tokens.get().await?.expose_secret());
        let reply = StoreReply::of("Key Vault", request).await?;
        Err(match (reply.status, reply.text("/error/innererror/code")) {
            (200, _) => {
                return reply.body["value"]
                    .as_str()
                    .map(Into::into)
                    .ok_or_else(|| reply.malformed());
            }
            (401, _) => {
                tokens.invalidate();
                reply.refusal(
                    "it does not take the token; check that the vault is in the caller's tenant",
                )
            }
            (_, "SecretDisabled") => {
                reply.refusal("the secret is disabled; enable it, or name another version")
            }
            (_, "ForbiddenByFirewall" | "ForbiddenByConnection") => {
                reply.refusal("its firewall refuses the scaler; admit the cluster's network")
            }
            (403, _) => reply.refusal(&format!(
                "give {} {ROLE}, or an access policy with Get on secrets",
                tokens.identity.proof.principal()
            )),
            (404, _) => {
                reply.refusal("there is no such secret or version; create it or correct the name")
            }
            _ => reply.refusal("check vaultUri, and the secret's name and version"),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_client_secret_needs_no_entry_on_azures_hosts_whose_suffix_gives_the_authority_and_scope() {
        for (host, expected) in [
            (
                "Shop.vault.azure.net",
                Some(("login.microsoftonline.com", "https://vault.azure.net/.default")),
            ),
            (
                "shop.vault.usgovcloudapi.net",
                Some(("login.microsoftonline.us", "https://vault.usgovcloudapi.net/.default")),
            ),
            (
                "shop.vault.azure.cn",
                Some(("login.chinacloudapi.cn", "https://vault.azure.cn/.default")),
            ),
            (
                "shop.vault.microsoftazure.de",
                Some(("login.microsoftonline.de", "https://vault.microsoftazure.de/.default")),
            ),
            (
                "shop.vault.sovcloud-api.fr",
                Some(("login.sovcloud-identity.fr", "https://vault.sovcloud-api.fr/.default")),
            ),
            (
                "shop.vault.sovcloud-api.de",
                Some(("login.sovcloud-identity.de", "https://vault.sovcloud-api.de/.default")),
            ),
            ("shop.vault.azure.net.example", None),
            ("shopvault.azure.net", None),
        ] {
            let spec = json!({ "vaultUri": format!("https://{host}/"), "credentials": { "clientId": "a", "tenantId": "b" } });
            let entry = from_value(json!({ "name": "bus" })).unwrap();
            let vault = KeyVault::new(&from_value(spec).unwrap(), &entry).unwrap();
            let identity = vault.identity(&Login::Secret("s".into()), &Policy::default()).unwrap();
            assert_eq!(vault.cloud.map(|cloud| (identity.authority.host(), cloud.scope)), expected);
            assert_eq!(vault.required_store_entry(true).is_none(), expected.is_some(), "{host}");
            assert_eq!(
                vault.required_store_entry(false),
                Some(format!("https://{}", host.to_lowercase()))
            );
        }
    }
}
