//! What a listener does while a stream is open: check, seek and pull, over and over.

use std::{
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::future::OptionFuture;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{info, warn};

use super::{
    FlowControl, PullEnd, ReceivedMessage, budget::MemoryShare, counter::BurstCounter,
    listener::Listener, safety::SafetyCheck,
};
use crate::base::{Error, ErrorKind, GaugeGuard, Result, backoff_delay};

pub(super) struct ListenTask {
    listener: Arc<Listener>,
    /// When a new message last came. What was published before then wakes nobody again.
    since: Option<SystemTime>,
    failures: u32,
    /// Which member's credential to use. It moves on only after a failure.
    turn: usize,
    failing: Option<GaugeGuard>,
}

impl ListenTask {
    pub(super) fn new(listener: Arc<Listener>) -> Self {
        Self { listener, since: None, failures: 0, turn: 0, failing: None }
    }

    pub(super) async fn run(mut self) {
        let _listening = GaugeGuard::on(&self.listener.shared.metrics.listeners);
        loop {
            match self.listen().await {
                Ok(PullEnd::Stopped) => self.listener.pause().await,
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

    async fn listen(&mut self) -> Result<PullEnd> {
        let began = Instant::now();
        let safety = self.choose(self.listener.check(Duration::ZERO).await)?;
        match self.listener.count_limit() {
            Some(limit) => self.count(&safety, limit, safety.client.now() - began.elapsed()).await,
            None => self.next_message(&safety).await,
        }
    }

    /// Seeks, and pulls up to the first new message.
    async fn next_message(&mut self, safety: &Arc<SafetyCheck>) -> Result<PullEnd> {
        let (listener, client) = (self.listener.clone(), &safety.client);
        // The seek leaves a hole in its buckets.
        listener.counter.lock().take_if(|counter| counter.stopped_at().is_none());
        let one_hold_back = client.now() - listener.shared.hold;
        let since = self.since.map_or(one_hold_back, |since| since.max(one_hold_back));
        client.seek(&safety.key.wake, since).await?;

        // A seek takes up to a minute to apply, so older messages still arrive.
        let mut until_new = |batch: &[ReceivedMessage]| {
            let are_old = batch.iter().all(|message| message.is_older_than(since));
            if are_old { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let pull = client.pull(&safety.key.wake, FlowControl::OneMessage, &mut until_new);
        let end = self.supervise(safety, None, pull).await?;
        if end == PullEnd::Stopped {
            self.since = Some(client.now());
            listener.renew_hold();
        }
        Ok(end)
    }

    /// Pulls and counts until a budget is spent. A new counter begins with the hold before `started`.
    async fn count(
        &mut self,
        safety: &Arc<SafetyCheck>,
        limit: u64,
        started: SystemTime,
    ) -> Result<PullEnd> {
        let (listener, client) = (self.listener.clone(), &safety.client);
        let shared = &listener.shared;
        if !listener.counter.lock().as_ref().is_some_and(BurstCounter::can_resume) {
            client.seek(&safety.key.wake, started - shared.hold).await?;
            let memory = MemoryShare::of(shared.memory.clone());
            *listener.counter.lock() = Some(BurstCounter::new(shared.hold, started, memory));
        }

        let _counting = GaugeGuard::on(&shared.metrics.counting);
        let (mut since, mut has_new) = (self.since, false);
        let mut until_spent = |batch: &[ReceivedMessage]| {
            shared.metrics.pulled.inc_by(batch.len() as u64);
            let mut counter = listener.counter.lock();
            let Some(counter) = &mut *counter else { return ControlFlow::Break(()) };
            has_new = counter.add(batch, client.now(), limit);
            if has_new {
                since = Some(client.now());
                listener.renew_hold();
            }
            counter.stopped_at().map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
        };
        let pull = client.pull(&safety.key.wake, FlowControl::Counting, &mut until_spent);
        let end = self.supervise(safety, Some(limit), pull).await;
        self.since = since;
        // A pause with no hold to cover it would delay a wake.
        end.map(|end| if has_new { end } else { PullEnd::Closed })
    }

    /// Ends the pull if the subscription has changed, or if `limit` no longer says how to pull.
    async fn supervise(
        &mut self,
        safety: &Arc<SafetyCheck>,
        limit: Option<u64>,
        mut pull: impl Future<Output = Result<PullEnd>> + Unpin,
    ) -> Result<PullEnd> {
        let listener = self.listener.clone();
        let stands = |task: &mut Self| {
            task.recovered();
            if let (Some(limit), Some(counter)) = (limit, &mut *listener.counter.lock()) {
                counter.add(&[], safety.client.now(), limit);
            }
        };
        while listener.count_limit() == limit {
            let counts_again = listener.counts_from().filter(|_| limit.is_none());
            tokio::select! {
                // A pull that has failed must not pass for one that has stood.
                biased;
                end = &mut pull => return end.inspect(|_| stands(self)),
                Some(()) = OptionFuture::from(counts_again.map(|(at, _)| sleep_until(at))) => {}
                (stood, verdicts) = async {
                    let stood = timeout(listener.pull_interval(), listener.members_changed.notified()).await.is_err();
                    (stood, listener.check(listener.pull_interval() / 2).await)
                } => {
                    match verdicts.into_iter().find(|(member, _)| Arc::ptr_eq(member, safety)) {
                        Some((_, verdict)) => verdict?,
                        None => break,
                    }
                    if stood {
                        stands(self);
                    }
                }
            }
        }
        Ok(PullEnd::Closed)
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
            self.failing = Some(GaugeGuard::on(&self.listener.shared.metrics.failing));
        }
    }

    fn recovered(&mut self) {
        self.failures = 0;
        if self.failing.take().is_some() {
            info!("listening again");
        }
    }
}
