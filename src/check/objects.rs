//! The objects in the input, which stand in front of the cluster's, or in for a cluster.

use std::{collections::HashMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use secrecy::SecretString;
use serde_json::Value;

use crate::{
    base::{Environment, ErrorKind, Result, quote},
    cluster::{ApiServer, Location, Objects, Variable},
    keda::{Kind, Scalable},
    migrate::manifest::{self, text_at},
    trigger::ResolvedText,
};

pub(super) struct InputObjects {
    /// By their locations' descriptions.
    given: HashMap<String, Value>,
    /// With `--kubernetes`, for what the input lacks.
    api: Option<Arc<ApiServer>>,
    /// Of objects that name none.
    namespace: String,
    environment: Environment,
}

#[async_trait::async_trait]
impl Objects for InputObjects {
    async fn get(&self, location: &Location) -> Result<Option<Value>> {
        match self.given.get(&location.to_string()) {
            Some(object) => Ok(Some(object.clone())),
            None => self.api(location)?.get(location).await,
        }
    }

    async fn mint_token(&self, account: &Location, audience: &str) -> Result<SecretString> {
        self.api(account)?.mint_token(account, audience).await
    }

    /// With no cluster or no scale target, the user's own environment stands in for the container's.
    fn variable(&self, object: &Scalable, name: &str) -> Option<Variable> {
        let has_target =
            object.spec.job_target_ref.is_some() || !object.spec.scale_target_ref.name.is_empty();
        (self.api.is_none() || !has_target).then(|| match self.environment.get(name) {
            Some(text) => Variable::Set(ResolvedText::public(text)),
            None => Variable::Unset(format!("the environment has no variable {}", quote(name))),
        })
    }
}

impl InputObjects {
    pub(super) fn new(
        mut documents: Vec<Value>,
        api: Option<Arc<ApiServer>>,
        namespace: Option<&str>,
        environment: Environment,
    ) -> Self {
        let namespace = namespace
            .or(api.as_deref().map(ApiServer::default_namespace))
            .unwrap_or("default")
            .to_owned();
        let mut objects = Self { given: HashMap::new(), api, namespace, environment };
        for object in manifest::objects(&mut documents) {
            objects.place(object);
            let [kind, namespace, name] = ["/kind", "/metadata/namespace", "/metadata/name"]
                .map(|field| text_at(object, field));
            let description = Location::describe(
                kind,
                Some(namespace).filter(|namespace| !namespace.is_empty()),
                name,
            );
            objects.given.insert(description, stored(object.take()));
        }
        objects
    }

    /// Gives an object that names no namespace the default one, as kubectl would.
    pub(super) fn place(&self, object: &mut Value) {
        let cluster_wide = text_at(object, "/kind") == Kind::CLUSTER_AUTHENTICATION.name;
        let named = !text_at(object, "/metadata/namespace").is_empty();
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            if cluster_wide {
                metadata.shift_remove("namespace");
            } else if !named {
                metadata.insert("namespace".into(), self.namespace.as_str().into());
            }
        }
    }

    /// Every ScaledObject and ScaledJob in the default namespace.
    pub(super) async fn scalables(&self) -> Result<Vec<Value>> {
        let mut lists = Vec::new();
        for kind in [Kind::SCALED_OBJECT, Kind::SCALED_JOB] {
            let collection = kind.locate(Some(&self.namespace), None)?;
            lists.extend(self.api(&collection)?.list(&collection).await?);
        }
        Ok(lists)
    }

    /// `KIND/NAME` in the default namespace, as kubectl takes it.
    pub(super) async fn scalable(&self, reference: &str) -> Result<Value> {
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
        let location = kind.object(Some(&self.namespace), name)?;
        self.get(&location).await?.ok_or_else(|| location.missing())
    }

    fn api(&self, wanted: &Location) -> Result<&ApiServer> {
        self.api.as_deref().ok_or_else(|| {
            ErrorKind::Unresolved
                .error(format!("{wanted} is not in the input; add it there, or use --kubernetes"))
        })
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
