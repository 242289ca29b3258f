//! Which of the cluster's objects a command is about.

use std::collections::HashSet;

use futures::future::join_all;
use serde_json::Value;

use super::{InputObjects, document::text_at, triggers};
use crate::{
    base::{ErrorKind, Result, quote},
    cluster::{Cluster, Objects},
    keda::{AuthenticationRef, Kind, Scalable, ScaleTrigger},
    source::SourceType,
    trigger::namespace_flag,
};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct ScopeOptions {
    /// The namespace [default: the kubeconfig's]
    #[arg(short, long, value_name = "NS", value_parser = namespace_flag)]
    pub(crate) namespace: Option<String>,

    /// With --kubernetes, read every namespace
    #[arg(short = 'A', long, requires = "kubernetes", conflicts_with_all = ["namespace", "arguments"])]
    all_namespaces: bool,
}

/// The ScaledObjects and ScaledJobs that a command is about.
pub(crate) struct InScope {
    pub(crate) objects: Vec<Value>,
    /// How many more there are, whose triggers are all of other types.
    pub(crate) others: usize,
}

impl InputObjects {
    /// The objects that `names` gives as `KIND/NAME`, or with none, all in the scope.
    pub(crate) async fn scalables(
        &self,
        scope: &ScopeOptions,
        names: &[String],
        cluster: &Cluster,
    ) -> Result<InScope> {
        let mut found = Vec::new();
        let mut others = 0;
        for name in names {
            let object = self.scalable(name).await?;
            let is_same = |other: &Value| other["metadata"]["uid"] == object["metadata"]["uid"];
            if !found.iter().any(is_same) {
                found.push(object);
            }
        }
        for kind in [Kind::SCALED_OBJECT, Kind::SCALED_JOB].into_iter().filter(|_| names.is_empty())
        {
            let namespace = (!scope.all_namespaces).then_some(&*self.namespace);
            let collection = kind.locate(namespace, None)?;
            let keep = |json: &[u8]| {
                if Scalable::trigger_types(json).any(|name| may_concern_the_scaler(&name)) {
                    found.extend(serde_json::from_slice::<Value>(json));
                } else {
                    others += 1;
                }
            };
            self.api(&collection)?.list(&collection, keep).await?;
        }
        let is_watched = |object: &Value| {
            cluster.require_watched(text_at(object, "/metadata/namespace")).is_ok()
        };
        found.retain(|object| !scope.all_namespaces || is_watched(object));
        Ok(InScope { objects: found, others })
    }

    /// `KIND/NAME` in the default namespace, as kubectl takes it.
    async fn scalable(&self, reference: &str) -> Result<Value> {
        let (kind, name) = reference.split_once('/').unwrap_or_default();
        let kind = Kind::scalable(kind).ok_or_else(|| {
            let reference = quote(reference);
            ErrorKind::Invalid
                .error(format!("{reference} is neither scaledobject/NAME nor scaledjob/NAME"))
        })?;
        let location = kind.object(Some(&self.namespace), name)?;
        self.get(&location).await?.ok_or_else(|| location.missing())
    }

    /// The authentications that the objects' triggers name, from the input or the cluster. One that
    /// cannot be read is left out, and the reason shows when its trigger is tried.
    pub(crate) async fn authentications(
        &self,
        objects: impl Iterator<Item = &Value>,
        cluster: &Cluster,
    ) -> Vec<Value> {
        let mut references = HashSet::new();
        for object in objects.map(triggers::scalable) {
            for reference in object.spec.triggers.iter().flat_map(authentications_of) {
                let namespace =
                    (!reference.is_cluster_wide()).then(|| object.metadata.namespace.clone());
                references.insert((namespace, reference.name));
            }
        }
        let fetches = references.iter().map(async |(namespace, name)| {
            namespace.iter().try_for_each(|namespace| cluster.require_watched(namespace)).ok()?;
            let kind = if namespace.is_some() {
                Kind::AUTHENTICATION
            } else {
                Kind::CLUSTER_AUTHENTICATION
            };
            self.get(&kind.object(namespace.as_deref(), name).ok()?).await.ok()?
        });
        join_all(fetches).await.into_iter().flatten().collect()
    }
}

fn may_concern_the_scaler(trigger_type: &str) -> bool {
    ScaleTrigger::EXTERNAL_TYPES.contains(&trigger_type)
        || SourceType::named(trigger_type).is_some()
}

/// None for another scaler's trigger.
fn authentications_of(trigger: &ScaleTrigger) -> Vec<AuthenticationRef> {
    if SourceType::named(&trigger.kind).is_none() && !triggers::is_own(trigger) {
        return Vec::new();
    }
    trigger.named_authentications().chain(trigger.authentication_ref.clone()).collect()
}
