//! Every trigger's state, for `/triggers`, `queue-scaler status` and the gauges. It asks no cloud,
//! and changes nothing.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Engine, HealthState, ObjectName,
    change::ChangeStatus,
    health::Health,
    state::{TriggerState, Usage},
};
use crate::{source::Parts, trigger::Unit};

/// A replica that KEDA has not called for this long is a standby. It is ten of KEDA's default
/// polling intervals.
const STANDBY_AFTER: Duration = Duration::from_mins(5);
const OLD_STREAM: &str = ". If its variable has been changed, KEDA's stream still has the old value; edit the object, or run the scaler with --kubernetes";

#[derive(Serialize, Deserialize)]
pub(crate) struct StatusPage {
    /// Worst first.
    pub(crate) triggers: Vec<TriggerStatus>,
    /// Whether KEDA has no stream open here, and has not called lately.
    pub(crate) standby: bool,
}

/// All of its text comes from literal metadata or from errors, so none of it is secret.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TriggerStatus {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) source: Option<String>,
    /// Tells an object's triggers apart.
    pub(crate) metric: String,
    pub(crate) state: HealthState,
    /// The last value that was read. It, `active` and `age_seconds` are `None` if there never was
    /// one.
    pub(crate) value: Option<f64>,
    pub(crate) active: Option<bool>,
    /// The value's age, counted from when the cloud sampled it.
    pub(crate) age_seconds: Option<f64>,
    /// Whether the true value may be higher.
    pub(crate) lower_bound: bool,
    /// Why the value is stale, a lower bound, or not the cloud's plain count.
    pub(crate) reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unit: Option<Unit>,
    #[serde(default, skip_serializing_if = "Parts::is_empty")]
    pub(crate) parts: Parts,
    pub(crate) error: Option<String>,
    /// A warning that KEDA calls in plain text, where it should use TLS.
    pub(crate) warning: Option<String>,
    /// Whether a stream is open.
    pub(crate) streamed: bool,
    /// Oldest first. Only the page of one object has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) changes: Vec<ChangeStatus>,
}

/// Which triggers a page shows. The default is all.
#[derive(Default)]
pub(crate) struct StatusFilter {
    pub(crate) namespace: Option<String>,
    /// The name of a ScaledObject or ScaledJob.
    pub(crate) name: Option<String>,
}

impl StatusFilter {
    fn admits(&self, object: &ObjectName) -> bool {
        self.namespace
            .as_deref()
            .is_none_or(|namespace| namespace.eq_ignore_ascii_case(&object.namespace))
            && self.name.as_deref().is_none_or(|name| name.eq_ignore_ascii_case(&object.name))
    }
}

impl Engine {
    pub(crate) fn status(&self, filter: &StatusFilter) -> StatusPage {
        let mut page = StatusPage { triggers: Vec::new(), standby: true };
        self.visit_triggers(|trigger, usage, health| {
            page.standby &= usage.streams == 0 && usage.asked.elapsed() >= STANDBY_AFTER;
            if filter.admits(&trigger.object) {
                let changes = if filter.name.is_some() { trigger.changes() } else { Vec::new() };
                page.triggers.push(TriggerStatus::of(trigger, usage, health, changes));
            }
        });
        page.triggers.sort_unstable_by(|a, b| a.rank().cmp(&b.rank()));
        page
    }

    pub(super) fn visit_triggers(&self, mut visit: impl FnMut(&TriggerState, &Usage, &Health)) {
        for (trigger, usage) in self.registry.current() {
            // Without a stream, what KEDA was last told is all that counts.
            let health = match usage.streams {
                0 => trigger.health.lock().clone(),
                _ => trigger.health_with_latest(),
            };
            visit(&trigger, &usage, &health);
        }
    }
}

impl TriggerStatus {
    fn of(
        trigger: &TriggerState,
        usage: &Usage,
        health: &Health,
        changes: Vec<ChangeStatus>,
    ) -> Self {
        let may_be_outdated = usage.streams > 0 && usage.matched.is_none() && trigger.has_from_env;
        let hint = if may_be_outdated && health.is_refused() { OLD_STREAM } else { "" };
        let last = health.last.as_ref();
        let reading = last.map(|last| &last.reading);
        let inexact = reading.and_then(|reading| reading.quality.reason());
        let adjustment = last.and_then(|last| last.adjustment.as_ref());
        Self {
            namespace: trigger.object.namespace.clone().into(),
            name: trigger.object.name.clone().into(),
            source: trigger.source.map(Into::into),
            metric: trigger.metric.clone().into(),
            state: health.state(),
            value: reading.map(|reading| reading.value),
            active: last.map(|last| last.active),
            age_seconds: reading.map(|reading| reading.age().as_millis() as f64 / 1e3),
            lower_bound: reading.is_some_and(|reading| reading.quality.is_lower_bound()),
            reason: inexact.map(|it| it.to_string()).or_else(|| Some(adjustment?.text.to_string())),
            error: health.error().map(|error| error + hint),
            warning: trigger.plaintext.text().map(Into::into),
            unit: trigger.unit,
            parts: last.map(|last| last.parts.clone()).unwrap_or_default(),
            streamed: usage.streams > 0,
            changes,
        }
    }

    fn rank(&self) -> (HealthState, &str, &str, &str) {
        (self.state, &self.namespace, &self.name, &self.metric)
    }
}

#[cfg(test)]
mod tests;
