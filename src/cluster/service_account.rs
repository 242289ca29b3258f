//! The ServiceAccount that a trigger's own workload runs as, and tokens for it.

use std::{collections::HashMap, sync::Arc};

use futures::FutureExt;

use serde::Deserialize;

use super::Reader;
use crate::{
    base::error::{ErrorKind, Result},
    keda::Kind,
    trigger::Account,
};

#[derive(Deserialize)]
pub(super) struct ServiceAccount {
    metadata: AccountMeta,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AccountMeta {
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
        let objects = cluster.objects.clone();
        Ok(Account {
            subject: format!("system:serviceaccount:{}:{name}", self.namespace()),
            uid: found.metadata.uid.clone(),
            azure_client_id: annotation("azure.workload.identity/client-id"),
            azure_tenant_id: annotation("azure.workload.identity/tenant-id"),
            google_email: annotation("iam.gke.io/gcp-service-account"),
            mint: Arc::new(move |audience| {
                let (objects, account) = (objects.clone(), location.clone());
                async move { objects.mint_token(&account, &audience).await }.boxed()
            }),
        })
    }
}
