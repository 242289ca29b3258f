//! For `check`: objects from its input, which stand in front of the cluster's, or in for a cluster.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::join_all;
use serde_json::Value;

use super::{
    Cluster, ClusterOptions, Match, Reader,
    api::{Api, Kind, Location},
};
use crate::{
    base::{
        error::{ErrorKind, Result},
        text::quote,
    },
    migrate::manifest::{self, text_at},
    trigger::{Request, ResolvedText},
};

impl Cluster {
    /// With `--kubernetes`, what the documents lack is read from the API server.
    pub(crate) async fn for_check(
        options: ClusterOptions,
        namespace: Option<String>,
        mut documents: Vec<Value>,
    ) -> Result<Arc<Self>> {
        let mut api = Api::configure(&options).await?;
        api.namespace = namespace.unwrap_or(api.namespace);
        let mut given = HashMap::new();
        for object in manifest::objects(&mut documents) {
            place(object, &api.namespace);
            let namespace = Some(text_at(object, "/metadata/namespace"))
                .filter(|namespace| !namespace.is_empty());
            given.insert(
                Location::describe(
                    text_at(object, "/kind"),
                    namespace,
                    text_at(object, "/metadata/name"),
                ),
                stored(object.take()),
            );
        }
        api.given = Some(Arc::new(given));
        Ok(Self::new(options, api))
    }

    /// Gives an object that names no namespace the default one, as kubectl would.
    pub(crate) fn place(&self, object: &mut Value) {
        place(object, &self.api.namespace);
    }

    /// Every ScaledObject and ScaledJob in the default namespace.
    pub(crate) async fn scalables(&self) -> Result<Vec<Value>> {
        let mut lists = Vec::new();
        for kind in [Kind::SCALED_OBJECT, Kind::SCALED_JOB] {
            lists.extend(self.api.list::<Value>(&kind.collection(&self.api.namespace)?).await?);
        }
        Ok(lists)
    }

    /// `KIND/NAME` in the default namespace, as kubectl takes it.
    pub(crate) async fn scalable(&self, reference: &str) -> Result<Value> {
        let (kind, name) = reference.split_once('/').unwrap_or_default();
        let kind = match kind.to_ascii_lowercase().trim_end_matches(".keda.sh") {
            "scaledobject" | "scaledobjects" | "so" => Kind::SCALED_OBJECT,
            "scaledjob" | "scaledjobs" | "sj" => Kind::SCALED_JOB,
            _ => {
                return Err(ErrorKind::Invalid.error(format!(
                    "{} is neither scaledobject/NAME, scaledjob/NAME nor KEY=VALUE",
                    quote(reference)
                )));
            }
        };
        let location = kind.object(Some(&self.api.namespace), name)?;
        self.api.get(&location).await?.ok_or_else(|| location.missing())
    }

    /// The authentications that the objects' built-in triggers name, from the input or the cluster.
    /// One that cannot be had is left out: its trigger's report says why.
    pub(crate) async fn authentications_of(&self, objects: &[&mut Value]) -> Vec<Value> {
        let mut references = BTreeSet::new();
        for object in objects {
            let built_in = manifest::triggers(object)
                .iter()
                .filter(|trigger| manifest::built_in_source(trigger).is_some());
            let namespace = text_at(object, "/metadata/namespace");
            references.extend(built_in.filter_map(manifest::authentication_ref).map(
                |(kind, name)| {
                    let cluster_wide = kind == Kind::CLUSTER_AUTHENTICATION.name;
                    ((!cluster_wide).then_some(namespace), name)
                },
            ));
        }
        let fetches = references.into_iter().map(async |(namespace, name)| {
            let kind = match namespace {
                Some(namespace) => {
                    self.require_watched(namespace).ok()?;
                    Kind::AUTHENTICATION
                }
                None => Kind::CLUSTER_AUTHENTICATION,
            };
            let location = kind.object(namespace, name).ok()?;
            self.api.get::<Value>(&location).await.ok()?
        });
        join_all(fetches).await.into_iter().flatten().collect()
    }

    /// Trigger `index` of `object`, as if the cluster had the object.
    pub(crate) fn adopt(self: &Arc<Self>, object: &Value, index: usize) -> Result<Match> {
        self.require_watched(text_at(object, "/metadata/namespace"))?;
        let mut trigger = manifest::triggers(object)[index].clone();
        trigger["metadata"] = manifest::metadata(&trigger)?.into_iter().collect();
        let mut alone = object.clone();
        alone["spec"]["triggers"] = vec![trigger].into();
        let object = serde_json::from_value(manifest::without_nulls(alone));
        let object = object.map_err(|_| {
            ErrorKind::Invalid.error(
                "the object has an unexpected shape; see what kubectl apply --dry-run=server says",
            )
        })?;
        Ok(Match { cluster: self.clone(), object, index: 0 })
    }
}

impl Match {
    /// A request that KEDA could send for this trigger.
    pub(crate) fn request(&self) -> Request {
        let mut metadata = self.trigger().metadata.clone();
        metadata.retain(|key, _| !key.ends_with("FromEnv"));
        let object = &self.object.metadata;
        Request { namespace: object.namespace.clone(), name: object.name.clone(), metadata }
    }
}

impl Reader<'_> {
    /// Where `check` has no cluster or no scale target, its own environment stands in for the
    /// container's. Always `None` in the server.
    pub(super) fn callers_variable(self, name: &str) -> Option<Result<ResolvedText, String>> {
        let api = &self.cluster().api;
        let no_target =
            !self.matched.is_job() && self.matched.object.spec.scale_target_ref.name.is_empty();
        let absent = |_| format!("the environment has no variable {}", quote(name));
        (api.given.is_some() && (api.client.is_none() || no_target))
            .then(|| std::env::var(name).map(ResolvedText::public).map_err(absent))
    }
}

fn place(object: &mut Value, default: &str) {
    let cluster_wide = text_at(object, "/kind") == Kind::CLUSTER_AUTHENTICATION.name;
    let named = !text_at(object, "/metadata/namespace").is_empty();
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        if cluster_wide {
            metadata.shift_remove("namespace");
        } else if !named {
            metadata.insert("namespace".into(), default.into());
        }
    }
}

/// An object as the API server would give it back.
fn stored(object: Value) -> Value {
    let mut object = manifest::without_nulls(object);
    let written = object.as_object_mut().and_then(|fields| fields.shift_remove("stringData"));
    for (key, text) in written.iter().filter_map(Value::as_object).flatten() {
        if let Some(text) =
            text.as_str().filter(|_| object["data"].is_null() || object["data"].is_object())
        {
            object["data"][key] = BASE64_STANDARD.encode(text).into();
        }
    }
    object
}
