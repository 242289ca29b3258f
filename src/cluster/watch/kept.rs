//! What the watches keep of each kind. Most of a cluster's objects are not the scaler's.

use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use crate::{
    base::text::trim,
    keda::{Authentication, Scalable, ScaleTrigger},
    trigger::keys,
};

pub(super) trait Watched: Sized + Send + Sync + 'static {
    /// `None` for an object that is of no use to the scaler, or that it cannot read. A request for
    /// such an object fetches it by name, and gets the reason.
    fn keep(json: &[u8]) -> Option<Self>;
}

impl Watched for Scalable {
    /// Keeps every object that has an external trigger. Any of those may be meant for the scaler,
    /// which cannot know its own address. An object in which no trigger has `source` is kept only
    /// to show that error, so its job template is dropped.
    fn keep(json: &[u8]) -> Option<Self> {
        Self::trigger_types(json).find(|name| ScaleTrigger::EXTERNAL_TYPES.contains(&&**name))?;
        let mut object: Self = serde_json::from_slice(json).ok()?;
        // KEDA's conditions take a kilobyte, and only commands read them.
        object.status = object.status.only_hpa();
        let triggers = &mut object.spec.triggers;
        triggers.shrink_to_fit();
        for other in triggers.iter_mut().filter(|trigger| !trigger.is_external()) {
            other.metadata.clear();
        }
        if !names_a_source(&object) {
            object.spec.job_target_ref = None;
        }
        Some(object)
    }
}

/// Whether an object that is kept has a trigger that is surely meant for the scaler.
pub(super) fn names_a_source(object: &Scalable) -> bool {
    let mut typed_keys = object.spec.triggers.iter().flat_map(|trigger| trigger.metadata.keys());
    typed_keys.any(|key| keys::SOURCE.is_named(trim(key)))
}

/// A TriggerAuthentication that is parsed only when a trigger asks for it. Nothing in one says who
/// uses it, so all must be kept, and the text of the spec takes a tenth of the memory.
pub(super) struct LazyAuthentication {
    json: Box<str>,
    parsed: OnceLock<Option<Arc<Authentication>>>,
}

impl Watched for LazyAuthentication {
    fn keep(json: &[u8]) -> Option<Self> {
        let object: Value = serde_json::from_slice(json).ok()?;
        let metadata = &object["metadata"];
        let namespace = metadata["namespace"].as_str().unwrap_or_default();
        let kept = json!({
            "metadata": { "name": metadata["name"], "namespace": namespace },
            "spec": object.get("spec")?,
        });
        Some(Self { json: kept.to_string().into(), parsed: OnceLock::new() })
    }
}

impl LazyAuthentication {
    pub(super) fn get(&self) -> Option<Arc<Authentication>> {
        self.parsed.get_or_init(|| serde_json::from_str(&self.json).ok()).clone()
    }
}
