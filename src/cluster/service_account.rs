//! The ServiceAccount that a trigger's own workload runs as, and tokens for it.

use std::{collections::HashMap, sync::Arc};

use futures::FutureExt;
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::json;

use super::{
    Reader,
    api::{Api, Kind, Location},
};
use crate::{
    base::error::{ErrorKind, Result},
    trigger::Account,
};

/// The shortest that Kubernetes issues. The token is exchanged at once and not kept.
const TOKEN_SECONDS: u32 = 600;

#[derive(Deserialize)]
pub(super) struct ServiceAccount {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    uid: String,
    annotations: HashMap<String, String>,
}

impl Reader<'_> {
    /// The account comes from the pod template alone, so a trigger cannot choose one.
    pub(crate) async fn account(self) -> Result<Account> {
        let cluster = self.cluster();
        if !cluster.options.workload_identity {
            return Err(ErrorKind::Denied.error("the scaler does not use workloads' identities; start it with --workload-identity, or remove the key"));
        }
        let (template, owner) = self.template().await?;
        let pod = &template.spec;
        if pod.containers.is_empty() {
            return Err(ErrorKind::Unresolved.error(format!("{owner} has no pod template, and so no ServiceAccount; use the scaler's identity or a key")));
        }
        let name = [&pod.service_account_name, &pod.service_account]
            .into_iter()
            .find(|name| !name.is_empty());
        let name = name.map_or("default", String::as_str);
        let location = Kind::SERVICE_ACCOUNT.object(Some(self.namespace()), name)?;
        let found = cluster.cache.require::<ServiceAccount>(&location, self.refetch).await?;
        let annotation = |key: &str| {
            let value = found.metadata.annotations.get(key).map(|value| value.trim().to_owned());
            value.filter(|value| !value.is_empty())
        };
        let api = cluster.api.clone();
        Ok(Account {
            subject: format!("system:serviceaccount:{}:{name}", self.namespace()),
            uid: found.metadata.uid.clone(),
            azure_client_id: annotation("azure.workload.identity/client-id"),
            azure_tenant_id: annotation("azure.workload.identity/tenant-id"),
            google_email: annotation("iam.gke.io/gcp-service-account"),
            mint: Arc::new(move |audience| mint(api.clone(), location.clone(), audience).boxed()),
        })
    }
}

/// <https://kubernetes.io/docs/reference/kubernetes-api/authentication-resources/token-request-v1/>
async fn mint(api: Api, account: Location, audience: String) -> Result<SecretString> {
    #[derive(Deserialize)]
    struct Reply {
        status: Status,
    }
    #[derive(Deserialize)]
    struct Status {
        token: String,
    }
    let request = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "spec": { "audiences": [audience], "expirationSeconds": TOKEN_SECONDS },
    });
    let reply: Option<Reply> = api.create(&account, "token", &request).await?;
    reply.map(|reply| reply.status.token.into()).ok_or_else(|| account.missing())
}
