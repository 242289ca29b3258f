//! Waking a Pub/Sub workload from zero, minutes before Monitoring shows its first message.
//!
//! A wake subscription is a second subscription on the workload's topic, made for the scaler alone.
//! A message there keeps the trigger active for a *hold*. The workload's own subscription is never
//! pulled from.

mod listener;
mod pull;
mod replies;
mod safety;
mod streaming;
#[cfg(test)]
mod tests;

use std::{
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, SystemTime},
};

use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

pub(super) use self::streaming::PullEndpoint;
use self::{listener::Listener, replies::ReceivedMessage, safety::SafetyCheck};
use super::{Resource, Subscription};
use crate::base::{Fingerprint, Metrics, Pool, Result, register};

/// Pub/Sub under one credential. The tests of the rule have another, on a paused clock.
#[async_trait::async_trait]
pub(crate) trait WakeClient: Send + Sync {
    /// The clock that publish times are compared with.
    fn now(&self) -> SystemTime;
    async fn describe(&self, subscription: &Resource) -> Result<Subscription>;
    async fn seek(&self, subscription: &Resource, time: SystemTime) -> Result<()>;
    async fn pull(&self, subscription: &Resource, on_batch: &mut OnBatch<'_>) -> Result<PullEnd>;
}

/// Takes a pull's messages, and says whether the pull goes on.
pub(crate) type OnBatch<'a> = dyn FnMut(&[ReceivedMessage]) -> ControlFlow<()> + Send + 'a;

/// Why a pull ended, if not for a failure.
#[derive(Debug, PartialEq)]
pub(crate) enum PullEnd {
    /// The scaler has had the messages that it wanted.
    Stopped,
    /// Pub/Sub ended it after a while, as it does routinely, or its credential's stream has closed.
    Closed,
}

/// What a trigger asks for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct WakeKey {
    pub(crate) credential: Fingerprint,
    pub(crate) workload: Resource,
    pub(crate) wake: Resource,
}

pub(crate) struct WakeListeners {
    checks: Pool<WakeKey, SafetyCheck>,
    listeners: Pool<Resource, Listener>,
    hold: Duration,
    metrics: WakeMetrics,
}

#[derive(Clone)]
struct WakeMetrics {
    listeners: Gauge,
    failing: Gauge,
}

impl WakeListeners {
    pub(crate) fn new(hold: Duration, metrics: &mut Metrics) -> Self {
        let metrics = WakeMetrics {
            listeners: register(metrics, "wake_listeners", "Wake subscriptions in use"),
            failing: register(
                metrics,
                "failing_wake_listeners",
                "Wake subscriptions that cannot be listened to",
            ),
        };
        Self { checks: Pool::default(), listeners: Pool::default(), hold, metrics }
    }

    /// `label` names the wake subscription in errors and in the log.
    pub(crate) fn open(&self, key: WakeKey, client: Arc<dyn WakeClient>, label: &str) -> Wake {
        let listener = self
            .listeners
            .share(key.wake.clone(), || Listener::new(self.hold, label, self.metrics.clone()));
        let interval = listener.pull_interval();
        let safety = self.checks.share(key.clone(), || SafetyCheck::new(key, client, interval));
        Wake { safety, listener, label: label.into() }
    }
}

/// One trigger's share in a wake subscription.
pub(crate) struct Wake {
    safety: Arc<SafetyCheck>,
    listener: Arc<Listener>,
    label: String,
}

impl Wake {
    /// Runs the safety check for a call, unless a recent one stands.
    pub(crate) async fn verify(&self) -> Result<()> {
        self.safety.check(self.listener.pull_interval()).await
    }

    /// What Pub/Sub says of the wake subscription now.
    pub(crate) async fn describe(&self) -> Result<Subscription> {
        self.safety.client.describe(&self.safety.key.wake).await
    }

    /// Whether a message came within the hold. Failing the safety check is the trigger's error.
    pub(crate) fn is_held(&self) -> Result<bool> {
        let admitted = self.safety.is_admitted().map_err(|error| error.context(&self.label))?;
        Ok(admitted && self.listener.held_until().is_some())
    }

    /// Has the subscription listened to, for a stream.
    pub(crate) fn listen(&self) -> WakeWatch {
        let changed = self.listener.join(self.safety.clone());
        let held_until = self.listener.held_until();
        WakeWatch {
            safety: self.safety.clone(),
            listener: self.listener.clone(),
            changed,
            held_until,
        }
    }
}

/// A stream's lasting demand on a wake subscription.
pub(crate) struct WakeWatch {
    safety: Arc<SafetyCheck>,
    listener: Arc<Listener>,
    changed: watch::Receiver<Option<Instant>>,
    /// The end of the hold, until it has been reported.
    held_until: Option<Instant>,
}

impl WakeWatch {
    /// Waits until [`Wake::is_held`] may say something else.
    pub(crate) async fn changed(&mut self) {
        tokio::select! {
            _ = self.changed.changed() => {}
            () = sleep_until(self.held_until.unwrap_or_else(Instant::now)), if self.held_until.is_some() => {}
        }
        self.held_until = self.listener.held_until();
    }
}

impl Drop for WakeWatch {
    fn drop(&mut self) {
        self.listener.leave(&self.safety);
    }
}
