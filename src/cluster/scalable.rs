//! The fields of a ScaledObject or ScaledJob that the scaler uses.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{AuthenticationRef, container_env::Template};

#[derive(Deserialize)]
pub(crate) struct Scalable {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ObjectMeta {
    pub(super) name: String,
    pub(super) namespace: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub(super) triggers: Vec<Trigger>,
    /// A ScaledObject's.
    pub(super) scale_target_ref: ScaleTarget,
    /// A ScaledJob's.
    pub(super) job_target_ref: Option<JobTarget>,
    /// A ScaledJob's. A ScaledObject has it in `scale_target_ref`.
    pub(super) env_source_container_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Trigger {
    #[serde(rename = "type")]
    pub(super) kind: String,
    pub(crate) metadata: BTreeMap<String, String>,
    #[serde(deserialize_with = "AuthenticationRef::if_named")]
    pub(crate) authentication_ref: Option<AuthenticationRef>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ScaleTarget {
    pub(super) api_version: String,
    pub(super) kind: String,
    pub(super) name: String,
    pub(super) env_source_container_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct JobTarget {
    pub(super) template: std::sync::Arc<Template>,
}
