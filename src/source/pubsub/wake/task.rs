//! What a listener does while a stream is open: check, seek and pull, over and over.

use std::{
    ops::ControlFlow,
    sync::{Arc, atomic::Ordering},
    time::{Duration, SystemTime},
};

use futures::future::OptionFuture;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{info, warn};

use super::{
    FlowControl, PullEnd, ReceivedMessage,
    budget::MemoryShare,
    counter::BurstCounter,
    listener::{ListenMode, Listener},
    safety::SafetyCheck,
};
use crate::base::{Error, ErrorKind, GaugeGuard, Result, backoff_delay};

pub(super) struct ListenTask {
    listener: Arc<Listener>,
    /// When a new message last came. Messages that were published before then wake nobody again.
    last_message_at: Option<SystemTime>,
    failures: u32,
    /// Which member's credential to use. It moves on only after a failure.
    turn: usize,
    /// Counts the listener in the gauge of failing ones, from a failure until a pull works again.
    failing: Option<GaugeGuard>,
}

impl ListenTask {
    pub(super) fn new(listener: Arc<Listener>) -> Self {
        Self { listener, last_message_at: None, failures: 0, turn: 0, failing: None }
    }

    pub(super) async fn run(mut self) {
        let _listening = GaugeGuard::on(&self.listener.shared.metrics.listeners);
        loop {
            match self.listen().await {
                Ok(PullEnd::Stopped) => self.listener.pause().await,
                Ok(PullEnd::Closed) => {}
                Err(error) => {
                    self.record_failure(&error);
                    let mut pause =
                        backoff_delay(self.failures, fastrand::f64(), error.retry_after());
                    if error.kind() == ErrorKind::Throttled {
                        pause = pause.max(self.listener.pull_interval());
                    }
                    // A new member ends the pause, since its credential may have the permission
                    // that the others lack.
                    timeout(pause, self.listener.members_changed.notified()).await.ok();
                }
            }
        }
    }

    async fn listen(&mut self) -> Result<PullEnd> {
        let began = Instant::now();
        let safety = self.choose(self.listener.check(Duration::ZERO).await)?;
        match self.listener.mode() {
            ListenMode::Waking => self.next_message(&safety).await,
            ListenMode::Counting { limit } => {
                let started = safety.client.now() - began.elapsed();
                self.count(&safety, limit, started).await
            }
        }
    }

    /// Seeks, and pulls up to the first new message.
    async fn next_message(&mut self, safety: &Arc<SafetyCheck>) -> Result<PullEnd> {
        let listener = self.listener.clone();
        let client = &safety.client;
        // A running counter is dropped, because it would never see the messages that this seek skips.
        listener.counter.lock().take_if(|counter| counter.stopped_at().is_none());
        let one_hold_back = client.now() - listener.shared.hold;
        let since = self.last_message_at.map_or(one_hold_back, |at| at.max(one_hold_back));
        client.seek(&safety.key.wake, since).await?;

        // A seek takes up to a minute to apply, so older messages still arrive.
        let mut until_new = |batch: &[ReceivedMessage]| {
            let are_old = batch.iter().all(|message| message.is_older_than(since));
            if are_old { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let pull = client.pull(&safety.key.wake, FlowControl::OneMessage, &mut until_new);
        let end = self.supervise(safety, ListenMode::Waking, pull).await?;
        if end == PullEnd::Stopped {
            self.last_message_at = Some(client.now());
            listener.renew_hold();
        }
        Ok(end)
    }

    /// Pulls and counts until a budget is spent. A new counter first seeks to one hold before
    /// `started`, to learn the earlier flow.
    async fn count(
        &mut self,
        safety: &Arc<SafetyCheck>,
        limit: u64,
        started: SystemTime,
    ) -> Result<PullEnd> {
        let listener = self.listener.clone();
        let client = &safety.client;
        let shared = &listener.shared;
        if !listener.counter.lock().as_ref().is_some_and(BurstCounter::can_resume) {
            client.seek(&safety.key.wake, started - shared.hold).await?;
            let memory = MemoryShare::of(shared.memory.clone());
            let counter = BurstCounter::new(shared.hold, started, safety.retains_acked(), memory);
            *listener.counter.lock() = Some(counter);
        }

        let _counting = GaugeGuard::on(&shared.metrics.counting);
        let mut last_message_at = self.last_message_at;
        let mut last_batch_was_new = false;
        let mut until_spent = |batch: &[ReceivedMessage]| {
            shared.metrics.pulled.inc_by(batch.len() as u64);
            let mut counter = listener.counter.lock();
            let Some(counter) = &mut *counter else { return ControlFlow::Break(()) };
            last_batch_was_new = counter.add(batch, client.now(), limit);
            if last_batch_was_new {
                last_message_at = Some(client.now());
                listener.renew_hold();
            }
            match counter.stopped_at() {
                Some(_) => ControlFlow::Break(()),
                None => ControlFlow::Continue(()),
            }
        };
        let pull = client.pull(&safety.key.wake, FlowControl::Counting, &mut until_spent);
        let end = self.supervise(safety, ListenMode::Counting { limit }, pull).await;
        self.last_message_at = last_message_at;
        // `Stopped` leads to a pause, which would delay a wake unless the hold was just renewed.
        end.map(|end| if last_batch_was_new { end } else { PullEnd::Closed })
    }

    /// Runs a pull, and repeats the safety check beside it. Ends the pull if that check fails, if
    /// its member leaves, or if the listener is to pull in another mode.
    async fn supervise(
        &mut self,
        safety: &Arc<SafetyCheck>,
        mode: ListenMode,
        mut pull: impl Future<Output = Result<PullEnd>> + Unpin,
    ) -> Result<PullEnd> {
        let listener = self.listener.clone();
        let interval = listener.pull_interval();
        while listener.mode() == mode {
            let counting_resumes =
                OptionFuture::from(listener.counting_resumes_at().map(sleep_until));
            let next_check = async {
                let has_lasted =
                    timeout(interval, listener.members_changed.notified()).await.is_err();
                (has_lasted, listener.check(interval / 2).await)
            };
            tokio::select! {
                // Poll the pull first. If it fails just as the timer fires, the listener must not
                // be marked healthy.
                biased;
                end = &mut pull => return end.inspect(|_| self.record_success(safety, mode)),
                Some(()) = counting_resumes => {}
                (has_lasted, verdicts) = next_check => {
                    match verdicts.into_iter().find(|(member, _)| Arc::ptr_eq(member, safety)) {
                        Some((_, verdict)) => verdict?,
                        None => break,
                    }
                    if has_lasted {
                        self.record_success(safety, mode);
                    }
                }
            }
        }
        Ok(PullEnd::Closed)
    }

    /// Picks the member whose credential pulls. Those that passed the check take turns, since
    /// passing does not prove the right to pull.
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

    fn record_failure(&mut self, error: &Error) {
        self.failures = self.failures.saturating_add(1);
        self.turn = self.turn.wrapping_add(1);
        self.listener.is_failing.store(true, Ordering::Relaxed);
        if self.failing.is_none() {
            warn!(%error, "not listening, so only Monitoring wakes the workload");
            self.failing = Some(GaugeGuard::on(&self.listener.shared.metrics.failing));
        }
    }

    /// Notes that a pull has ended well, or has stayed open for a whole interval.
    fn record_success(&mut self, safety: &SafetyCheck, mode: ListenMode) {
        self.failures = 0;
        self.listener.is_failing.store(false, Ordering::Relaxed);
        if self.failing.take().is_some() {
            info!("listening again");
        }
        if let ListenMode::Counting { limit } = mode
            && let Some(counter) = &mut *self.listener.counter.lock()
        {
            counter.add(&[], safety.client.now(), limit);
        }
    }
}
