//! A call that has found no fresh reading. It does at least what KEDA's built-in trigger would: one
//! request of its own, and three retries. Any reading that arrives meanwhile answers it.

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::time::{Instant, sleep_until};

use super::{Demand, Entry, Group, Planner, Reading, reading::View};
use crate::base::{Error, ErrorKind, Result, SharedTask};

/// Those of Azure's Go SDK, which the built-in uses.
pub(crate) const RETRY_DELAYS: [Duration; 3] =
    [Duration::from_millis(800), Duration::from_millis(2_400), Duration::from_millis(5_600)];
/// When a request is repeated. It runs on, beside the next. The built-in waits 3 seconds, but may
/// have started later, and this keeps a call within one default refresh of it.
pub(crate) const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
/// Callers are promised an end within 8 seconds of the cloud's last reply.
const PROGRESS_TIMEOUT: Duration = Duration::from_millis(7_800);
/// How far replies can put off the first deadline, which is at 7 seconds. Callers are promised 30.
const MAX_EXTENSION: Duration = Duration::from_secs(22);
/// How long a stand-in answers with no new request, so that IsActive agrees with the GetMetrics before it.
const STAND_IN_TTL: Duration = Duration::from_secs(2);
/// How long a read that outlived its call is kept for the next.
const ABANDONED_TTL: Duration = Duration::from_mins(5);

type Outcome<P> = Result<Reading<<P as Planner>::Value>>;

pub(super) struct Waiter<'a, P: Planner> {
    group: &'a Arc<Group<P>>,
    entry: &'a Arc<Entry<P>>,
    view: View<'a, P::Value>,
    /// The entry's, when it was last looked at.
    version: u64,
    asked: Instant,
    deadline: Instant,
    /// When an attempt last failed, and how many have since the read's last progress.
    failed: Option<(Instant, usize)>,
    share_until: Instant,
}

/// How a wait ended.
enum Event<P: Planner> {
    Answer(Outcome<P>),
    Failed(Error),
    /// A reading came that another must confirm.
    Unconfirmed,
    Elapsed,
}

impl<'a, P: Planner> Waiter<'a, P> {
    pub(super) fn new(
        group: &'a Arc<Group<P>>,
        entry: &'a Arc<Entry<P>>,
        view: View<'a, P::Value>,
        version: u64,
        deadline: Instant,
    ) -> Self {
        let asked = Instant::now();
        Self {
            group,
            entry,
            view,
            version,
            asked,
            deadline,
            failed: None,
            share_until: asked + P::SHARE_TIMEOUT,
        }
    }

    pub(super) async fn wait(mut self) -> Outcome<P> {
        let mut may_join = true;
        loop {
            if let Some(outcome) = self.wait_out_throttle().await {
                return outcome;
            }
            let (until, shared) = self.attempt(std::mem::replace(&mut may_join, true));
            match self.next_event(until, shared).await {
                Event::Answer(outcome) => return outcome,
                Event::Failed(error) => {
                    let Some(retry_at) = self.count_failure(&error) else {
                        return self.fail(error);
                    };
                    if let Some(outcome) = self.sleep_until(retry_at).await {
                        return outcome;
                    }
                }
                Event::Unconfirmed => may_join = false,
                Event::Elapsed => {}
            }
        }
    }

    /// Sees to it that a request is under way, and says how long to rely on it.
    fn attempt(&self, may_join: bool) -> (Instant, Option<SharedTask<()>>) {
        let (now, state) = (Instant::now(), self.entry.state.lock());
        let (running, began) = state.own_reads;
        let last_sign = state.progress.map_or(began, |progress| progress.max(began));
        // A read that failed is still counted for a moment.
        let is_live = may_join && running > 0 && self.failed.is_none_or(|(at, _)| last_sign > at);
        drop(state);
        // One that began before this call gets only as long as any shared request does.
        let late_at =
            if last_sign < self.asked { self.share_until } else { last_sign + ATTEMPT_TIMEOUT };
        if is_live && now < late_at {
            return (late_at, None);
        }
        if now < self.share_until
            && let Some(shared) = P::share(self.group, self.entry, Demand::Call)
        {
            return (self.share_until, Some(shared));
        }
        self.entry.read_alone(self.group, Demand::Call);
        (now + ATTEMPT_TIMEOUT, None)
    }

    /// When to try again, if at all. With a backlog to stand in, one retry is enough.
    fn count_failure(&mut self, error: &Error) -> Option<Instant> {
        let (now, state) = (Instant::now(), self.entry.state.lock());
        let earlier = self.failed.filter(|(at, _)| state.progress <= Some(*at));
        let earlier = earlier.map_or(0, |(_, count)| count);
        self.failed = Some((now, earlier + 1));
        let has_stand_in = self.is_backlog(&state.readings.stale_or(error.clone(), &self.view));
        let delay = RETRY_DELAYS.get(earlier).filter(|_| earlier == 0 || !has_stand_in)?;
        Some(now + *delay)
    }

    /// An old 0 is worth less than an old backlog: it leaves a workload asleep that a retry would wake.
    fn is_backlog(&self, outcome: &Outcome<P>) -> bool {
        outcome.as_ref().is_ok_and(|reading| (self.view.measure)(&reading.value).size > 0.0)
    }

    /// Waits only for the pause that holds now, so that others' throttles cannot keep a call waiting.
    async fn wait_out_throttle(&mut self) -> Option<Outcome<P>> {
        let end = self.group.queue.paused_until(Instant::now())?;
        let outcome = {
            let state = self.entry.state.lock();
            let own = state
                .failure
                .as_ref()
                .map(|failure| &failure.error)
                .filter(|error| error.kind() == ErrorKind::Throttled);
            let error = own.cloned().unwrap_or_else(|| ErrorKind::Throttled.error(P::THROTTLED));
            state.readings.stale_or(error, &self.view)
        };
        if self.is_backlog(&outcome) || end >= self.give_up_at() {
            return Some(outcome);
        }
        self.share_until = end + P::SHARE_TIMEOUT;
        self.sleep_until(end).await
    }

    /// Others' failures do not end this wait, but a reading does.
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
        let mut is_over = false;
        loop {
            let changed = self.entry.changed.notified();
            if let Some(event) = self.news() {
                return event;
            }
            let (now, give_up_at) = (Instant::now(), self.give_up_at());

            if now >= give_up_at {
                return Event::Answer(self.time_out());
            }
            if is_over || now >= until {
                return Event::Elapsed;
            }

            tokio::select! {
                biased;
                () = changed => {}
                Some(_) = &mut shared => is_over = true,
                () = sleep_until(until.min(give_up_at)) => {}
            }
        }
    }

    fn news(&mut self) -> Option<Event<P>> {
        let state = &mut *self.entry.state.lock();
        if std::mem::replace(&mut self.version, state.version) == state.version {
            state.awaited = true;
            return None;
        }
        let outcome = match &state.failure {
            Some(failure) if failure.error.is_transient() => Event::Failed(failure.error.clone()),
            _ => state.latest(&self.view).map_or(Event::Unconfirmed, Event::Answer),
        };
        match outcome {
            Event::Answer(_) => state.abandoned = None,
            _ => state.awaited = true,
        }
        Some(outcome)
    }

    fn give_up_at(&self) -> Instant {
        let progress = self.entry.state.lock().progress.filter(|at| *at >= self.asked);
        let last_reply = progress.max(self.failed.map(|(at, _)| at));
        let extended = last_reply.map_or(self.deadline, |at| at + PROGRESS_TIMEOUT);
        extended.clamp(self.deadline, self.deadline + MAX_EXTENSION)
    }

    fn time_out(&self) -> Outcome<P> {
        let state = &mut *self.entry.state.lock();
        let (now, refresh) = (Instant::now(), self.entry.refresh);
        // Reads that are too slow for any one call would otherwise never answer.
        let abandoned = state.abandoned.replace(now).filter(|at| now < *at + ABANDONED_TTL);
        if let (Some(abandoned), Some(newest)) = (abandoned, &mut state.readings.newest)
            && newest.fresh_until > abandoned + refresh
        {
            newest.fresh_until = now + refresh;
            if let Some(answer) = state.readings.answer(&self.view) {
                return answer;
            }
        }
        let late = "the cloud did not answer in time; the read goes on, and if this lasts, check the scaler's egress";
        let own = state.failure.as_ref().filter(|_| self.failed.is_some());
        let error =
            own.map_or_else(|| ErrorKind::Unavailable.error(late), |failure| failure.error.clone());
        state.readings.stale_or(error, &self.view)
    }

    fn fail(&self, error: Error) -> Outcome<P> {
        let state = &mut *self.entry.state.lock();
        if let Some(failure) = &mut state.failure {
            failure.remembered_until = Instant::now() + STAND_IN_TTL;
        }
        state.readings.stale_or(error, &self.view)
    }
}
