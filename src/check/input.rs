//! The triggers to check, from manifests, the cluster or arguments.

use std::{collections::HashMap, sync::Arc};

use serde_json::{Map, Value, json};

use super::CheckOptions;
use crate::{
    base::{ErrorKind, Result, quote},
    cluster::{Cluster, Match},
    keda::Scalable,
    manifest::{self, Adopter, InputObjects},
    migrate::{Converter, Direction, Note},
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
    pub(super) migration: Option<Vec<Note>>,
    /// Whether a request cannot tell it from a trigger with another authentication.
    pub(super) has_twin: bool,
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
        documents = input.scalables(&options.scope, &options.arguments, cluster).await?;
    }
    let mut objects = manifest::objects(&mut documents);
    for object in &mut objects {
        input.place(object);
    }
    let authentications = input.authentications(objects.iter().map(|it| &**it), cluster).await;
    let converter = Converter::new(
        Direction::To(&options.address),
        &options.engine.policy,
        authentications.iter(),
    );

    let mut cases = Vec::new();
    for object in objects {
        let conversions = converter.convert(object).into_iter();
        let mut migrations: HashMap<_, _> = conversions.map(|it| (it.index, it.outcome)).collect();
        let scalable = Arc::new(manifest::scalable(object));
        let (adopter, twins) = (Adopter::new(cluster, object), manifest::twins(&scalable));

        for (index, trigger) in scalable.spec.triggers.iter().enumerate() {
            let migration = migrations.remove(&index);
            if migration.is_some() || manifest::is_own(trigger) {
                let migration = migration.transpose();
                cases.push(Case {
                    object: scalable.clone(),
                    index,
                    written: manifest::triggers(object)[index].clone(),
                    from_arguments,
                    has_twin: twins[index],
                    matched: migration.clone().and_then(|_| adopter.adopt(index)),
                    migration: migration.ok().flatten(),
                });
            }
        }
    }
    Ok(cases)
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
