//! What a matched trigger may read: its own namespace, and what its authentication names.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::ByteString;
use serde::Deserialize;

use super::{Cluster, Location, Match, Refetch};
use crate::{
    base::{
        error::{ErrorKind, Result},
        text::quote,
    },
    keda::{
        Authentication, AuthenticationRef, DataKind, Kind, Parameter, ScaleTrigger, Template,
        Workload,
    },
    trigger::ResolvedText,
};

#[derive(Deserialize)]
pub(super) struct Secret {
    #[serde(default)]
    data: HashMap<String, ByteString>,
}

#[derive(Deserialize)]
pub(super) struct ConfigMap {
    #[serde(default)]
    data: HashMap<String, String>,
}

#[derive(Deserialize)]
pub(super) struct Discovery {
    resources: Vec<Discovered>,
}

#[derive(Deserialize)]
struct Discovered {
    name: String,
    kind: String,
}

/// What a look into a Secret or ConfigMap gave.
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

#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub(super) matched: &'a Match,
    pub(super) refetch: Refetch,
}

impl<'a> Reader<'a> {
    pub(crate) fn trigger(self) -> &'a ScaleTrigger {
        self.matched.trigger()
    }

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
        let watches = cluster.watches.get();
        let (kind, namespace, watch) = match &*reference.kind {
            "TriggerAuthentication" => (
                Kind::AUTHENTICATION,
                Some(self.namespace()),
                watches.map(|all| &all.authentications),
            ),
            "ClusterTriggerAuthentication" => (
                Kind::CLUSTER_AUTHENTICATION,
                None,
                watches.map(|all| &all.cluster_authentications),
            ),
            other => {
                return Err(ErrorKind::Invalid.error(format!(
                    "kind {} is unknown; use TriggerAuthentication or ClusterTriggerAuthentication",
                    quote(other)
                )));
            }
        };
        match watch.and_then(|watch| watch.get(namespace, &reference.name)) {
            Some(watched) => Ok(watched),
            None => {
                cluster.cache.require(&kind.object(namespace, &reference.name)?, self.refetch).await
            }
        }
    }

    pub(crate) async fn parameter(
        self,
        authentication: &Authentication,
        parameter: Parameter<'_>,
    ) -> Result<ResolvedText> {
        let (kind, entry) = match parameter {
            Parameter::Secret(entry) => (DataKind::Secret, entry),
            Parameter::ConfigMap(entry) => (DataKind::ConfigMap, entry),
            Parameter::Env(entry) => {
                return self.variable(Some(&entry.container_name), &entry.name).await?.required();
            }
            Parameter::Unsupported(source) => {
                return Err(ErrorKind::Unresolved.error(format!("{source} is not supported; sync the value into a Secret and use secretTargetRef")));
            }
        };
        let namespace = if authentication.is_cluster_wide() {
            &self.cluster().options.cluster_object_namespace
        } else {
            self.namespace()
        };
        self.cluster().require_watched(namespace)?;
        self.lookup(kind, namespace, &entry.name, &entry.key).await?.required(&entry.key)
    }

    /// `NAME/KEY`, in the object's own namespace.
    pub(crate) async fn secret_reference(self, reference: &str) -> Result<ResolvedText> {
        let [name, key] = reference.split('/').collect::<Vec<_>>()[..] else {
            return Err(
                ErrorKind::Invalid.error("give NAME/KEY of a Secret in the object's own namespace")
            );
        };
        self.lookup(DataKind::Secret, self.namespace(), name, key).await?.required(key)
    }

    pub(super) async fn lookup(
        self,
        kind: DataKind,
        namespace: &str,
        name: &str,
        key: &str,
    ) -> Result<KeyLookup> {
        let (location, value) = match kind {
            DataKind::Secret => {
                let location = Kind::SECRET.object(Some(namespace), name)?;
                let secret = self.cluster().cache.get::<Secret>(&location, self.refetch).await?;
                let text = |bytes: &ByteString| {
                    ResolvedText::confidential(&*String::from_utf8_lossy(&bytes.0))
                };
                (location, secret.map(|secret| secret.data.get(key).map(text)))
            }
            DataKind::ConfigMap => {
                let location = Kind::CONFIG_MAP.object(Some(namespace), name)?;
                let map = self.cluster().cache.get::<ConfigMap>(&location, self.refetch).await?;
                (
                    location,
                    map.map(|map| {
                        map.data.get(key).map(|text| ResolvedText::public(text.as_str()))
                    }),
                )
            }
        };
        Ok(match value {
            Some(Some(found)) => KeyLookup::Value(found),
            Some(None) => KeyLookup::NoKey(location),
            None => KeyLookup::NoObject(location),
        })
    }

    /// The pod template of the scale target or the job, and what to call its owner. A target with
    /// none gives a template with no containers.
    pub(super) async fn template(self) -> Result<(Arc<Template>, String)> {
        let spec = &self.matched.object.spec;
        if let Some(job) = &spec.job_target_ref {
            return Ok((job.template.clone(), "the job template".into()));
        }
        let location = self
            .target_kind()
            .await?
            .object(Some(self.namespace()), &spec.scale_target_ref.name)?;
        let workload = self.cluster().cache.require::<Workload>(&location, self.refetch).await?;
        Ok((workload.template(), location.to_string()))
    }

    async fn target_kind(self) -> Result<Kind> {
        let target = &self.matched.object.spec.scale_target_ref;
        let api_version =
            if target.api_version.is_empty() { "apps/v1" } else { &target.api_version };
        // As in KEDA, each has its default whatever the other is.
        let kind = if target.kind.is_empty() { "Deployment" } else { &target.kind };
        match (api_version, kind) {
            ("apps/v1", "Deployment") => return Ok(Kind::DEPLOYMENT),
            ("apps/v1", "StatefulSet") => return Ok(Kind::STATEFUL_SET),
            _ => {}
        }
        let group = Location::group(api_version)?;
        let discovery = self.cluster().cache.require::<Discovery>(&group, self.refetch).await?;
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
