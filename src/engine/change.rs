//! A change in what a trigger tells KEDA, and its line in the log.

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};
use tracing::{field::display, info, warn};

use super::{
    ObjectName,
    health::{Health, HealthSummary, ReadState},
};
use crate::source::Adjustment;

/// One change in a trigger's health. It is kept small, because each trigger may keep twenty.
#[derive(Clone)]
pub(super) struct Change {
    pub(super) kind: ChangeKind,
    /// What the trigger became, if its activity changed too.
    pub(super) became_active: Option<bool>,
    /// Why it happened. For the end of an adjustment, this is the adjustment that ended.
    pub(super) reason: Option<Arc<Reason>>,
    unix_seconds: u32,
    /// NaN if the trigger gave no value.
    value: f64,
    age_seconds: u16,
}

const _: () = assert!(size_of::<Change>() <= 24);

/// A change, as the status shows it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ChangeStatus {
    /// In RFC 3339.
    pub(crate) time: String,
    /// A word or two, such as `inactive`.
    pub(crate) change: String,
    /// The value at the time of the change. It and the age are `None` if the trigger gave no value.
    pub(crate) value: Option<f64>,
    /// The value's age at the time of the change.
    pub(crate) age_seconds: Option<f64>,
    pub(crate) reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ChangeKind {
    /// The trigger became active or inactive, and nothing else changed.
    Activity,
    Failing,
    Stale,
    /// It is no longer failing or stale.
    Recovered,
    LowerBound,
    /// It is no longer a lower bound.
    Exact,
    Adjusted,
    Unadjusted,
    MetricMissing,
    MetricRestored,
}

#[derive(PartialEq)]
pub(super) enum Reason {
    /// An error without the cloud's own words, which differ at each request. The log has those.
    Fault(Box<str>),
    Adjustment(Arc<Adjustment>),
}

impl Change {
    /// The changes from `before` to `health`. A trigger's first answer is a change only if it is
    /// not the cloud's plain and exact count. Otherwise each start of the scaler would log a line
    /// for every trigger.
    pub(super) fn since(before: &HealthSummary, health: &Health) -> Vec<Self> {
        let now = health.summary();
        let read = (now.read != before.read).then_some(match (now.read, before.read) {
            (ReadState::Failing(_), _) => ChangeKind::Failing,
            (ReadState::Stale, _) => ChangeKind::Stale,
            (ReadState::LowerBound, _) => ChangeKind::LowerBound,
            (ReadState::Healthy, ReadState::LowerBound) => ChangeKind::Exact,
            (ReadState::Healthy, _) => ChangeKind::Recovered,
        });
        let adjustment = match (&before.adjustment, &now.adjustment) {
            (Some(old), Some(new)) if old.reason == new.reason => None,
            (_, Some(_)) => Some(ChangeKind::Adjusted),
            (Some(_), None) => Some(ChangeKind::Unadjusted),
            (None, None) => None,
        };
        let metric = match (before.lacks_metric, now.lacks_metric) {
            (false, true) => Some(ChangeKind::MetricMissing),
            (true, false) => Some(ChangeKind::MetricRestored),
            _ => None,
        };
        let became_active = now.active.filter(|now| before.active.is_some_and(|was| was != *now));
        let only_activity = became_active.map(|_| ChangeKind::Activity);

        let kinds = [read, adjustment, metric].into_iter().flatten();
        let mut changes: Vec<_> = kinds.map(|kind| Self::new(kind, before, health)).collect();
        if changes.is_empty() {
            changes.extend(only_activity.map(|kind| Self::new(kind, before, health)));
        }
        if let Some(last) = changes.last_mut() {
            last.became_active = became_active;
        }
        changes
    }

    fn new(kind: ChangeKind, before: &HealthSummary, health: &Health) -> Self {
        let fault = |text: &str| Reason::Fault(text.into());
        let read_fault =
            || health.read_error().map(|it| fault(&it.without_cloud_text().to_string()));
        let adjustment = || health.adjustment().cloned().map(Reason::Adjustment);
        let reason = match kind {
            ChangeKind::Activity => read_fault().or_else(adjustment),
            ChangeKind::Failing | ChangeKind::Stale | ChangeKind::LowerBound => read_fault(),
            ChangeKind::Adjusted => adjustment(),
            ChangeKind::Unadjusted => before.adjustment.clone().map(Reason::Adjustment),
            ChangeKind::MetricMissing => health.missing_metric.as_deref().map(fault),
            ChangeKind::Recovered | ChangeKind::Exact | ChangeKind::MetricRestored => None,
        };
        let reading = health.answer().map(|answer| &answer.reading);
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            kind,
            became_active: None,
            reason: reason.map(Arc::new),
            unix_seconds: now.as_secs().try_into().unwrap_or(u32::MAX),
            value: reading.map_or(f64::NAN, |reading| reading.value),
            age_seconds: reading.map_or(0, |it| it.age().as_secs().try_into().unwrap_or(u16::MAX)),
        }
    }

    /// In RFC 3339.
    pub(super) fn time(&self) -> String {
        let time = UNIX_EPOCH + Duration::from_secs(self.unix_seconds.into());
        humantime::format_rfc3339_seconds(time).to_string()
    }

    pub(super) fn value(&self) -> Option<f64> {
        Some(self.value).filter(|value| !value.is_nan())
    }

    pub(super) fn activity(&self) -> Option<&'static str> {
        self.became_active.map(|active| if active { "active" } else { "inactive" })
    }

    pub(super) fn status(&self) -> ChangeStatus {
        let words: Vec<_> = self.activity().into_iter().chain(self.kind.label()).collect();
        let reason = self.reason.as_ref().filter(|_| self.kind != ChangeKind::Unadjusted);
        ChangeStatus {
            time: self.time(),
            change: words.join(", "),
            value: self.value(),
            age_seconds: self.value().map(|_| self.age_seconds.into()),
            reason: reason.map(|reason| reason.text().into()),
        }
    }
}

impl ChangeKind {
    fn label(self) -> Option<&'static str> {
        Some(match self {
            Self::Activity => return None,
            Self::Failing => "failing",
            Self::Stale => "stale",
            Self::Recovered => "recovered",
            Self::LowerBound => "lower bound",
            Self::Exact => "exact",
            Self::Adjusted => "adjusted",
            Self::Unadjusted => "plain count",
            Self::MetricMissing => "not in the HPA",
            Self::MetricRestored => "in the HPA",
        })
    }

    /// Logs a change that has led to `health`. `skipped` is the number of earlier changes that the
    /// rate limit kept out of the log.
    pub(super) fn log(self, object: &ObjectName, metric: &str, health: &Health, skipped: u32) {
        let answer = health.answer();
        let value = answer.map(|it| it.reading.value);
        let active = answer.map(|it| it.active);
        let age = answer.map(|answer| answer.reading.age().as_secs());
        let error = health.read_error();
        let class = error.as_ref().filter(|_| answer.is_none()).map(|error| error.kind().label());
        let error = error.map(display);
        let adjustment = health.adjustment();
        let reason = adjustment.map(|adjustment| display(&adjustment.text));
        let skipped = (skipped > 0).then_some(skipped);
        let (is_warning, message) = match self {
            Self::Activity if active == Some(true) => (false, "the trigger is active"),
            Self::Activity => (false, "the trigger is inactive"),
            Self::Failing => (true, "the trigger fails"),
            Self::Stale => (true, "a stale value answers"),
            Self::Recovered => (false, "the trigger reads again"),
            Self::LowerBound => (true, "the value is a lower bound"),
            Self::Exact => (false, "the value is exact again"),
            Self::Adjusted => (
                adjustment.is_some_and(|adjustment| adjustment.is_warning),
                "the value is not the cloud's plain count",
            ),
            Self::Unadjusted => (false, "the value is the cloud's plain count again"),
            Self::MetricMissing => (true, health.missing_metric.as_deref().unwrap_or_default()),
            Self::MetricRestored => (false, "the HPA no longer lacks the metric"),
        };
        if is_warning {
            warn!(%object, metric, value, age, active, skipped, class, error, reason, "{message}");
        } else {
            info!(%object, metric, value, age, active, skipped, class, error, reason, "{message}");
        }
    }
}

impl Reason {
    pub(super) fn text(&self) -> &str {
        match self {
            Self::Fault(text) => text,
            Self::Adjustment(adjustment) => &adjustment.text,
        }
    }

    pub(super) fn adjustment(&self) -> Option<&Adjustment> {
        match self {
            Self::Fault(_) => None,
            Self::Adjustment(adjustment) => Some(adjustment),
        }
    }
}
