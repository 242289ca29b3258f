//! The one reader of a wake subscription.

use std::{
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info, info_span, warn};

use super::{PullEnd, ReceivedMessage, WakeMetrics, safety::SafetyCheck};
use crate::base::{Error, ErrorKind, GaugeGuard, Result, backoff_delay};

pub(super) struct Listener {
    hold: Duration,
    label: String,
    metrics: WakeMetrics,
    members: Mutex<Members>,
    members_changed: Notify,
    /// The end of the latest hold. Also sent after checks, which can admit a member or shut it out.
    hold_ends: watch::Sender<Option<Instant>>,
}

#[derive(Default)]
struct Members {
    /// One for each open stream.
    checks: Vec<Arc<SafetyCheck>>,
    /// Runs while there is a stream.
    task: Option<AbortOnDropHandle<()>>,
}

impl Listener {
    pub(super) fn new(hold: Duration, label: &str, metrics: WakeMetrics) -> Self {
        let (members, members_changed, hold_ends) = Default::default();
        Self { hold, label: label.into(), metrics, members, members_changed, hold_ends }
    }

    /// The pause after a message. A steady flow renews the hold well before it ends, at the cost
    /// of about four messages a hold.
    pub(super) fn pull_interval(&self) -> Duration {
        self.hold / 4
    }

    pub(super) fn held_until(&self) -> Option<Instant> {
        self.hold_ends.borrow().filter(|end| Instant::now() < *end)
    }

    pub(super) fn join(
        self: &Arc<Self>,
        safety: Arc<SafetyCheck>,
    ) -> watch::Receiver<Option<Instant>> {
        let changed = self.hold_ends.subscribe();
        let mut members = self.members.lock();
        members.checks.push(safety);
        self.members_changed.notify_one();
        members.task.get_or_insert_with(|| {
            let task = ListenTask {
                listener: self.clone(),
                since: None,
                failures: 0,
                turn: 0,
                failing: None,
            };
            let span = info_span!(parent: None, "wake", subscription = self.label);
            AbortOnDropHandle::new(tokio::spawn(task.run().instrument(span)))
        });
        changed
    }

    pub(super) fn leave(&self, safety: &Arc<SafetyCheck>) {
        let mut members = self.members.lock();
        if let Some(index) = members.checks.iter().position(|member| Arc::ptr_eq(member, safety)) {
            members.checks.remove(index);
        }
        if members.checks.is_empty() {
            members.task = None;
        }
        self.members_changed.notify_one();
    }

    /// Pulls nothing, but checks a member that joins, so that it shares the hold at once.
    async fn pause(&self) {
        let admit = async {
            loop {
                self.members_changed.notified().await;
                self.check(self.pull_interval()).await;
            }
        };
        timeout(self.pull_interval(), admit).await.ok();
    }

    /// Checks every member, each with its own credential.
    async fn check(&self, max_age: Duration) -> Vec<(Arc<SafetyCheck>, Result<()>)> {
        let mut checks = self.members.lock().checks.clone();
        checks.sort_by_key(Arc::as_ptr);
        checks.dedup_by_key(|safety| Arc::as_ptr(safety));
        let verdicts = join_all(checks.iter().map(|safety| safety.check(max_age))).await;
        self.hold_ends.send_modify(|_| ());
        checks.into_iter().zip(verdicts).collect()
    }
}

struct ListenTask {
    listener: Arc<Listener>,
    /// When pulling last stopped for a message. What was published before then is spent.
    since: Option<SystemTime>,
    failures: u32,
    /// Which member's credential to use. It moves on only after a failure.
    turn: usize,
    failing: Option<GaugeGuard>,
}

impl ListenTask {
    async fn run(mut self) {
        let _listening = GaugeGuard::on(&self.listener.metrics.listeners);
        loop {
            match self.listen().await {
                Ok(PullEnd::Stopped) => {
                    self.listener.hold_ends.send_replace(Some(Instant::now() + self.listener.hold));
                    self.listener.pause().await;
                }
                Ok(PullEnd::Closed) => {}
                Err(error) => {
                    self.failed(&error);
                    let mut pause =
                        backoff_delay(self.failures, fastrand::f64(), error.retry_after());
                    if error.kind() == ErrorKind::Throttled {
                        pause = pause.max(self.listener.pull_interval());
                    }
                    // A new member may have the right that the others lack.
                    timeout(pause, self.listener.members_changed.notified()).await.ok();
                }
            }
        }
    }

    /// Checks, seeks, and pulls up to the first new message.
    async fn listen(&mut self) -> Result<PullEnd> {
        let listener = self.listener.clone();
        let safety = self.choose(listener.check(Duration::ZERO).await)?;
        let (client, subscription) = (&safety.client, &safety.key.wake);
        let one_hold_back = client.now() - listener.hold;
        let since = self.since.map_or(one_hold_back, |since| since.max(one_hold_back));
        client.seek(subscription, since).await?;

        // A seek takes up to a minute to apply, so older messages still arrive.
        let mut until_new = |batch: &[ReceivedMessage]| match batch
            .iter()
            .all(|message| message.is_older_than(since))
        {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        };
        let mut pull = client.pull(subscription, &mut until_new);
        loop {
            tokio::select! {
                // A pull that has failed must not pass for one that has stood.
                biased;
                end = &mut pull => {
                    let end = end?;
                    self.recovered();
                    if end == PullEnd::Stopped {
                        self.since = Some(client.now());
                    }
                    return Ok(end);
                }
                // Ends the pull if the subscription has changed.
                verdicts = async {
                    let stood = timeout(listener.pull_interval(), listener.members_changed.notified()).await.is_err();
                    (stood, listener.check(listener.pull_interval() / 2).await)
                } => {
                    let (stood, verdicts) = verdicts;
                    match verdicts.into_iter().find(|(member, _)| Arc::ptr_eq(member, &safety)) {
                        Some((_, verdict)) => verdict?,
                        None => return Ok(PullEnd::Closed),
                    }
                    if stood {
                        self.recovered();
                    }
                }
            }
        }
    }

    /// Takes turns among the members that passed, since passing does not prove the right to pull.
    fn choose(&self, verdicts: Vec<(Arc<SafetyCheck>, Result<()>)>) -> Result<Arc<SafetyCheck>> {
        let mut passed = Vec::new();
        let mut fault = ErrorKind::Unavailable.error("no stream is open");
        for (safety, verdict) in verdicts {
            match verdict {
                Ok(()) => passed.push(safety),
                Err(error) => fault = error,
            }
        }
        let turn = self.turn.checked_rem(passed.len()).ok_or(fault)?;
        Ok(passed.swap_remove(turn))
    }

    fn failed(&mut self, error: &Error) {
        self.failures = self.failures.saturating_add(1);
        self.turn = self.turn.wrapping_add(1);
        if self.failing.is_none() {
            warn!(%error, "not listening, so only Monitoring wakes the workload");
            self.failing = Some(GaugeGuard::on(&self.listener.metrics.failing));
        }
    }

    fn recovered(&mut self) {
        self.failures = 0;
        if self.failing.take().is_some() {
            info!("listening again");
        }
    }
}
