//! The objects that a trigger's references resolve to: the input's first, then the cluster's if there is one.

use std::{collections::HashMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use secrecy::SecretString;
use serde_json::{Value, json};

use super::document::{self, text_at, without_nulls};
use crate::{
    base::{Environment, ErrorKind, Result, quote},
    cluster::{ApiServer, Location, Objects, Variable},
    keda::{Kind, Scalable},
    trigger::ResolvedText,
};

pub(crate) struct InputObjects {
    /// By their locations' descriptions.
    given: HashMap<String, Value>,
    /// With `--kubernetes`, for what the input lacks.
    api: Option<Arc<ApiServer>>,
    /// The namespace of objects that name none.
    pub(super) namespace: String,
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

    /// Looks in the user's own environment for a variable that the workload lacks. That is not done
    /// where a cluster could show the real workload.
    fn variable(&self, object: &Scalable, name: &str) -> Option<Variable> {
        let is_job = object.spec.job_target_ref.is_some();
        let target = &object.spec.scale_target_ref;
        if self.api.is_some() && (is_job || !target.name.is_empty()) {
            return None;
        }
        let target =
            Location::describe(target.kind(), Some(&object.metadata.namespace), &target.name);
        match self.environment.get(name) {
            Some(text) => Some(Variable::Set(ResolvedText::public(text))),
            None if is_job || self.given.contains_key(&target) => None,
            None => {
                Some(Variable::Unset(format!("the environment has no variable {}", quote(name))))
            }
        }
    }
}

impl InputObjects {
    pub(crate) fn new(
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
        for object in document::objects(&mut documents) {
            objects.place(object);
            let [kind, namespace, name] = ["/kind", "/metadata/namespace", "/metadata/name"]
                .map(|field| text_at(object, field));
            let description = Location::describe(
                kind,
                Some(namespace).filter(|namespace| !namespace.is_empty()),
                name,
            );
            objects.discover(object);
            objects.given.insert(description, stored(object.take()));
        }
        objects
    }

    /// Gives an object that names no namespace the default one, as kubectl would.
    pub(crate) fn place(&self, object: &mut Value) {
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

    /// With no API server to list the kinds of a group, the input's own kinds are the list.
    fn discover(&mut self, object: &Value) {
        let group = Location::group(text_at(object, "/apiVersion")).ok();
        let Some(group) = group.filter(|_| self.api.is_none()) else { return };
        let kind = text_at(object, "/kind");
        let resource = json!({ "kind": kind, "name": kind.to_ascii_lowercase() });
        let list =
            self.given.entry(group.to_string()).or_insert_with(|| json!({ "resources": [] }));
        if let Some(known) =
            list["resources"].as_array_mut().filter(|known| !known.contains(&resource))
        {
            known.push(resource);
        }
    }

    pub(crate) fn api(&self, wanted: &Location) -> Result<&ApiServer> {
        self.api.as_deref().ok_or_else(|| {
            let fix = "add it there, or use --kubernetes or --offline";
            ErrorKind::Unresolved.error(format!("{wanted} is not in the input; {fix}")).local()
        })
    }
}

/// An object as the API server would give it back.
fn stored(object: Value) -> Value {
    let mut object = without_nulls(object);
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
