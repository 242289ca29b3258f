//! Workloads and their pod templates, as far as they give variables and a ServiceAccount.

use std::sync::Arc;

use serde::Deserialize;

use super::{Kind, lenient::or_default};

/// A reference to a workload.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ScaleTarget {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) name: String,
    pub(crate) env_source_container_name: String,
}

impl ScaleTarget {
    /// As in KEDA, the default is `Deployment` whatever `apiVersion` is.
    pub(crate) fn kind(&self) -> &str {
        if self.kind.is_empty() { "Deployment" } else { &self.kind }
    }
}

/// Any kind of scale target.
#[derive(Deserialize)]
pub(crate) struct Workload {
    #[serde(default)]
    pub(crate) spec: WorkloadSpec,
}

#[derive(Default, Deserialize)]
pub(crate) struct WorkloadSpec {
    /// A custom kind may have none, or something else by that name.
    #[serde(default, deserialize_with = "or_default")]
    pub(crate) template: Arc<Template>,
    /// The workload that an Argo Rollout takes its template from.
    #[serde(default, rename = "workloadRef", deserialize_with = "or_default")]
    pub(crate) workload_ref: Option<Box<ScaleTarget>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Template {
    pub(crate) spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodSpec {
    pub(crate) containers: Vec<Container>,
    pub(crate) service_account_name: String,
    /// The older name of the field above.
    pub(crate) service_account: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Container {
    pub(crate) name: String,
    pub(crate) env: Vec<EnvVar>,
    pub(crate) env_from: Vec<EnvFrom>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct EnvVar {
    pub(crate) name: String,
    pub(crate) value: String,
    pub(crate) value_from: Option<EnvSource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct EnvFrom {
    pub(crate) prefix: String,
    #[serde(flatten)]
    pub(crate) source: EnvSource,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct EnvSource {
    #[serde(rename = "secretKeyRef", alias = "secretRef")]
    secret: Option<KeySelector>,
    #[serde(rename = "configMapKeyRef", alias = "configMapRef")]
    config_map: Option<KeySelector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct KeySelector {
    pub(crate) name: String,
    pub(crate) key: String,
    pub(crate) optional: bool,
}

impl EnvSource {
    pub(crate) fn selector(&self) -> Option<(Kind, &KeySelector)> {
        let secret = self.secret.as_ref().map(|selector| (Kind::SECRET, selector));
        secret.or_else(|| self.config_map.as_ref().map(|selector| (Kind::CONFIG_MAP, selector)))
    }
}
