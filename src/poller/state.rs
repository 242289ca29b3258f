//! What is known of one entry: its readings, its last failure, who wants it, and when it is next due.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Due, ScheduleSlot,
    cache::{ReplyCache, View},
};
use crate::base::{Error, Reading, Result, backoff_delay};

/// How often an entry is polled while its triggers are active. KEDA's own polls do the rest.
const ACTIVE_INTERVAL: Duration = Duration::from_secs(30);

pub(super) struct EntryState<V> {
    pub(super) replies: ReplyCache<V>,
    /// Set if the newest read failed.
    pub(super) failure: Option<Box<Failure>>,
    /// When the newest call came.
    pub(super) asked_at: Option<Instant>,
    /// When a call last timed out while its read was still running.
    pub(super) abandoned_at: Option<Instant>,
    /// The start of the last read that outlived its call and answered a later one. Its reading is
    /// given as stale.
    pub(super) carried_over: Option<Instant>,
    /// The reads for this entry alone that are under way.
    pub(super) own_reads: u32,
    pub(super) own_read_began: Instant,
    /// When a read of several requests last had a reply.
    pub(super) progress_at: Option<Instant>,
    pub(super) idle_streams: u32,
    pub(super) active_streams: u32,
    /// The weight of the request that last served this entry.
    pub(super) weight: u32,
    /// The earliest time for the next background poll.
    pub(super) not_before: Instant,
    /// Set while the value has probably changed, with the time and weight that its poll then has.
    pub(super) hint: Option<Due>,
    pub(super) slot: ScheduleSlot,
}

pub(super) struct Failure {
    pub(super) error: Error,
    pub(super) started: Instant,
    /// Until this time calls make no request, provided that the failure is permanent or a stale
    /// reading can answer.
    pub(super) remembered_until: Instant,
    /// The number of back-offs in a row. They delay only background polls.
    backoffs: u32,
    retry_at: Instant,
}

/// Whether a stream's trigger is active.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Activity {
    Idle,
    Active,
}

impl<V> EntryState<V> {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            replies: ReplyCache::default(),
            failure: None,
            asked_at: None,
            abandoned_at: None,
            carried_over: None,
            own_reads: 0,
            own_read_began: now,
            progress_at: None,
            idle_streams: 0,
            active_streams: 0,
            weight: Due::IDLE,
            not_before: now,
            hint: None,
            slot: ScheduleSlot::default(),
        }
    }

    /// The next background poll. There is none without a stream, or while a read is under way.
    pub(super) fn due(&self) -> Option<Due> {
        if self.idle_streams + self.active_streams == 0 || self.own_reads > 0 {
            return None;
        }
        let newest = self.replies.newest.as_ref();
        let is_idle = self.idle_streams > 0;
        let (at, weight) = match (&self.failure, self.hint) {
            // After only one transient failure, an idle trigger keeps its weight.
            (Some(failure), _)
                if failure.backoffs == 1 && failure.error.is_transient() && is_idle =>
            {
                (Some(failure.retry_at), self.weight)
            }
            (Some(failure), _) => (Some(failure.retry_at), 1),
            (None, Some(hint)) if is_idle => (Some(hint.at), hint.weight),
            _ if is_idle => (newest.map(|newest| newest.fresh_until), self.weight),
            _ => (newest.map(|newest| newest.fresh_until.max(newest.read_at + ACTIVE_INTERVAL)), 1),
        };
        Some(Due { at: at.map_or(self.not_before, |at| at.max(self.not_before)), weight })
    }

    /// Whether a read that began at `started` has been overtaken by a later one. A temporary failure
    /// does not overtake a success, so a slow reply still counts after a quick outage.
    pub(super) fn is_overtaken(&self, started: Instant, has_succeeded: bool) -> bool {
        let by_reply = self.replies.newest.as_ref().is_some_and(|it| it.read_at > started);
        let by_failure = self.failure.as_ref().is_some_and(|failure| {
            failure.started > started && !(has_succeeded && failure.error.is_transient())
        });
        by_reply || by_failure
    }

    pub(super) fn record_failure(&mut self, error: Error, started: Instant, refresh: Duration) {
        let now = Instant::now();
        let backoffs = match &self.failure {
            None => 1,
            // A call's quick retries do not lengthen the back-off.
            Some(last) if now < last.retry_at => last.backoffs,
            Some(last) => last.backoffs.saturating_add(1),
        };
        let mut retry_at = now + backoff_delay(backoffs, fastrand::f64(), error.retry_after());
        let mut remembered_until = now;
        if !error.is_transient() {
            self.replies = ReplyCache::default();
            remembered_until += refresh;
            retry_at = retry_at.max(remembered_until);
        }
        self.failure =
            Some(Box::new(Failure { error, started, remembered_until, backoffs, retry_at }));
    }

    pub(super) fn streams(&mut self, activity: Activity) -> &mut u32 {
        match activity {
            Activity::Idle => &mut self.idle_streams,
            Activity::Active => &mut self.active_streams,
        }
    }

    /// The answer from the cache for a call at `asked`. `None` if the call needs a read.
    pub(super) fn cached(
        &self,
        asked: Instant,
        view: &View<'_, V>,
    ) -> Option<Result<Reading<Arc<V>>>> {
        let is_fresh = self.replies.newest.as_ref().is_some_and(|it| asked < it.fresh_until);
        // A lower bound that is too low to answer is not remembered: the next call reads again.
        if is_fresh
            && let Some(Ok(reading)) = self.replies.answer(view)
            && !view.is_outdated(&reading)
        {
            return Some(Ok(reading));
        }
        let failure = self.failure.as_ref().filter(|failure| asked < failure.remembered_until)?;
        let outcome = self.replies.stale_or(failure.error.clone(), view);
        (outcome.is_ok() || !failure.error.is_transient()).then_some(outcome)
    }

    /// The outcome of the newest read, however long ago that was.
    pub(super) fn latest(&self, view: &View<'_, V>) -> Option<Result<Reading<Arc<V>>>> {
        match &self.failure {
            Some(failure) => Some(self.replies.stale_or(failure.error.clone(), view)),
            None => self.replies.answer(view),
        }
    }
}
