//! What a matched trigger may read: its own namespace, its workload's ServiceAccount, and what its
//! authentication names.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::FutureExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use serde::Deserialize;

use super::{Cluster, Location, Match, Refetch};
use crate::{
    base::{ErrorKind, Result, quote},
    keda::{
        Authentication, AuthenticationRef, Kind, ParameterRef, ScaleTarget, Template, Workload,
    },
    trigger::{Account, ResolvedText},
};

#[derive(Deserialize)]
struct ServiceAccountObject {
    metadata: AccountMeta,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AccountMeta {
    uid: String,
    annotations: AccountAnnotations,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AccountAnnotations {
    #[serde(rename = "azure.workload.identity/client-id")]
    azure_client_id: String,
    #[serde(rename = "azure.workload.identity/tenant-id")]
    azure_tenant_id: String,
    #[serde(rename = "iam.gke.io/gcp-service-account")]
    google_email: String,
}

/// What a lookup in a Secret or ConfigMap gave.
pub(super) enum KeyLookup {
    Value(ResolvedText),
    NoKey(Location),
    NoObject(Location),
}

impl KeyLookup {
    pub(super) fn required(self, key: &str) -> Result<ResolvedText> {
        match self {
            Self::Value(found) => Ok(found),
            Self::NoKey(location) => Err(ErrorKind::Unresolved.error(format!(
                "{location} has no key {}; add it or correct the name",
                quote(key)
            ))),
            Self::NoObject(location) => Err(location.missing()),
        }
    }
}

/// Reads the cluster on behalf of one matched trigger.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub(super) matched: &'a Match,
    pub(super) refetch: Refetch,
}

impl Match {
    pub(crate) fn reader(&self, refetch: Refetch) -> Reader<'_> {
        Reader { matched: self, refetch }
    }
}

impl<'a> Reader<'a> {
    pub(super) fn cluster(self) -> &'a Cluster {
        &self.matched.cluster
    }

    pub(super) fn namespace(self) -> &'a str {
        &self.matched.object.metadata.namespace
    }

    pub(crate) async fn authentication(
        self,
        reference: &AuthenticationRef,
    ) -> Result<Arc<Authentication>> {
        let cluster = self.cluster();
        let (kind, namespace) = match &*reference.kind {
            "TriggerAuthentication" => (Kind::AUTHENTICATION, Some(self.namespace())),
            "ClusterTriggerAuthentication" => (Kind::CLUSTER_AUTHENTICATION, None),
            other => {
                return Err(ErrorKind::Invalid.error(format!(
                    "kind {} is unknown; use TriggerAuthentication or ClusterTriggerAuthentication",
                    quote(other)
                )));
            }
        };
        if let Some(watched) = cluster.watches.authentication(namespace, &reference.name) {
            return Ok(watched);
        }
        cluster.cache.require(&kind.object(namespace, &reference.name)?, self.refetch).await
    }

    /// Reads a key of the Secret or ConfigMap that an authentication names.
    pub(crate) async fn entry(
        self,
        authentication: &Authentication,
        kind: Kind,
        entry: &ParameterRef,
    ) -> Result<ResolvedText> {
        let namespace = if authentication.is_cluster_wide() {
            &self.cluster().options.cluster_object_namespace
        } else {
            self.namespace()
        };
        self.cluster().require_watched(namespace)?;
        self.lookup(kind, namespace, &entry.name, &entry.key).await?.required(&entry.key)
    }

    /// Reads a reference of the form `NAME/KEY`, to a Secret in the object's own namespace.
    pub(crate) async fn secret_reference(self, reference: &str) -> Result<ResolvedText> {
        let [name, key] = reference.split('/').collect::<Vec<_>>()[..] else {
            return Err(
                ErrorKind::Invalid.error("give NAME/KEY of a Secret in the object's own namespace")
            );
        };
        self.lookup(Kind::SECRET, self.namespace(), name, key).await?.required(key)
    }

    pub(super) async fn lookup(
        self,
        kind: Kind,
        namespace: &str,
        name: &str,
        key: &str,
    ) -> Result<KeyLookup> {
        let is_secret = kind == Kind::SECRET;
        let location = kind.object(Some(namespace), name)?;
        let object = self.cluster().cache.key(&location, key, self.refetch).await?;
        Ok(match object.as_ref().map(|object| object.value(key)) {
            Some(Some(text)) if is_secret => {
                let bytes = BASE64_STANDARD.decode(text).map_err(|_| location.malformed())?;
                KeyLookup::Value(ResolvedText::confidential(&*String::from_utf8_lossy(&bytes)))
            }
            Some(Some(text)) => KeyLookup::Value(ResolvedText::public(text)),
            Some(None) => KeyLookup::NoKey(location),
            None => KeyLookup::NoObject(location),
        })
    }

    /// The workload's ServiceAccount. It comes from the pod template alone, so a trigger cannot
    /// choose one.
    pub(crate) async fn account(self) -> Result<Account> {
        self.require_workload_identity()?;
        let (template, owner) = self.template().await?;
        let pod = &template.spec;
        if pod.containers.is_empty() {
            return Err(ErrorKind::Unresolved.error(format!("{owner} has no pod template, and so no ServiceAccount; use the scaler's identity or a key")));
        }
        let name = [&pod.service_account_name, &pod.service_account]
            .into_iter()
            .find(|name| !name.is_empty());
        self.named_account(name.map_or("default", String::as_str)).await
    }

    fn require_workload_identity(self) -> Result<()> {
        if self.cluster().options.workload_identity {
            return Ok(());
        }
        Err(ErrorKind::Denied.error("the scaler does not use workloads' identities; start it with --workload-identity, or remove the key").local())
    }

    /// The ServiceAccount `name`. It is always in the object's own namespace, even if a
    /// ClusterTriggerAuthentication names it.
    pub(crate) async fn named_account(self, name: &str) -> Result<Account> {
        self.require_workload_identity()?;
        let cluster = self.cluster();
        let location = Kind::SERVICE_ACCOUNT.object(Some(self.namespace()), name)?;
        let found = cluster.cache.require::<ServiceAccountObject>(&location, self.refetch).await?;
        let AccountMeta { uid, annotations } = &found.metadata;
        let given = |value: &str| Some(value.trim().to_owned()).filter(|value| !value.is_empty());
        let objects = cluster.objects.clone();
        Ok(Account {
            subject: format!("system:serviceaccount:{}:{name}", self.namespace()),
            uid: uid.clone(),
            azure_client_id: given(&annotations.azure_client_id),
            azure_tenant_id: given(&annotations.azure_tenant_id),
            google_email: given(&annotations.google_email),
            mint: Arc::new(move |audience| {
                let objects = objects.clone();
                let account = location.clone();
                async move { objects.mint_token(&account, &audience).await }.boxed()
            }),
        })
    }

    /// The pod template of the scale target or the job, and what to call its owner. A target with
    /// none gives a template with no containers.
    pub(super) async fn template(self) -> Result<(Arc<Template>, String)> {
        let spec = &self.matched.object.spec;
        if let Some(job) = &spec.job_target_ref {
            return Ok((job.template.clone(), "the job template".into()));
        }
        let (workload, location) = self.workload(&spec.scale_target_ref).await?;
        // An Argo Rollout may take its template from the workload that `workloadRef` names.
        if let Some(referenced) = &workload.spec.workload_ref
            && workload.spec.template.spec.containers.is_empty()
        {
            let (workload, location) = self.workload(referenced).await?;
            return Ok((workload.spec.template.clone(), location.to_string()));
        }
        Ok((workload.spec.template.clone(), location.to_string()))
    }

    async fn workload(self, target: &ScaleTarget) -> Result<(Arc<Workload>, Location)> {
        let location =
            self.target_kind(target).await?.object(Some(self.namespace()), &target.name)?;
        Ok((self.cluster().cache.require(&location, self.refetch).await?, location))
    }

    async fn target_kind(self, target: &ScaleTarget) -> Result<Kind> {
        let api_version =
            if target.api_version.is_empty() { "apps/v1" } else { &target.api_version };
        let kind = target.kind();
        match (api_version, kind) {
            ("apps/v1", "Deployment") => return Ok(Kind::DEPLOYMENT),
            ("apps/v1", "StatefulSet") => return Ok(Kind::STATEFUL_SET),
            _ => {}
        }
        let group = Location::group(api_version)?;
        let discovery =
            self.cluster().cache.require::<APIResourceList>(&group, self.refetch).await?;
        let mut kinds = discovery.resources.iter().filter(|found| !found.name.contains('/'));
        let found = kinds.find(|found| found.kind.eq_ignore_ascii_case(kind));
        let found = found.ok_or_else(|| {
            ErrorKind::Unresolved
                .error(format!("{group} has no kind {}; correct scaleTargetRef", quote(kind)))
        })?;
        Ok(Kind {
            api_version: api_version.to_owned().into(),
            name: found.kind.clone().into(),
            plural: found.name.clone().into(),
        })
    }
}
