//! The triggers to check, from manifests, the cluster or arguments.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::future::join_all;
use serde_json::{Map, Value, json};

use super::{CheckOptions, objects::InputObjects};
use crate::{
    base::{ErrorKind, Result, quote},
    cluster::{Cluster, Match, Objects},
    keda::{Kind, Scalable},
    migrate::{Converter, manifest},
    source::SourceType,
};

pub(super) struct Case {
    /// The ScaledObject or ScaledJob, with its built-in triggers replaced.
    pub(super) object: Arc<Scalable>,
    pub(super) index: usize,
    /// That trigger, as it is written.
    pub(super) written: Value,
    /// Whether the object is only a wrapper for `KEY=VALUE` arguments.
    pub(super) from_arguments: bool,
    /// For a built-in trigger, what `migrate` says of it.
    pub(super) migration: Option<Vec<String>>,
    /// An error if the trigger cannot even be tried.
    pub(super) matched: Result<Match>,
}

pub(super) async fn cases(
    options: &CheckOptions,
    mut documents: Vec<Value>,
    input: &InputObjects,
    cluster: &Arc<Cluster>,
) -> Result<Vec<Case>> {
    let from_arguments = options.arguments.iter().any(|argument| argument.contains('='));
    if from_arguments {
        documents.push(wrap(&options.arguments)?);
    } else if options.file.is_empty() {
        if !options.engine.cluster.kubernetes {
            return Err(ErrorKind::Invalid.error("give KEY=VALUE pairs, -f FILE, or --kubernetes"));
        }
        if options.arguments.is_empty() {
            documents = input.scalables().await?;
        }
        for argument in &options.arguments {
            documents.push(input.scalable(argument).await?);
        }
    }
    let mut objects = manifest::objects(&mut documents);
    for object in &mut objects {
        input.place(object);
    }
    let authentications = authentications(&objects, input, cluster).await;
    let converter = Converter::new(&options.address, authentications.iter());

    let mut cases = Vec::new();
    for object in objects {
        let mut migrations: HashMap<_, _> = converter.convert(object).into_iter().collect();
        let scalable = Arc::new(manifest::scalable(object));
        for (index, trigger) in scalable.spec.triggers.iter().enumerate() {
            let migration = migrations.remove(&index);
            if migration.is_some() || manifest::is_own(trigger) {
                let migration = migration.transpose();
                let matched = migration.clone().and_then(|_| adopt(cluster, object, index));
                cases.push(Case {
                    object: scalable.clone(),
                    index,
                    written: manifest::triggers(object)[index].clone(),
                    from_arguments,
                    migration: migration.ok().flatten(),
                    matched,
                });
            }
        }
    }
    Ok(cases)
}

/// Those that the objects' built-in triggers name, from the input or the cluster. One that cannot be
/// had is left out: its trigger's report says why.
async fn authentications(
    objects: &[&mut Value],
    input: &InputObjects,
    cluster: &Cluster,
) -> Vec<Value> {
    let mut references = HashSet::new();
    for object in objects.iter().map(|object| manifest::scalable(object)) {
        for trigger in &object.spec.triggers {
            if let (Some(_), Some(reference)) =
                (SourceType::named(&trigger.kind), &trigger.authentication_ref)
            {
                let namespace =
                    (!reference.is_cluster_wide()).then(|| object.metadata.namespace.clone());
                references.insert((namespace, reference.name.clone()));
            }
        }
    }
    let fetches = references.iter().map(async |(namespace, name)| {
        namespace.iter().try_for_each(|namespace| cluster.require_watched(namespace)).ok()?;
        let kind =
            if namespace.is_some() { Kind::AUTHENTICATION } else { Kind::CLUSTER_AUTHENTICATION };
        input.get(&kind.object(namespace.as_deref(), name).ok()?).await.ok()?
    });
    join_all(fetches).await.into_iter().flatten().collect()
}

/// Trigger `index` of `object`, as if the cluster had the object.
fn adopt(cluster: &Arc<Cluster>, object: &Value, index: usize) -> Result<Match> {
    cluster.require_watched(manifest::text_at(object, "/metadata/namespace"))?;
    let mut trigger = manifest::triggers(object)[index].clone();
    trigger["metadata"] = manifest::metadata(&trigger)?.into_iter().collect();
    let mut alone = object.clone();
    alone["spec"]["triggers"] = vec![trigger].into();
    let misshapen =
        "the object has an unexpected shape; see what kubectl apply --dry-run=server says";
    let object = serde_json::from_value(manifest::without_nulls(alone));
    Ok(cluster.adopt(object.map_err(|_| ErrorKind::Invalid.error(misshapen))?))
}

/// A ScaledObject with no scale target, whose one trigger has these pairs as its metadata.
fn wrap(arguments: &[String]) -> Result<Value> {
    let mut metadata = Map::new();
    for (position, argument) in arguments.iter().enumerate() {
        let (key, value) = argument.split_once('=').ok_or_else(|| {
            ErrorKind::Invalid.error(format!(
                "argument {} is not KEY=VALUE; put quotes around a value that has spaces",
                position + 1
            ))
        })?;
        if metadata.insert(key.into(), value.into()).is_some() && key != "scalerAddress" {
            return Err(ErrorKind::Invalid
                .error(format!("the key {} is given twice; keep one", quote(key))));
        }
    }
    metadata.insert("scalerAddress".into(), "queue-scaler".into());
    Ok(json!({
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": { "name": "arguments" },
        "spec": { "triggers": [{ "type": "external-push", "metadata": metadata }] },
    }))
}
