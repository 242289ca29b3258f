//! What the API server or KEDA refuses in a trigger, before the scaler is ever asked.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{
    base::{Error, ErrorKind, Result, quote},
    keda::{AuthenticationRef, JobTarget, ScaleTarget, ScaleTrigger},
    manifest::{self, text_at},
    migrate::has_placeholder,
    source::SourceType,
};

/// Whether a trigger is written for the scaler, but with a `type` under which KEDA does not call it.
pub(super) fn is_mistyped(trigger: &ScaleTrigger) -> bool {
    let is_known = trigger.is_external() || SourceType::named(&trigger.kind).is_some();
    let is_addressed = !trigger.address().is_empty() && manifest::named_source(trigger).is_some();
    is_addressed && !is_known && !has_placeholder(&trigger.kind)
}

pub(super) fn wrong_type(given: &str, right: &str) -> Error {
    ErrorKind::Invalid.error(format!("KEDA has no trigger of type {}; write {right}", quote(given)))
}

/// Refuses an object with a field that the scaler needs and cannot read.
pub(super) fn object_shape(object: &Value) -> Result<()> {
    require_shape::<Map<String, Value>>(object, "metadata")?;
    require_shape::<String>(&object["metadata"], "name")?;
    require_shape::<String>(&object["metadata"], "namespace")?;
    require_shape::<ScaleTarget>(&object["spec"], "scaleTargetRef")?;
    require_shape::<JobTarget>(&object["spec"], "jobTargetRef")?;
    require_shape::<String>(&object["spec"], "envSourceContainerName")
}

/// The same for one trigger.
pub(super) fn trigger_shape(trigger: &Value) -> Result<()> {
    manifest::metadata(trigger)?;
    require_shape::<AuthenticationRef>(trigger, "authenticationRef")?;
    require_shape::<String>(trigger, "metricType")
}

/// serde's own text is left out, because it could quote a credential.
fn require_shape<T: DeserializeOwned>(parent: &Value, field: &str) -> Result<()> {
    let given = manifest::without_nulls(parent[field].clone());
    serde_json::from_value::<Option<T>>(given).map(drop).map_err(|_| {
        ErrorKind::Invalid.error(format!(
            "{field} has an unexpected shape; see what kubectl apply --dry-run=server says"
        ))
    })
}

/// Refuses what the scaler could read, but would never be sent. Takes the trigger as its file has it.
pub(super) fn spelling(trigger: &Value) -> Result<()> {
    let kind = text_at(trigger, "/type");
    if let Some(source) = SourceType::named(kind).filter(|source| source.schema.name != kind) {
        return Err(wrong_type(kind, source.schema.name));
    }
    let mut metadata = trigger["metadata"].as_object().into_iter().flatten();
    if let Some((key, _)) = metadata.find(|(_, value)| value.is_number() || value.is_boolean()) {
        return Err(ErrorKind::Invalid.error(format!(
            "the value of {} is not a string, which the API server refuses; put it in quotes",
            quote(key)
        )));
    }
    let metric_type = text_at(trigger, "/metricType");
    if !["", "AverageValue", "Value"].contains(&metric_type) && !has_placeholder(metric_type) {
        return Err(ErrorKind::Invalid.error(format!(
            "KEDA refuses metricType {} for this trigger; use AverageValue or Value",
            quote(metric_type)
        )));
    }
    Ok(())
}
