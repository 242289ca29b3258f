//! What is kept about one trigger between calls.

use std::sync::Arc;

use parking_lot::{Mutex, Once};
use tokio::time::Instant;
use tracing::warn;

use super::{
    ObjectName,
    change::{Change, ChangeStatus},
    formula::FormulaReload,
    health::Health,
    history::History,
    plaintext::PlaintextWarning,
};
use crate::{
    base::{Fingerprint, Result, Signal},
    cluster::{Match, Presence},
    resolve::{Caller, Trust},
    source::{Advice, Answer, MetricSpec, SCHEMAS, Source},
    trigger::{Metadata, Request, Schema, Settings, Unit, is_from_env},
};

/// A trigger that is ready to answer calls and streams.
pub(super) struct ResolvedTrigger {
    pub(super) source: Arc<dyn Source>,
    pub(super) schema: &'static Schema,
    pub(super) version: [Fingerprint; 2],
}

pub(super) struct TriggerState {
    pub(super) object: ObjectName,
    /// `None` if the metadata names no source.
    pub(super) source: Option<&'static str>,
    /// The metric's name as GetMetricSpec gives it. It comes from literal metadata only.
    pub(super) metric: Box<str>,
    pub(super) unit: Option<Unit>,
    /// Equal for requests that differ only in `FromEnv` keys, whether or not they were matched.
    pub(super) fingerprint_without_env: Fingerprint,
    pub(super) has_from_env: bool,
    pub(super) resolved: Mutex<Option<Arc<ResolvedTrigger>>>,
    warned: Once,
    pub(super) plaintext: PlaintextWarning,
    pub(super) health: Mutex<Health>,
    /// `None` until the first change. Whoever needs both locks takes that of `health` first.
    pub(super) history: Mutex<Option<Box<History>>>,
    pub(super) usage: Mutex<Usage>,
    pub(super) formula_reload: FormulaReload,
    /// Sent whenever a call is told "inactive", so that streams push the next activity.
    pub(super) told_inactive: Signal,
}

/// Whether KEDA still wants the trigger.
#[derive(Clone)]
pub(super) struct Usage {
    pub(super) asked: Instant,
    pub(super) streams: u32,
    /// The cluster's copy of the trigger, if it has had one.
    pub(super) matched: Option<Match>,
    pub(super) lifecycle: Lifecycle,
}

/// Whether a trigger still exists. Only a current one is shown. Any other keeps its reading until
/// it is forgotten, since a broken connection can look like an edit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lifecycle {
    Current,
    /// KEDA closed its last stream, as it does when the object is edited or deleted. With no copy in
    /// the cluster to look at, that is the only sign.
    StreamClosed,
    /// The cluster no longer has the trigger.
    Removed,
    /// The entry is for requests that matched no trigger at the time, but whose trigger has a
    /// matched entry too.
    Superseded,
}

impl TriggerState {
    pub(super) fn new(request: &Request) -> Self {
        let Request { namespace, name, metadata, .. } = request;
        let fixed = metadata.iter().filter(|(key, _)| !is_from_env(key));
        let parts = [(namespace, name)].into_iter().chain(fixed);
        let spec = MetricSpec::of(metadata);
        let usage = Usage {
            asked: Instant::now(),
            streams: 0,
            matched: None,
            lifecycle: Lifecycle::Current,
        };
        Self {
            object: ObjectName::of(request),
            source: Metadata::parse(metadata, SCHEMAS).ok().map(|parsed| parsed.schema.name),
            metric: spec.name.into(),
            unit: spec.unit,
            fingerprint_without_env: Fingerprint::of(
                parts.flat_map(|(key, value)| [&**key, value]),
            ),
            has_from_env: metadata.keys().any(|key| is_from_env(key)),
            resolved: Mutex::default(),
            warned: Once::new(),
            plaintext: PlaintextWarning::default(),
            health: Mutex::default(),
            history: Mutex::default(),
            usage: Mutex::new(usage),
            formula_reload: FormulaReload::default(),
            told_inactive: Signal::default(),
        }
    }

    pub(super) fn record_request(&self, caller: &Caller<'_>) {
        self.plaintext.record(&self.object, caller.request);
        let mut usage = self.usage.lock();
        usage.asked = Instant::now();
        usage.lifecycle = Lifecycle::Current;
        if let Trust::Matched(matched) = &caller.trust {
            usage.matched = Some(matched.clone());
        }
    }

    /// Takes over the health and the history of the trigger that this one has replaced in an edit.
    pub(super) fn inherit_from(&self, replaced: &Self) {
        // Hold the old health's lock throughout, so that the health and the history agree.
        let old_health = replaced.health.lock();
        let health = old_health.clone();
        let history = replaced.history.lock().take();
        drop(old_health);
        *self.health.lock() = health;
        *self.history.lock() = history;
    }

    pub(super) fn warn_once(&self, settings: &Settings) {
        let warn = |warning| warn!(object = %self.object, "{warning}");
        self.warned.call_once(|| Advice::on(settings).warnings.into_iter().for_each(warn));
    }

    pub(super) fn record_call(&self, outcome: &Result<Answer>) {
        self.update_health(|health| health.record_call(outcome));
    }

    pub(super) fn record_reading(&self, outcome: &Result<Answer>) {
        self.update_health(|health| health.record_reading(outcome));
    }

    /// Runs `update`, and adds each change that it makes to the history and to the log.
    pub(super) fn update_health(&self, update: impl FnOnce(&mut Health)) {
        let mut health = self.health.lock();
        let before = health.summary();
        update(&mut health);
        let log = |history: &mut History| {
            history.log_waiting(|kind, skipped| {
                kind.log(&self.object, &self.metric, &health, skipped);
            });
        };
        let mut history = self.history.lock();
        for change in Change::since(&before, &health) {
            let history = history.get_or_insert_default();
            history.expect_event(&change, before.has_no_outcome());
            history.push(change);
            log(history);
        }
        // Even with no new change, a line that the rate limit held back may be due now.
        if let Some(history) = history.as_mut() {
            log(history);
        }
    }

    /// Oldest first.
    pub(super) fn changes(&self) -> Vec<ChangeStatus> {
        let history = self.history.lock();
        history.iter().flat_map(|it| it.changes()).map(|(_, change)| change.status()).collect()
    }

    /// The recorded health, with the newest background read applied to a copy. Such a read wakes a
    /// stream only if its outcome has changed, so the record's own age and state can be behind.
    pub(super) fn health_with_latest(&self) -> Health {
        let resolved = self.resolved.lock().clone();
        // Copy the record before asking the source, so that the source's outcome is no older than
        // the record.
        let mut health = self.health.lock().clone();
        if let Some(outcome) = resolved.and_then(|resolved| resolved.source.latest()) {
            health.record_reading(&outcome);
        }
        health
    }
}

impl Usage {
    /// Updates the match and the lifecycle from what the watches know by now.
    pub(super) fn update_from_cluster(&mut self) {
        match self.matched.as_ref().map(Match::presence) {
            Some(Presence::Present(now)) => {
                self.matched = Some(now);
                self.lifecycle = Lifecycle::Current;
            }
            Some(Presence::Gone) => self.lifecycle = Lifecycle::Removed,
            Some(Presence::Unknown) | None => {}
        }
    }
}

/// Counts an open stream in its trigger's usage, until it is dropped.
pub(super) struct StreamGuard(Arc<TriggerState>);

impl StreamGuard {
    pub(super) fn new(state: Arc<TriggerState>) -> Self {
        let mut usage = state.usage.lock();
        usage.streams += 1;
        usage.lifecycle = Lifecycle::Current;
        drop(usage);
        Self(state)
    }
}

impl std::ops::Deref for StreamGuard {
    type Target = Arc<TriggerState>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for StreamGuard {
    fn drop(&mut self) {
        let mut usage = self.0.usage.lock();
        usage.streams -= 1;
        usage.asked = Instant::now();
        if usage.streams == 0 && usage.matched.is_none() {
            usage.lifecycle = Lifecycle::StreamClosed;
        }
    }
}
