//! The kinds of object that the scaler reads or writes.

use std::borrow::Cow;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kind {
    pub(crate) api_version: Cow<'static, str>,
    pub(crate) name: Cow<'static, str>,
    pub(crate) plural: Cow<'static, str>,
}

impl Kind {
    pub(crate) const SCALED_OBJECT: Self =
        Self::new("keda.sh/v1alpha1", "ScaledObject", "scaledobjects");
    pub(crate) const SCALED_JOB: Self = Self::new("keda.sh/v1alpha1", "ScaledJob", "scaledjobs");
    pub(crate) const AUTHENTICATION: Self =
        Self::new("keda.sh/v1alpha1", "TriggerAuthentication", "triggerauthentications");
    pub(crate) const CLUSTER_AUTHENTICATION: Self = Self::new(
        "keda.sh/v1alpha1",
        "ClusterTriggerAuthentication",
        "clustertriggerauthentications",
    );
    pub(crate) const SECRET: Self = Self::new("v1", "Secret", "secrets");
    pub(crate) const CONFIG_MAP: Self = Self::new("v1", "ConfigMap", "configmaps");
    pub(crate) const SERVICE_ACCOUNT: Self = Self::new("v1", "ServiceAccount", "serviceaccounts");
    pub(crate) const JOB: Self = Self::new("batch/v1", "Job", "jobs");
    pub(crate) const DEPLOYMENT: Self = Self::new("apps/v1", "Deployment", "deployments");
    pub(crate) const STATEFUL_SET: Self = Self::new("apps/v1", "StatefulSet", "statefulsets");
    pub(crate) const EVENT: Self = Self::new("events.k8s.io/v1", "Event", "events");
    pub(crate) const HPA: Self =
        Self::new("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers");

    const fn new(api_version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self {
            api_version: Cow::Borrowed(api_version),
            name: Cow::Borrowed(name),
            plural: Cow::Borrowed(plural),
        }
    }

    /// ScaledObject or ScaledJob, by any name that kubectl takes for it.
    pub(crate) fn scalable(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().trim_end_matches(".keda.sh") {
            "scaledobject" | "scaledobjects" | "so" => Some(Self::SCALED_OBJECT),
            "scaledjob" | "scaledjobs" | "sj" => Some(Self::SCALED_JOB),
            _ => None,
        }
    }

    /// As RBAC and kubectl name it.
    pub(crate) fn resource(&self) -> String {
        match self.api_version.split_once('/') {
            Some((group, _)) => format!("{}.{group}", self.plural),
            None => self.plural.to_string(),
        }
    }
}
