//! What KEDA reports about a ScaledObject or ScaledJob.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct KedaStatus {
    conditions: Vec<Condition>,
    /// Empty until KEDA has made the HPA.
    pub(crate) hpa_name: String,
    /// One for each trigger that gave a metric at the last reconcile. That also holds with
    /// `scalingModifiers`, where the HPA itself has only the composite metric.
    external_metric_names: Vec<String>,
    /// Only with a `fallback`, by metric.
    health: BTreeMap<String, MetricHealth>,
    /// The one metric that the HPA has under `scalingModifiers`.
    pub(crate) composite_scaler_name: Option<String>,
    /// The triggers' types when KEDA last began to reconcile it. Older KEDA releases lack it.
    pub(crate) triggers_types: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MetricHealth {
    number_of_failures: u64,
}

impl KedaStatus {
    pub(crate) fn of(object: &Value) -> Self {
        let mut status = Self::deserialize(&object["status"]).unwrap_or_default();
        // KEDA updates these two only under a `fallback`, and leaves them behind when that is removed:
        // https://github.com/kedacore/keda/pull/5659
        if object["spec"]["fallback"].is_null() {
            status.health.clear();
            status.conditions.retain(|condition| condition.kind != "Fallback");
        }
        status
    }

    /// Drops all but the HPA's name and metrics.
    pub(crate) fn only_hpa(self) -> Self {
        let Self { hpa_name, mut external_metric_names, .. } = self;
        external_metric_names.shrink_to_fit();
        Self { hpa_name, external_metric_names, ..Self::default() }
    }

    /// Whether KEDA has seen the object at all.
    pub(crate) fn is_reported(&self) -> bool {
        !self.conditions.is_empty()
    }

    /// KEDA's reason, if it says that the object is not ready.
    pub(crate) fn not_ready(&self) -> Option<&str> {
        self.condition("Ready", "False")
    }

    /// The same reason, but only if KEDA could not set the object up, and not if a trigger merely fails.
    pub(crate) fn reconcile_failure(&self) -> Option<&str> {
        self.not_ready().filter(|_| self.has_reason("ScaledObjectCheckFailed"))
    }

    /// Whether some triggers fail while another is active, which leaves Ready at `Unknown`.
    pub(crate) fn is_partly_failing(&self) -> bool {
        self.has_reason("PartialTriggerError")
    }

    pub(crate) fn is_inactive(&self) -> bool {
        self.condition("Active", "False").is_some()
    }

    pub(crate) fn is_falling_back(&self) -> bool {
        self.condition("Fallback", "True").is_some()
    }

    /// The name of the metric of the trigger at `index`, if the HPA has one.
    pub(crate) fn metric(&self, index: usize) -> Option<&str> {
        let prefix = format!("s{index}-");
        self.external_metric_names.iter().map(String::as_str).find(|name| name.starts_with(&prefix))
    }

    /// How many reads of that trigger in a row have failed.
    pub(crate) fn failures(&self, index: usize) -> u64 {
        let health = self.metric(index).and_then(|name| self.health.get(name));
        health.map_or(0, |health| health.number_of_failures)
    }

    fn has_reason(&self, reason: &str) -> bool {
        self.conditions.iter().any(|condition| condition.reason == reason)
    }

    fn condition(&self, kind: &str, status: &str) -> Option<&str> {
        let found = self.conditions.iter().find(|found| found.kind == kind);
        found.filter(|found| found.status == status).map(|found| &*found.message)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_metric_and_its_failures_belong_to_a_whole_index() {
        let status = KedaStatus::of(&json!({ "spec": { "fallback": {} }, "status": {
            "externalMetricNames": ["s10-orders", "s0-cron"],
            "health": { "s10-orders": { "numberOfFailures": 2, "status": "Failing" } },
        } }));
        let found = [0, 1, 10].map(|index| (status.metric(index), status.failures(index)));
        assert_eq!(found, [(Some("s0-cron"), 0), (None, 0), (Some("s10-orders"), 2)]);
    }
}
