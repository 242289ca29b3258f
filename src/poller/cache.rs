//! The readings that an entry keeps, and the rules for which of them may answer a trigger.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::base::{Error, Incomplete, Quality, Reading, Result};

/// What one trigger asks of a reading.
#[derive(Clone, Copy)]
pub(crate) struct Thresholds {
    /// The trigger is active above this value.
    pub(crate) activation: f64,
    /// How long past its refresh a reading may answer while reads fail.
    pub(crate) max_stale: Duration,
    /// Whether KEDA starts a Job for each message in the value. An old backlog then starts Jobs
    /// for messages that are gone.
    pub(crate) starts_jobs: bool,
}

impl Thresholds {
    /// Whether this value may answer once it is stale. A backlog may not if it would start Jobs and
    /// `max_stale` is 0.
    fn allow_stale(self, value: f64) -> bool {
        !(self.starts_jobs && self.max_stale.is_zero() && value > self.activation)
    }
}

/// Turns what was read into one trigger's number, and says whether that is exact.
pub(super) type MeasureFn<V> = dyn Fn(&V) -> (f64, Quality) + Send + Sync;

/// How one trigger judges an entry's readings.
pub(super) struct View<'a, V> {
    pub(super) measure: &'a MeasureFn<V>,
    pub(super) thresholds: Thresholds,
    /// If set, a backlog answers only from a read that began at this time or later.
    pub(super) backlog_since: Option<Instant>,
    /// Whether each of KEDA's polls needs a new read, so that only the calls of one poll share a
    /// reading.
    pub(super) reads_each_poll: bool,
}

impl<V> View<'_, V> {
    pub(super) fn is_active(&self, reading: &Reading<Arc<V>>) -> bool {
        (self.measure)(&reading.value).0 > self.thresholds.activation
    }

    pub(super) fn allows_stale(&self, value: &V) -> bool {
        self.thresholds.allow_stale((self.measure)(value).0)
    }

    /// Whether the reading shows a backlog, but its read began before `backlog_since`.
    pub(super) fn is_outdated(&self, reading: &Reading<Arc<V>>) -> bool {
        self.backlog_since.is_some_and(|since| reading.read_at < since) && self.is_active(reading)
    }
}

/// A reply as it was recorded. Its quality depends on the trigger, which may use only a part of it.
pub(super) struct CachedReply<V> {
    pub(super) value: Arc<V>,
    pub(super) read_at: Instant,
    /// Until this time, the reply answers calls with no new request.
    pub(super) fresh_until: Instant,
}

impl<V> CachedReply<V> {
    /// The trigger's number, and the reading with that number's quality.
    fn measure(&self, view: &View<'_, V>) -> (f64, Reading<Arc<V>>) {
        let (size, quality) = (view.measure)(&self.value);
        (size, Reading { quality, ..Reading::exact(self.value.clone(), self.read_at) })
    }

    fn is_within_max_stale(&self, view: &View<'_, V>) -> bool {
        Instant::now() <= self.fresh_until + view.thresholds.max_stale
            && view.allows_stale(&self.value)
    }
}

pub(super) struct ReplyCache<V> {
    pub(super) newest: Option<CachedReply<V>>,
    newest_is_complete: bool,
    /// While the newest reply is incomplete, the last one that was complete.
    last_complete: Option<CachedReply<V>>,
}

impl<V> Default for ReplyCache<V> {
    fn default() -> Self {
        Self { newest: None, newest_is_complete: false, last_complete: None }
    }
}

impl<V> ReplyCache<V> {
    pub(super) fn push(&mut self, reply: CachedReply<V>, is_complete: bool) {
        let earlier = self.newest.replace(reply);
        if is_complete {
            self.last_complete = None;
        } else if self.newest_is_complete {
            self.last_complete = earlier;
        }
        self.newest_is_complete = is_complete;
    }

    /// What the newest reply tells a trigger. This is the one place that judges a lower bound:
    ///
    /// 1. The last complete reply answers in its place, as stale, if it is no lower and within `max_stale`.
    /// 2. Otherwise a lower bound above the activation value answers.
    /// 3. One at or under the activation value cannot tell active from inactive, so it is an error.
    ///    If another read will settle it, there is no answer yet.
    pub(super) fn answer(&self, view: &View<'_, V>) -> Option<Result<Reading<Arc<V>>>> {
        let (size, newest) = self.newest.as_ref()?.measure(view);
        let Quality::LowerBound(incomplete) = &newest.quality else {
            return Some(Ok(newest));
        };
        let is_active = size > view.thresholds.activation;
        if !is_active && *incomplete == Incomplete::Unconfirmed {
            return None;
        }
        Some(match self.usable_complete(view) {
            Some((old_size, old)) if old_size >= size => Ok(old.stale(incomplete.reason())),
            _ if is_active => Ok(newest),
            _ => Err(incomplete.reason()),
        })
    }

    /// Answers with the last reading, marked as stale, until that is `max_stale` past its refresh.
    /// Otherwise returns `error`. A permanent failure empties the cache, so its error is always
    /// returned.
    pub(super) fn stale_or(&self, error: Error, view: &View<'_, V>) -> Result<Reading<Arc<V>>> {
        if self.newest.as_ref().is_some_and(|newest| !view.allows_stale(&newest.value)) {
            return Err(error);
        }
        let newest = self.newest.as_ref().filter(|newest| newest.is_within_max_stale(view));
        let last = match newest.and_then(|_| self.answer(view)) {
            Some(Ok(reading)) => Some(reading),
            // The newest reply is a lower bound that is too low to answer, and the last complete
            // reply cannot replace it.
            Some(Err(_)) => None,
            None => self.usable_complete(view).map(|(_, reading)| reading),
        };
        match last {
            Some(reading) => Ok(reading.stale(error)),
            None => Err(error),
        }
    }

    fn usable_complete(&self, view: &View<'_, V>) -> Option<(f64, Reading<Arc<V>>)> {
        let reply = self.last_complete.as_ref().filter(|reply| reply.is_within_max_stale(view))?;
        Some(reply.measure(view))
    }
}
