//! A manifest's ScaledObjects and ScaledJobs, and their triggers.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::document::{is_keda, text_at, without_nulls};
use crate::{
    base::{ErrorKind, Result, quote, text},
    keda::{AuthenticationRef, KedaStatus, Kind, ObjectMeta, Scalable, ScaleTrigger},
    source::{SCHEMAS, SourceType},
    trigger::{is_from_env, keys},
};

/// Empty for anything but a ScaledObject or a ScaledJob.
pub(crate) fn triggers(object: &Value) -> &[Value] {
    let triggers = object["spec"]["triggers"].as_array();
    triggers
        .filter(|_| is_keda(object, &[Kind::SCALED_OBJECT, Kind::SCALED_JOB]))
        .map_or(&[], Vec::as_slice)
}

/// A ScaledObject or ScaledJob as the server would read it. It has exactly the triggers that
/// [`triggers`] gives, less any key that [`metadata`] refuses.
pub(crate) fn scalable(object: &Value) -> Scalable {
    let fields = |value: &Value| value.as_object().cloned().unwrap_or_default();
    let triggers = triggers(object).iter().map(|written| {
        let mut trigger = fields(written);
        trigger.insert("metadata".into(), metadata_entries(written).flatten().collect());
        trigger
    });
    let mut spec = fields(&object["spec"]);
    spec.insert("triggers".into(), triggers.collect());
    let mut metadata = fields(&object["metadata"]);
    // A saved copy's UID may be another cluster's. With none, a ScaledJob's Jobs are found by name.
    metadata.shift_remove("uid");
    let stored = Value::from_iter([
        ("kind", Value::from(text_at(object, "/kind"))),
        ("metadata", metadata.into()),
        ("spec", spec.into()),
    ]);
    let parsed = serde_json::from_value(without_nulls(stored)).unwrap_or_default();
    Scalable { status: KedaStatus::of(object), ..parsed }
}

/// A trigger's `authenticationRef`.
pub(crate) fn reference(trigger: &Value) -> Option<AuthenticationRef> {
    let given = without_nulls(trigger["authenticationRef"].clone());
    AuthenticationRef::if_named(given).unwrap_or_default()
}

/// A trigger's metadata as the strings that Kubernetes requires.
pub(crate) fn metadata(trigger: &Value) -> Result<BTreeMap<String, String>> {
    metadata_entries(trigger).collect()
}

/// An unquoted number or boolean is taken for its text, but not as a name: YAML has already turned
/// `007` into 7, and `no` into false.
fn metadata_entries(trigger: &Value) -> impl Iterator<Item = Result<(String, String)>> {
    let is_name = |typed| {
        is_from_env(typed)
            || SCHEMAS.iter().filter_map(|schema| schema.key(typed)).any(|key| key.is_name)
    };
    trigger["metadata"].as_object().into_iter().flatten().map(move |(key, value)| {
        let text = match value {
            Value::String(text) => text.clone(),
            Value::Null => String::new(),
            Value::Number(_) | Value::Bool(_) if !is_name(key) => value.to_string(),
            _ => {
                let problem =
                    format!("the value of {} is not a string; put it in quotes", quote(key));
                return Err(ErrorKind::Invalid.error(problem));
            }
        };
        Ok((key.clone(), text))
    })
}

/// The source that a trigger's `source` key names.
pub(crate) fn named_source(trigger: &ScaleTrigger) -> Option<&'static SourceType> {
    let mut given = trigger.metadata.iter().filter(|(key, _)| keys::SOURCE.is_named(key));
    given.find_map(|(_, name)| SourceType::named(text::trim(name)))
}

/// Whether an external trigger is meant for this scaler, even if its `source` is wrong.
pub(crate) fn is_own(trigger: &ScaleTrigger) -> bool {
    trigger.is_external()
        && (named_source(trigger).is_some() || trigger.address().contains("queue-scaler"))
}

/// For each trigger, whether a request cannot tell it from one that has another authentication.
pub(crate) fn twins(object: &Scalable) -> Vec<bool> {
    // Triggers are grouped by what their requests hold. Two with different authentications are enough
    // to show that every trigger of a group has a twin, so no more are kept.
    let mut alike: HashMap<Vec<_>, Vec<&ScaleTrigger>> = HashMap::new();
    for trigger in object.spec.triggers.iter().filter(|trigger| is_own(trigger)) {
        let group = alike.entry(trigger.fixed_metadata().collect()).or_default();
        if group.len() < 2
            && group.iter().all(|other| other.authentication_ref != trigger.authentication_ref)
        {
            group.push(trigger);
        }
    }
    let has_twin = |own: &ScaleTrigger| {
        let mut others = alike.get(&own.fixed_metadata().collect::<Vec<_>>()).into_iter().flatten();
        others.any(|other| own.has_other_authentication(other))
    };
    object.spec.triggers.iter().map(has_twin).collect()
}

/// Such as `ScaledObject shop/worker`.
pub(crate) fn name(object: &Scalable) -> String {
    let path = format!("{}/{}", object.metadata.namespace, object.metadata.name);
    format!("{} {}", object.kind, path.trim_start_matches('/').escape_debug())
}

/// Such as `ScaledObject shop/worker, trigger 2`.
pub(crate) fn describe(object: &Scalable, index: usize) -> String {
    format!("{}, trigger {}", name(object), index + 1)
}

/// A trigger's namespace and name in a table, where the name is like `worker` or `sj/worker#2`.
pub(crate) fn cells(object: &Scalable, index: usize) -> [String; 2] {
    let kind = if object.is_job() { "sj/" } else { "" };
    let number =
        if object.spec.triggers.len() > 1 { format!("#{}", index + 1) } else { String::new() };
    let ObjectMeta { namespace, name, .. } = &object.metadata;
    [namespace.escape_debug().to_string(), format!("{kind}{}{number}", name.escape_debug())]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_with_an_unexpected_shape_costs_no_other_field_and_moves_no_trigger() {
        let mut object = json!({
            "apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject",
            "metadata": { "name": 2024, "namespace": "shop", "uid": "saved" },
            "spec": { "scaleTargetRef": "worker", "triggers": [
                "cron", { "type": "external", "metadata": { "value": 5 }, "authenticationRef": "bus" },
            ] },
        });
        let Scalable { metadata, spec, .. } = scalable(&object);
        assert_eq!([&*metadata.name, &*metadata.namespace, &*metadata.uid], ["", "shop", ""]);
        assert!(spec.triggers[1].is_external() && spec.triggers[1].metadata["value"] == "5");

        object["apiVersion"] = "example.com/v1".into();
        assert!(scalable(&object).spec.triggers.is_empty());
    }
}
