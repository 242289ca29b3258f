//! The triggers to check, from manifests, the cluster or arguments.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::CheckOptions;
use crate::{
    base::{
        error::{ErrorKind, Result},
        text::quote,
    },
    cluster::{Cluster, Match},
    migrate::{Converter, manifest},
};

pub(super) struct Case {
    /// The ScaledObject or ScaledJob, with its built-in triggers replaced.
    pub(super) object: Arc<Value>,
    pub(super) index: usize,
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
            documents = cluster.scalables().await?;
        }
        for argument in &options.arguments {
            documents.push(cluster.scalable(argument).await?);
        }
    }
    let mut objects = manifest::objects(&mut documents);
    for object in &mut objects {
        cluster.place(object);
    }
    let authentications = cluster.authentications_of(&objects).await;
    let converter = Converter::new(&options.address, authentications.iter());

    let mut cases = Vec::new();
    for object in objects {
        let mut migrations: std::collections::HashMap<_, _> =
            converter.convert(object).into_iter().collect();
        let object = Arc::new(object.take());
        for (index, trigger) in manifest::triggers(&object).iter().enumerate() {
            let migration = migrations.remove(&index);
            if migration.is_some() || manifest::is_own(trigger) {
                let migration = migration.transpose();
                let matched = migration.clone().and_then(|_| cluster.adopt(&object, index));
                cases.push(Case {
                    object: object.clone(),
                    index,
                    from_arguments,
                    migration: migration.ok().flatten(),
                    matched,
                });
            }
        }
    }
    Ok(cases)
}

/// A ScaledObject with no scale target, whose one trigger has these pairs as its metadata.
fn wrap(arguments: &[String]) -> Result<Value> {
    let mut metadata = Map::from_iter([("scalerAddress".to_owned(), "queue-scaler".into())]);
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
    metadata["scalerAddress"] = "queue-scaler".into();
    Ok(json!({
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": { "name": "arguments" },
        "spec": { "triggers": [{ "type": "external-push", "metadata": metadata }] },
    }))
}
