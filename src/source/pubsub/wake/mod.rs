//! Waking a Pub/Sub workload from zero, minutes before Monitoring shows its first message.
//!
//! A wake subscription is a second subscription on the workload's topic, made for the scaler alone.
//! A message there keeps the trigger active for a *hold*. With `wakeCount` its messages are also
//! counted, which sizes a burst. The workload's own subscription is never pulled from.

mod budget;
mod counter;
mod listener;
mod polled;
mod pull;
mod replay;
mod replies;
mod safety;
mod streaming;
mod surge;
mod task;
#[cfg(test)]
pub(super) mod tests;

use std::{
    ops::ControlFlow,
    sync::{Arc, atomic::Ordering},
    time::{Duration, SystemTime},
};

use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep_until, timeout_at},
};

pub(super) use self::{counter::Counted, polled::PolledWake, safety::OWN_SUBSCRIPTION};
use self::{
    listener::{Listener, Member},
    replies::ReceivedMessage,
    safety::SafetyCheck,
};
use super::{PubSubAdmin, Resource, Subscription, config::WakeSubscription};
use crate::base::{ErrorKind, Fingerprint, Metrics, Pool, Result, register};

/// Pub/Sub under one credential. Tests implement it too, to run on a paused clock.
#[async_trait::async_trait]
pub(crate) trait WakeClient: PubSubAdmin {
    async fn seek(&self, subscription: &Resource, time: SystemTime) -> Result<()>;
    async fn pull(
        &self,
        subscription: &Resource,
        flow: FlowControl,
        on_batch: &mut OnBatch<'_>,
    ) -> Result<PullEnd>;
}

/// Takes a pull's messages, and says whether the pull goes on.
pub(crate) type OnBatch<'a> = dyn FnMut(&[ReceivedMessage]) -> ControlFlow<()> + Send + 'a;

/// How much a pull asks for at a time.
#[derive(Clone, Copy)]
pub(crate) enum FlowControl {
    OneMessage,
    Counting,
}

/// Why a pull ended without an error.
#[derive(Debug, PartialEq)]
pub(crate) enum PullEnd {
    /// The scaler has had the messages that it wanted.
    Stopped,
    /// It ended routinely, or the listener is to pull in another mode. The next pull opens at once.
    Closed,
}

/// Identifies a safety check: one credential, and one pair of subscriptions.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct WakeKey {
    pub(crate) credential: Fingerprint,
    pub(crate) workload: Resource,
    pub(crate) wake: Resource,
}

pub(crate) struct WakeListeners {
    checks: Pool<WakeKey, SafetyCheck>,
    listeners: Pool<Resource, Listener>,
    shared: Arc<WakeShared>,
}

/// What all listeners have in common.
struct WakeShared {
    hold: Duration,
    /// A permit for each byte that counting may still take.
    memory: Arc<Semaphore>,
    metrics: WakeMetrics,
}

struct WakeMetrics {
    listeners: Gauge,
    failing: Gauge,
    counting: Gauge,
    pulled: Counter,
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
            counting: register(
                metrics,
                "counting_wake_listeners",
                "Wake subscriptions whose messages are being counted",
            ),
            pulled: register(
                metrics,
                "wake_count_messages",
                "Messages pulled from wake subscriptions to be counted",
            ),
        };
        let memory = Arc::new(Semaphore::new(budget::MAX_MEMORY));
        let shared = Arc::new(WakeShared { hold, memory, metrics });
        Self { checks: Pool::default(), listeners: Pool::default(), shared }
    }

    pub(super) fn open(
        &self,
        key: WakeKey,
        client: Arc<dyn WakeClient>,
        config: &WakeSubscription,
    ) -> Wake {
        let label = &config.label;
        let listener =
            self.listeners.share(key.wake.clone(), || Listener::new(self.shared.clone(), label));
        let interval = listener.pull_interval();
        let safety = self.checks.share(key.clone(), || SafetyCheck::new(key, client, interval));
        Wake { member: Member { safety, limit: config.count }, listener, label: label.clone() }
    }
}

/// One trigger's share in a wake subscription.
pub(crate) struct Wake {
    member: Member,
    listener: Arc<Listener>,
    label: String,
}

impl Wake {
    /// Runs the safety check for a call, unless there is a recent verdict.
    pub(crate) async fn verify(&self) -> Result<()> {
        self.member.safety.check(self.listener.pull_interval()).await
    }

    /// [`Self::verify`] for a call that can do without the result. If the check is late, the last
    /// verdict stays in force.
    pub(crate) async fn verify_by(&self, deadline: Instant) {
        timeout_at(deadline, self.verify()).await.ok();
    }

    /// What Pub/Sub says of the wake subscription now.
    pub(crate) async fn describe(&self) -> Result<Subscription> {
        let safety = &self.member.safety;
        safety.client.describe(&safety.key.wake).await
    }

    /// Whether the trigger is in a hold, because a message came lately. An error if the wake
    /// subscription has failed the safety check.
    pub(crate) fn is_held(&self) -> Result<bool> {
        let has_passed =
            self.member.safety.has_passed().map_err(|error| error.context(&self.label))?;
        Ok(has_passed && self.listener.held_until().is_some())
    }

    /// Whether the trigger has `wakeCount`.
    pub(crate) fn counts(&self) -> bool {
        self.member.limit.is_some()
    }

    /// The trigger's `wakeCount`, or 0.
    pub(crate) fn limit(&self) -> u64 {
        self.member.limit.unwrap_or(0)
    }

    /// An error if the subscription has a setting under which its messages cannot be counted.
    pub(crate) fn can_count(&self) -> Result<()> {
        self.member.safety.can_count().map_err(|error| error.context(&self.label))
    }

    /// The messages that were published at `time` or later. `None` while nothing is counted.
    pub(super) fn published_since(&self, time: SystemTime) -> Option<Counted> {
        let safety = &self.member.safety;
        let may_count = safety.may_count();
        let counter = self.listener.counter.lock();
        counter.as_ref().filter(|_| may_count)?.published_since(time, safety.client.now())
    }

    /// Fails if the messages are not being counted just now. A listener's own error is not quoted,
    /// since it may come from another trigger's credential.
    pub(super) fn require_counting(&self) -> Result<()> {
        self.is_held()?;
        self.can_count()?;
        let problem = if self.listener.is_failing.load(Ordering::Relaxed) {
            "the scaler cannot listen to it; see queue-scaler check, or the scaler's log"
        } else if self.listener.counting_resumes_at().is_some() {
            "counting has passed its limit, and stopped until the topic is quiet; raise wakeCount"
        } else {
            return Ok(());
        };
        Err(ErrorKind::Unavailable.error(problem).context(&self.label))
    }

    /// The surge, up to this trigger's `wakeCount`, given the time of Monitoring's newest point.
    /// `None` while nothing is counted for this trigger.
    pub(crate) fn surge(&self, sampled: Option<SystemTime>) -> Result<Option<f64>> {
        let Member { safety, limit: Some(limit) } = &self.member else { return Ok(None) };
        self.can_count()?;
        let is_held = self.is_held()?;
        let counter = self.listener.counter.lock();
        let Some(counter) = counter.as_ref().filter(|_| safety.has_passed() == Ok(true)) else {
            return Ok(None);
        };
        let surge = counter.surge(sampled, safety.client.now());
        // The surge can last 30 seconds longer than the hold, but must not keep the trigger active.
        Ok(surge.map(|surge| if is_held { surge.min(*limit) as f64 } else { 0.0 }))
    }

    /// Keeps the listener running for as long as a stream holds the result.
    pub(crate) fn listen(&self) -> WakeWatch {
        let changed = self.listener.join(self.member.clone());
        let held_until = self.listener.held_until();
        WakeWatch {
            member: self.member.clone(),
            listener: self.listener.clone(),
            changed,
            held_until,
        }
    }
}

/// Keeps a wake subscription's listener running for one stream, and tells the stream when the hold
/// changes.
pub(crate) struct WakeWatch {
    member: Member,
    listener: Arc<Listener>,
    changed: watch::Receiver<Option<Instant>>,
    /// The end of the hold that the stream last saw. The stream is woken then.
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
        self.listener.leave(&self.member);
    }
}

/// The greatest of Monitoring's value, the surge, and the 1 that a hold gives.
pub(super) fn during_hold(monitoring: f64, surge: Option<f64>) -> f64 {
    monitoring.max(surge.unwrap_or(0.0)).max(1.0)
}
