//! A call that has found no fresh reading. It does at least what KEDA's built-in trigger would: one
//! request of its own, and three retries. Any reading that arrives meanwhile answers it.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::time::{Instant, sleep_until};
use tracing::trace;

use super::{
    Demand, Entry, Group, Outcome, Planner,
    cache::View,
    concurrency::{PROBE_INTERVAL, ReadPermit},
};
use crate::base::{Error, ErrorKind, SharedTask, SignalVersion, timeouts};

/// After a call has given up retrying, its stale reading answers for this long with no new request.
/// IsActive then agrees with the GetMetrics that KEDA sent just before it.
const STALE_ANSWER_TTL: Duration = Duration::from_secs(2);
/// After a call has timed out, the late reply to its read may answer a later call for this long.
const ABANDONED_TTL: Duration = Duration::from_mins(5);
/// How often a call that waits for a permit asks for a shared request again, to keep those going.
const RESHARE_INTERVAL: Duration = Duration::from_secs(1);

/// One call, while it waits for a reading.
pub(super) struct Waiter<'a, P: Planner> {
    group: &'a Arc<Group<P>>,
    entry: &'a Arc<Entry<P>>,
    view: &'a View<'a, P::Value>,
    /// The last of the entry's reads that this call has looked at.
    reads: SignalVersion,
    asked: Instant,
    deadline: Instant,
    failures: Option<FailedAttempts>,
    /// After this the call no longer waits for requests that others share.
    share_until: Instant,
}

#[derive(Clone, Copy)]
struct FailedAttempts {
    last_at: Instant,
    /// How many attempts have failed since the read last made progress.
    count: usize,
}

/// How a wait ended.
enum Event<P: Planner> {
    Answer(Outcome<P>),
    /// A read failed, and a retry may succeed.
    Failed(Error),
    /// A reading came, but another read must confirm it, or it is too old for this call.
    Unconfirmed,
    /// The time for this attempt is over, or the shared request ended without serving the entry.
    Elapsed,
}

impl<'a, P: Planner> Waiter<'a, P> {
    pub(super) fn new(
        group: &'a Arc<Group<P>>,
        entry: &'a Arc<Entry<P>>,
        view: &'a View<'a, P::Value>,
        reads: SignalVersion,
        deadline: Instant,
    ) -> Self {
        let asked = Instant::now();
        // If the cache shows a backlog that is too old for this call, read alone at once, as the
        // built-in does. A list page takes longer, and KEDA would start a needless Job for each Job
        // that ends meanwhile.
        let has_old_backlog = view.backlog_since.is_some() && {
            let newest = entry.state.lock().replies.answer(view);
            matches!(newest, Some(Ok(reading)) if view.is_outdated(&reading))
        };
        let share_until = if has_old_backlog { asked } else { asked + P::SHARE_TIMEOUT };
        Self { group, entry, view, reads, asked, deadline, failures: None, share_until }
    }

    pub(super) async fn wait(mut self) -> Outcome<P> {
        let mut may_join = true;
        loop {
            if let Some(outcome) = self.wait_out_throttle().await {
                return outcome;
            }
            let event = match self.join(may_join) {
                Some((until, shared)) => self.next_event(until, shared).await,
                None => self.read_alone().await,
            };
            // After an unconfirmed value, do not join the running read. It is the one that gave the
            // value, so it cannot confirm it.
            may_join = !matches!(event, Event::Unconfirmed);
            match event {
                Event::Answer(outcome) => return outcome,
                Event::Failed(error) => {
                    let Some(retry_at) = self.plan_retry(&error) else {
                        return self.give_up(error);
                    };
                    if let Some(outcome) = self.sleep_until(retry_at).await {
                        return outcome;
                    }
                }
                Event::Unconfirmed | Event::Elapsed => {}
            }
        }
    }

    /// Looks for a request to wait for in place of a new read. Returns the time to stop waiting
    /// and, if it is a shared request, its task.
    fn join(&self, may_join: bool) -> Option<(Instant, Option<SharedTask<()>>)> {
        let now = Instant::now();
        let read_deadline = self.running_read_deadline().filter(|_| may_join);
        if let Some(read_deadline) = read_deadline.filter(|at| now < *at) {
            trace!(entry = self.entry.id, "joining the read that is under way");
            return Some((read_deadline, None));
        }
        if now < self.share_until
            && let Some(shared) = P::share(self.group, self.entry, Demand::Call)
        {
            trace!(entry = self.entry.id, "waiting for a shared request");
            return Some((self.share_until, Some(shared)));
        }
        let sent = self.entry.state.lock().own_read_began;
        if read_deadline.is_some()
            && P::needs_own_connection(&self.entry.name)
            && !self.group.queue.try_repeat(sent)
        {
            trace!(entry = self.entry.id, "not repeating a slow read, since none is answered");
            return Some((now + PROBE_INTERVAL, None));
        }
        None
    }

    /// Starts a read as soon as there is a permit for it, unless an outcome comes first.
    async fn read_alone(&mut self) -> Event<P> {
        let group = self.group;
        let entry = self.entry;
        let mut acquired = pin!(async {
            match P::needs_own_connection(&entry.name) {
                true => group.queue.permit().await,
                false => ReadPermit::default(),
            }
        });
        let mut has_waited = false;
        let permit = loop {
            tokio::select! {
                biased;
                permit = &mut acquired => break permit,
                event = self.next_event(Instant::now() + RESHARE_INTERVAL, None) => match event {
                    Event::Elapsed => {
                        has_waited = true;
                        P::share(group, entry, Demand::Call);
                    }
                    event => return event,
                },
            }
        };
        let now = Instant::now();
        // A throttle may have begun during a wait.
        if has_waited && group.queue.paused_until(now).is_some() {
            return Event::Elapsed;
        }
        entry.read_alone(group, Demand::Call, permit);
        self.next_event(now + timeouts::ATTEMPT, None).await
    }

    /// If a read for this entry alone is running, returns the time at which this call stops waiting
    /// for it.
    fn running_read_deadline(&self) -> Option<Instant> {
        let state = self.entry.state.lock();
        let last_activity =
            state.own_read_began.max(state.progress_at.unwrap_or(state.own_read_began));
        // `own_reads` still counts a read for a moment after its failure was recorded.
        let has_failed = self.failures.is_some_and(|failures| failures.last_at >= last_activity);
        if state.own_reads == 0 || has_failed {
            return None;
        }
        // A read that began before this call gets only as long as a shared request does.
        Some(if last_activity < self.asked {
            self.share_until
        } else {
            last_activity + timeouts::ATTEMPT
        })
    }

    /// Counts a failure, and returns the time of the retry. `None` means that the call gives up.
    fn plan_retry(&mut self, error: &Error) -> Option<Instant> {
        let now = Instant::now();
        let state = self.entry.state.lock();
        let since_progress = self.failures.filter(|it| state.progress_at <= Some(it.last_at));
        let earlier = since_progress.map_or(0, |failures| failures.count);
        self.failures = Some(FailedAttempts { last_at: now, count: earlier + 1 });
        if earlier > 0 && self.is_active(&state.replies.stale_or(error.clone(), self.view)) {
            return None;
        }
        let mut delay = *timeouts::RETRY_DELAYS.get(earlier)?;
        // Apply `Retry-After` here only for "busy". A throttle's already pauses the whole endpoint,
        // but a single busy entity does not.
        if error.kind() == ErrorKind::Busy {
            delay = delay.max(error.retry_after().unwrap_or_default());
        }
        if delay >= timeouts::AFTER_REPLY {
            return None;
        }
        trace!(entry = self.entry.id, ?delay, "retrying");
        Some(now + delay)
    }

    /// Whether a stale outcome is active. If so, it keeps the workload running, and the call may
    /// answer with it early. An inactive one would leave a workload at zero that a retry could
    /// wake.
    fn is_active(&self, stale: &Outcome<P>) -> bool {
        stale.as_ref().is_ok_and(|reading| self.view.is_active(reading))
    }

    /// Waits for the end of the endpoint's throttle, and returns an outcome if the call is answered
    /// first. It waits only for the current pause, so that throttles of other requests cannot keep
    /// extending the wait.
    async fn wait_out_throttle(&mut self) -> Option<Outcome<P>> {
        let end = self.group.queue.paused_until(Instant::now())?;
        let without_read = {
            let state = self.entry.state.lock();
            let error = match &state.failure {
                Some(own) if matches!(own.error.kind(), ErrorKind::Throttled | ErrorKind::Busy) => {
                    own.error.clone()
                }
                _ => ErrorKind::Throttled.error(P::THROTTLED),
            };
            state.replies.stale_or(error, self.view)
        };
        if self.is_active(&without_read) || end >= self.give_up_at() {
            trace!(entry = self.entry.id, "answering without a read, because of a throttle");
            return Some(without_read);
        }
        trace!(entry = self.entry.id, "waiting out a throttle");
        self.share_until = end + P::SHARE_TIMEOUT;
        self.sleep_until(end).await
    }

    /// Sleeps until `end`. A reading ends the sleep early, and is returned. The failure of another
    /// call's read does not end it.
    async fn sleep_until(&mut self, end: Instant) -> Option<Outcome<P>> {
        while Instant::now() < end {
            if let Event::Answer(outcome) = self.next_event(end, None).await {
                return Some(outcome);
            }
        }
        None
    }

    async fn next_event(&mut self, until: Instant, shared: Option<SharedTask<()>>) -> Event<P> {
        let mut shared = OptionFuture::from(shared);
        let mut shared_has_ended = false;
        loop {
            if let Some(event) = self.take_new_outcome() {
                return event;
            }
            let now = Instant::now();
            let give_up_at = self.give_up_at();
            if now >= give_up_at {
                return Event::Answer(self.time_out());
            }
            if shared_has_ended || now >= until {
                return Event::Elapsed;
            }
            tokio::select! {
                biased;
                // `take_new_outcome` marks the change as seen, under the entry's lock.
                () = self.entry.reads.changed(self.reads) => {}
                Some(_) = &mut shared => shared_has_ended = true,
                () = sleep_until(until.min(give_up_at)) => {}
            }
        }
    }

    /// The outcome of a read that has ended since the call last looked.
    fn take_new_outcome(&mut self) -> Option<Event<P>> {
        let state = &mut *self.entry.state.lock();
        if !self.entry.reads.take(&mut self.reads) {
            return None;
        }
        let event = match &state.failure {
            Some(failure) if failure.error.is_transient() => Event::Failed(failure.error.clone()),
            _ => match state.latest(self.view) {
                Some(Ok(reading)) if self.view.is_outdated(&reading) => {
                    self.share_until = Instant::now();
                    Event::Unconfirmed
                }
                Some(outcome) => Event::Answer(outcome),
                None => Event::Unconfirmed,
            },
        };
        if matches!(event, Event::Answer(_)) {
            state.abandoned_at = None;
        }
        Some(event)
    }

    /// The call's deadline. Each reply from the cloud extends it, up to `LONGEST_CALL` in all.
    fn give_up_at(&self) -> Instant {
        let progress = self.entry.state.lock().progress_at.filter(|at| *at >= self.asked);
        let last_reply = progress.max(self.failures.map(|failures| failures.last_at));
        let extended = last_reply.map_or(self.deadline, |at| at + timeouts::AFTER_REPLY);
        let most = timeouts::LONGEST_CALL.saturating_sub(timeouts::CALL);
        extended.clamp(self.deadline, self.deadline + most)
    }

    fn time_out(&self) -> Outcome<P> {
        trace!(entry = self.entry.id, "the call's time is up");
        let state = &mut *self.entry.state.lock();
        let now = Instant::now();
        let refresh = self.entry.refresh;
        // If a read has ended since the previous call timed out, answer with it. Otherwise reads
        // that take longer than one call would never answer any.
        let abandoned = state.abandoned_at.replace(now).filter(|at| now < *at + ABANDONED_TTL);
        if let (Some(abandoned), Some(newest)) = (abandoned, &mut state.replies.newest)
            && newest.fresh_until > abandoned + refresh
        {
            newest.fresh_until = now + refresh;
            state.carried_over = Some(newest.read_at);
            if let Some(answer) = state.replies.answer(self.view) {
                return answer;
            }
        }
        let late = "the cloud did not answer in time; the read goes on, and if this lasts, check the scaler's egress";
        let error = match &state.failure {
            Some(failure) if self.failures.is_some() => failure.error.clone(),
            _ => ErrorKind::Unavailable.error(late),
        };
        state.replies.stale_or(error, self.view)
    }

    fn give_up(&self, error: Error) -> Outcome<P> {
        trace!(entry = self.entry.id, "making no more retries");
        let state = &mut *self.entry.state.lock();
        if let Some(failure) = &mut state.failure {
            failure.remembered_until = Instant::now() + STALE_ANSWER_TTL;
        }
        state.replies.stale_or(error, self.view)
    }
}
