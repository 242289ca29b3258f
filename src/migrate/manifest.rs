//! Manifests that `check` and `migrate` are given, kept as plain values so that nothing is lost.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{
    base::{
        error::{ErrorKind, Result},
        text::{self, quote},
    },
    source::{SourceType, schemas},
    trigger::{is_from_env, keys},
};

/// Every object in the documents, with the items of lists in place of the lists.
pub(crate) fn objects(documents: &mut [Value]) -> Vec<&mut Value> {
    let mut found = Vec::new();
    for document in documents {
        if !is_list(document) {
            found.push(document);
        } else if let Some(items) = document.get_mut("items").and_then(Value::as_array_mut) {
            found.extend(objects(items));
        }
    }
    found
}

fn is_list(document: &Value) -> bool {
    text_at(document, "/kind").ends_with("List") && document["items"].is_array()
}

/// Empty where there is no string.
pub(crate) fn text_at<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub(crate) fn is_keda(object: &Value, kinds: &[&str]) -> bool {
    text_at(object, "/apiVersion").starts_with("keda.sh/")
        && kinds.contains(&text_at(object, "/kind"))
}

/// Empty for anything but a ScaledObject or a ScaledJob.
pub(crate) fn triggers(object: &Value) -> &[Value] {
    let triggers = object.pointer("/spec/triggers").and_then(Value::as_array);
    triggers.filter(|_| is_keda(object, &["ScaledObject", "ScaledJob"])).map_or(&[], Vec::as_slice)
}

pub(crate) fn is_job(object: &Value) -> bool {
    text_at(object, "/kind") == "ScaledJob"
}

pub(crate) fn has_formula(object: &Value) -> bool {
    !text_at(object, "/spec/advanced/scalingModifiers/formula").is_empty()
}

/// The source of one of KEDA's built-in triggers that this scaler replaces.
pub(crate) fn built_in_source(trigger: &Value) -> Option<&'static SourceType> {
    SourceType::named(text_at(trigger, "/type"))
}

/// Whether an external trigger is meant for this scaler, even if its `source` is wrong.
pub(crate) fn is_own(trigger: &Value) -> bool {
    let mut metadata = trigger["metadata"].as_object().into_iter().flatten();
    let names_source = metadata.any(|(key, value)| {
        keys::SOURCE.is_named(key) && SourceType::named(text::trim(text_at(value, ""))).is_some()
    });
    matches!(text_at(trigger, "/type"), "external" | "external-push")
        && (names_source || text_at(trigger, "/metadata/scalerAddress").contains("queue-scaler"))
}

/// Such as `ScaledObject shop/worker, trigger 2`.
pub(crate) fn describe(object: &Value, index: usize) -> String {
    let path =
        [text_at(object, "/metadata/namespace"), text_at(object, "/metadata/name")].join("/");
    format!(
        "{} {}, trigger {}",
        text_at(object, "/kind"),
        path.trim_start_matches('/').escape_debug(),
        index + 1
    )
}

/// A trigger's metadata as the strings that Kubernetes requires. An unquoted number or boolean is
/// taken for its text, but not as a name: YAML has already turned `007` into 7, and `no` into false.
pub(crate) fn metadata(trigger: &Value) -> Result<BTreeMap<String, String>> {
    let entries = trigger["metadata"].as_object().into_iter().flatten().map(|(key, value)| {
        let is_name = is_from_env(key)
            || schemas().iter().any(|schema| schema.key(key).is_some_and(|key| key.is_name));
        let text = match value {
            Value::String(text) => text.clone(),
            Value::Null => String::new(),
            Value::Number(_) | Value::Bool(_) if !is_name => value.to_string(),
            _ => {
                return Err(ErrorKind::Invalid.error(format!(
                    "the value of {} is not a string; put it in quotes",
                    quote(key)
                )));
            }
        };
        Ok((key.clone(), text))
    });
    entries.collect()
}

/// Whether a request cannot tell trigger `index` from another that has another authentication.
pub(crate) fn has_twin(object: &Value, index: usize) -> bool {
    let literal = |trigger: &Value| {
        let mut metadata = metadata(trigger).unwrap_or_default();
        metadata.retain(|key, _| !is_from_env(key));
        metadata
    };
    let (all, own) = (triggers(object), &triggers(object)[index]);
    let named = |key: &String| {
        keys::TRIGGER_AUTHENTICATION.is_named(key)
            || keys::CLUSTER_TRIGGER_AUTHENTICATION.is_named(key)
    };
    let shown = literal(own);
    !shown.keys().any(named)
        && all.iter().any(|other| {
            authentication_ref(other) != authentication_ref(own)
                && is_own(other)
                && literal(other) == shown
        })
}

/// The kind and name that a trigger's `authenticationRef` gives.
pub(crate) fn authentication_ref(trigger: &Value) -> Option<(&str, &str)> {
    let (kind, name) =
        (text_at(trigger, "/authenticationRef/kind"), text_at(trigger, "/authenticationRef/name"));
    (!name.is_empty())
        .then_some((if kind.is_empty() { "TriggerAuthentication" } else { kind }, name))
}

/// As the API server would store it, for which an empty field is an absent one.
pub(crate) fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key, without_nulls(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}
