//! What the files do not settle, and `--offline` therefore assumes to be good: placeholders, and
//! authentications that differ under one name.

use std::{borrow::Cow, collections::HashMap};

use serde_json::Value;

use crate::{
    manifest::text_at,
    migrate::{Authentications, has_placeholder},
    trigger::{Form, keys},
};

/// A name that is valid wherever a placeholder stands for one.
const STAND_IN: &str = "placeholder";

/// The authentications to judge triggers by. One with a placeholder is left out, and so are those that
/// differ under one name, as in the folders of two environments.
pub(super) fn authentications<'a>(objects: impl Iterator<Item = &'a Value>) -> Vec<Value> {
    let mut by_name: HashMap<[String; 3], Option<Value>> = HashMap::new();
    for object in objects.filter(|object| Authentications::is_one(object)) {
        let object = with_stand_ins(object);
        let name = ["/kind", "/metadata/namespace", "/metadata/name"]
            .map(|it| text_at(&object, it).into());
        let is_plain = !has_placeholder_in(&object["spec"]);
        let kept = by_name.entry(name).or_insert_with(|| is_plain.then(|| Value::clone(&object)));
        kept.take_if(|first| first["spec"] != object["spec"]);
    }
    by_name.into_values().flatten().collect()
}

/// The object with a valid name for each placeholder in its namespace and its triggers' references.
pub(super) fn with_stand_ins(object: &Value) -> Cow<'_, Value> {
    if !has_placeholder_in(object) {
        return Cow::Borrowed(object);
    }
    let mut object = object.clone();
    replace(object.pointer_mut("/metadata/namespace"), STAND_IN);
    let triggers = object.pointer_mut("/spec/triggers").and_then(Value::as_array_mut);
    for trigger in triggers.into_iter().flatten() {
        replace(trigger.pointer_mut("/authenticationRef/name"), STAND_IN);
        let metadata = trigger.get_mut("metadata").and_then(Value::as_object_mut);
        for (typed, value) in metadata.into_iter().flatten() {
            let naming = [keys::TRIGGER_AUTHENTICATION, keys::CLUSTER_TRIGGER_AUTHENTICATION];
            if Form::split(typed).1 == Form::Secret {
                replace(Some(value), &format!("{STAND_IN}/key"));
            } else if naming.iter().any(|key| key.is_named(typed)) {
                replace(Some(value), STAND_IN);
            }
        }
    }
    Cow::Owned(object)
}

fn replace(field: Option<&mut Value>, stand_in: &str) {
    if let Some(field) = field.filter(|field| has_placeholder_in(field)) {
        *field = stand_in.into();
    }
}

fn has_placeholder_in(value: &Value) -> bool {
    match value {
        Value::String(text) => has_placeholder(text),
        Value::Array(items) => items.iter().any(has_placeholder_in),
        Value::Object(fields) => fields.values().any(has_placeholder_in),
        _ => false,
    }
}
