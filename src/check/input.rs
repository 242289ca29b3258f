//! The triggers to check, from manifests, the cluster or arguments.

use std::{
    borrow::Cow,
    cell::LazyCell,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use serde_json::{Map, Value, json};

use super::{
    files::{FileLine, InputObject},
    options::CheckOptions,
    refusals, unread,
};
use crate::{
    base::{ErrorKind, Result, quote},
    cluster::{Cluster, Match},
    keda::{Scalable, ScaleTrigger},
    manifest::{self, InputObjects},
    migrate::{Authentications, Conversion, Converter, Direction, Force, Note, Route, guard},
    source::SourceType,
};

pub(super) struct Case {
    /// The ScaledObject or ScaledJob, with its built-in triggers replaced.
    pub(super) object: Arc<Scalable>,
    pub(super) index: usize,
    /// For a trigger from a file.
    pub(super) position: Option<FileLine>,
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

impl Case {
    pub(super) fn trigger(&self) -> &ScaleTrigger {
        &self.object.spec.triggers[self.index]
    }
}

/// Also gives the number of triggers that are for other external scalers.
pub(super) async fn cases(
    options: &CheckOptions,
    mut objects: Vec<InputObject>,
    input: &InputObjects,
    cluster: &Arc<Cluster>,
) -> Result<(Vec<Case>, usize)> {
    let from_arguments = options.arguments.iter().any(|argument| argument.contains('='));
    if from_arguments {
        objects.push(wrap(&options.arguments)?.into());
    } else if options.file.is_empty() {
        if options.offline {
            return Err(ErrorKind::Invalid.error("--offline needs -f FILE, or KEY=VALUE pairs"));
        }
        if !options.engine.cluster.kubernetes {
            return Err(ErrorKind::Invalid.error("give KEY=VALUE pairs, -f FILE, or --kubernetes"));
        }
        let found = input.scalables(&options.scope, &options.arguments, cluster).await?;
        objects.extend(found.objects.into_iter().map(InputObject::from));
    }
    for object in &mut objects {
        input.place(&mut object.value);
    }
    let to_convert = objects.iter().map(|it| &it.value).filter(|object| has_built_in(object));
    let authentications = input.authentications(to_convert, cluster).await;
    // Nothing is changed here, so what would harm an object is only a warning.
    let direction = Direction::To(&options.address);
    let force = &[Force::Jobs, Force::Owned];
    let route = Route { direction, from: None, force, policy: &options.engine.policy };
    let converter = Converter { route, authentications: Authentications::of(&authentications) };
    let addresses =
        LazyCell::new(|| own_addresses(objects.iter().map(|it| &it.value), &options.address));

    let mut cases = Vec::new();
    let mut skipped = 0;
    for InputObject { value, positions } in &objects {
        if manifest::triggers(value).is_empty() {
            continue;
        }
        let mut conversions = Vec::new();
        if has_built_in(value) {
            conversions = converter.convert(value, None);
            guard(&mut conversions, value, false, force);
        }
        let replaced = (!conversions.is_empty()).then(|| Conversion::applied(&conversions, value));
        let object = replaced.as_ref().unwrap_or(value);
        let outcomes = conversions.into_iter().map(|it| (it.index, it.outcome.map(|it| it.notes)));
        let mut migrations: HashMap<_, _> = outcomes.collect();
        let scalable = Arc::new(manifest::scalable(object));
        let to_try = match options.offline.then(|| unread::with_stand_ins(object)) {
            Some(Cow::Owned(filled)) => Arc::new(manifest::scalable(&filled)),
            _ => scalable.clone(),
        };
        let shape = refusals::object_shape(object);
        let twins = manifest::twins(&scalable);

        for (index, trigger) in scalable.spec.triggers.iter().enumerate() {
            let migration = migrations.remove(&index);
            let is_ours = manifest::is_own(trigger)
                || (trigger.is_external() && addresses.iter().any(|it| trigger.points_at(it)));
            let is_mistyped = refusals::is_mistyped(trigger);
            if migration.is_none() && !is_ours && !is_mistyped {
                skipped += usize::from(trigger.is_external());
                continue;
            }
            let migration = migration.transpose();
            let written = &manifest::triggers(object)[index];
            let adopt = || {
                if is_mistyped {
                    return Err(refusals::wrong_type(&trigger.kind, "external-push or external"));
                }
                if options.offline {
                    refusals::spelling(&manifest::triggers(value)[index])?;
                }
                shape.clone().and(refusals::trigger_shape(written))?;
                migration.clone()?;
                cluster.adopt(&to_try, index)
            };
            cases.push(Case {
                object: scalable.clone(),
                index,
                position: positions.get(index).cloned(),
                written: written.clone(),
                from_arguments,
                has_twin: twins[index],
                matched: adopt(),
                migration: migration.ok().flatten(),
            });
        }
    }
    Ok((cases, skipped))
}

fn has_built_in(object: &Value) -> bool {
    let mut types = manifest::triggers(object).iter().map(|it| manifest::text_at(it, "/type"));
    types.any(|name| SourceType::named(name.trim()).is_some())
}

/// Where the scaler is known to be. A trigger that points there is its own, whatever its `source` says.
fn own_addresses<'a>(objects: impl Iterator<Item = &'a Value>, given: &str) -> HashSet<String> {
    let scalables = objects.filter(|object| !manifest::triggers(object).is_empty());
    let triggers = scalables.flat_map(|object| manifest::scalable(object).spec.triggers);
    let addresses = triggers.filter(manifest::is_own).map(|trigger| trigger.address().to_owned());
    addresses.filter(|address| !address.is_empty()).chain([given.to_owned()]).collect()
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
