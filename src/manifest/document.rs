//! Kubernetes objects as plain values.

use serde_json::Value;

use crate::keda::Kind;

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

pub(crate) fn is_list(document: &Value) -> bool {
    text_at(document, "/kind").ends_with("List") && document["items"].is_array()
}

/// Whether the API server wrote it, as for `kubectl get -o yaml`.
pub(crate) fn is_from_cluster(object: &Value) -> bool {
    ["/metadata/uid", "/metadata/resourceVersion"].iter().any(|at| !text_at(object, at).is_empty())
}

/// Empty where there is no string. `pointer` has only field names, with nothing to unescape, so this
/// makes none of the copies that `Value::pointer` does.
pub(crate) fn text_at<'a>(value: &'a Value, pointer: &str) -> &'a str {
    pointer
        .split('/')
        .skip(1)
        .fold(value, |value, field| &value[field])
        .as_str()
        .unwrap_or_default()
}

pub(crate) fn is_keda(object: &Value, kinds: &[Kind]) -> bool {
    text_at(object, "/apiVersion").starts_with("keda.sh/")
        && kinds.iter().any(|kind| kind.name == text_at(object, "/kind"))
}

/// Whether a ScaledObject or ScaledJob lacks what every whole one has, as a patch does.
pub(crate) fn is_partial(object: &Value) -> bool {
    let lacks = |field: &str| object["spec"][field].is_null();
    is_keda(object, &[Kind::SCALED_OBJECT, Kind::SCALED_JOB])
        && (lacks("triggers") || (lacks("scaleTargetRef") && lacks("jobTargetRef")))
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
