//! Manifests. A `path` is `NAMESPACE/NAME`, or `NAME` for a cluster-wide kind.

use serde_json::{Value, json};

use crate::support::Trigger;

pub fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap_or_else(|error| panic!("{error}\n{yaml}"))
}

/// The text of each fenced YAML block in a page of the manual.
pub fn yaml_blocks(page: &str) -> impl Iterator<Item = &str> {
    page.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0)
}

pub fn object(api_version: &str, kind: &str, path: &str, mut body: Value) -> Value {
    body["apiVersion"] = api_version.into();
    body["kind"] = kind.into();
    body["metadata"] = match path.split_once('/') {
        Some((namespace, name)) => json!({ "namespace": namespace, "name": name }),
        None => json!({ "name": path }),
    };
    body
}

fn map(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().copied().collect()
}

pub fn secret(path: &str, data: &[(&str, &str)]) -> Value {
    object("v1", "Secret", path, json!({ "stringData": map(data) }))
}

pub fn config_map(path: &str, data: &[(&str, &str)]) -> Value {
    object("v1", "ConfigMap", path, json!({ "data": map(data) }))
}

pub fn account(path: &str, annotations: &[(&str, &str)]) -> Value {
    let mut account = object("v1", "ServiceAccount", path, json!({}));
    account["metadata"]["annotations"] = map(annotations);
    account
}

/// A pod template with one container, `main`.
pub fn pod(env: &[Value]) -> Value {
    json!({
        "metadata": { "labels": { "app": "test" } },
        "spec": { "containers": [{ "name": "main", "image": "none", "env": env }] },
    })
}

pub fn variable(name: &str, value: &str) -> Value {
    json!({ "name": name, "value": value })
}

pub fn secret_variable(name: &str, secret: &str, key: &str) -> Value {
    json!({ "name": name, "valueFrom": { "secretKeyRef": { "name": secret, "key": key } } })
}

pub fn deployment(path: &str, template: &Value) -> Value {
    let spec = json!({ "selector": { "matchLabels": { "app": "test" } }, "template": template });
    object("apps/v1", "Deployment", path, json!({ "spec": spec }))
}

pub fn authentication(path: &str, spec: &Value) -> Value {
    let kind =
        if path.contains('/') { "TriggerAuthentication" } else { "ClusterTriggerAuthentication" };
    object("keda.sh/v1alpha1", kind, path, json!({ "spec": spec }))
}

/// An authentication's `spec` that takes each parameter from the Secret's key of the same name.
pub fn from_secret(secret: &str, parameters: &[&str]) -> Value {
    let entries =
        parameters.iter().map(|name| json!({ "parameter": name, "name": secret, "key": name }));
    json!({ "secretTargetRef": entries.collect::<Value>() })
}

/// An item of `spec.triggers`. An empty `authentication` is none.
pub fn entry(trigger: &Trigger, authentication: &str) -> Value {
    let mut entry = json!({ "type": "external-push", "metadata": trigger.scaler_metadata });
    if !authentication.is_empty() {
        entry["authenticationRef"] = json!({ "name": authentication });
    }
    entry
}

/// The ScaledObject that `trigger` names. It scales the Deployment `worker`.
pub fn scaled(trigger: &Trigger, authentication: &str) -> Value {
    scaled_by(trigger, &[entry(trigger, authentication)])
}

pub fn scaled_by(owner: &Trigger, entries: &[Value]) -> Value {
    let spec = json!({ "scaleTargetRef": { "name": "worker" }, "triggers": entries });
    let path = format!("{}/{}", owner.namespace, owner.name);
    object("keda.sh/v1alpha1", "ScaledObject", &path, json!({ "spec": spec }))
}

/// One ScaledObject for triggers that all name it, and that have no `authenticationRef`.
pub fn scaled_by_all<'a>(triggers: impl IntoIterator<Item = &'a Trigger>) -> Value {
    let triggers: Vec<_> = triggers.into_iter().collect();
    let entries: Vec<_> = triggers.iter().map(|trigger| entry(trigger, "")).collect();
    scaled_by(triggers[0], &entries)
}

pub fn scaled_job(trigger: &Trigger, template: &Value) -> Value {
    let spec =
        json!({ "jobTargetRef": { "template": template }, "triggers": [entry(trigger, "")] });
    let path = format!("{}/{}", trigger.namespace, trigger.name);
    object("keda.sh/v1alpha1", "ScaledJob", &path, json!({ "spec": spec }))
}

/// `object` with the field at a dotted path set.
pub fn set(mut object: Value, path: &str, value: impl Into<Value>) -> Value {
    let field = path.split('.').fold(&mut object, |field, step| match step.parse::<usize>() {
        Ok(index) => &mut field[index],
        Err(_) => &mut field[step],
    });
    *field = value.into();
    object
}

/// A Service Bus trigger of the object `shop/NAME`.
pub fn bus(name: &str, keys: &[(&str, &str)]) -> Trigger {
    Trigger::new("azure-servicebus").of("shop", name).and(keys)
}

/// An authentication's `spec` that takes `connection` from `secret/data/bus` in a Vault.
pub fn vault_at(address: &str, mut login: Value) -> Value {
    login["address"] = address.into();
    login["secrets"] =
        json!([{ "parameter": "connection", "path": "secret/data/bus", "key": "value" }]);
    json!({ "hashiCorpVault": login })
}
