//! One thing to read: its readings, its last failure, who wants it, and when it is next due.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{
    CredentialQueue, Demand, Due, Group, Job, Planner, Reading, Ticket,
    reading::{Readings, Snapshot, View},
};
use crate::base::{Error, Result, backoff_delay};

/// How often an entry is polled while its triggers are active. KEDA's own polls do the rest.
const ACTIVE_INTERVAL: Duration = Duration::from_secs(30);
/// How long a background poll relies on a shared request.
const BACKGROUND_SHARE_TIMEOUT: Duration = Duration::from_secs(3);
/// An entry that has probably changed counts as a full list page does.
const HINTED_WEIGHT: u32 = 100 * Due::IDLE;
/// When there are more hints than the rate allows, one that has waited this long gives way to newer
/// ones, so that most triggers still wake quickly. It stays ahead of entries with no hint.
const HINT_TTL: Duration = Duration::from_secs(1);
const OLD_HINT_WEIGHT: u32 = 9 * Due::IDLE;

pub(crate) struct Entry<P: Planner> {
    pub(crate) name: P::Name,
    group: Weak<Group<P>>,
    queue: CredentialQueue,
    pub(super) refresh: Duration,
    pub(super) state: Mutex<EntryState<P::Value>>,
    pub(super) changed: Notify,
}

pub(super) struct EntryState<V> {
    pub(super) readings: Readings<V>,
    /// Of the newest read.
    pub(super) failure: Option<Box<Failure>>,
    /// Counts the outcomes that calls and streams have been told of.
    pub(super) version: u64,
    /// Whether somebody waits for the next outcome, even if it is the same as the last.
    pub(super) awaited: bool,
    pub(super) asked: Option<Instant>,
    /// When a call last gave up on a read that went on.
    pub(super) abandoned: Option<Instant>,
    /// Reads for this entry alone that are under way, and when the last of them began.
    pub(super) own_reads: (u32, Instant),
    /// When a read of several requests last had a reply.
    pub(super) progress: Option<Instant>,
    idle_streams: u32,
    active_streams: u32,
    /// The weight of the request that last served this entry.
    weight: u32,
    not_before: Instant,
    /// Since when, and with what weight.
    hinted: Option<Due>,
    ticket: Ticket,
}

pub(super) struct Failure {
    pub(super) error: Error,
    started: Instant,
    /// Until then calls make no request, unless the failure is temporary and no reading stands in.
    pub(super) remembered_until: Instant,
    /// Back-offs in a row, and the end of the last. They hold back only background polls.
    count: u32,
    retry_at: Instant,
}

impl<P: Planner> Entry<P> {
    pub(super) fn new(name: P::Name, group: &Arc<Group<P>>) -> Self {
        let now = Instant::now();
        let state = Mutex::new(EntryState {
            readings: Readings::default(),
            failure: None,
            version: 0,
            awaited: false,
            asked: None,
            abandoned: None,
            own_reads: (0, now),
            progress: None,
            idle_streams: 0,
            active_streams: 0,
            weight: Due::IDLE,
            not_before: now,
            hinted: None,
            ticket: Ticket::default(),
        });
        let (queue, refresh) = (group.queue.clone(), group.refresh);
        Self { name, group: Arc::downgrade(group), queue, refresh, state, changed: Notify::new() }
    }

    /// Takes the outcome of a read that began at `started`, and has just ended.
    pub(crate) fn record(self: &Arc<Self>, outcome: Result<P::Value>, started: Instant) {
        self.record_shared(outcome.map(Arc::new), started, started.elapsed(), None);
    }

    /// The same for a read that was under way for only `took` of its time, or that has a `weight`
    /// because it serves others too.
    pub(crate) fn record_shared(
        self: &Arc<Self>,
        outcome: Result<Arc<P::Value>>,
        started: Instant,
        took: Duration,
        weight: Option<u32>,
    ) {
        self.update(|state| {
            let newest = state.readings.newest.as_ref();
            // Replies can overtake each other. A slow success still counts after a quick outage.
            let failure = state.failure.as_ref().filter(|last| outcome.is_err() || !last.error.is_transient());
            if newest.map(|newest| newest.started).max(failure.map(|last| last.started)) > Some(started) {
                return;
            }
            let is_same = state.failure.is_none()
                && matches!((&outcome, newest), (Ok(new), Some(old)) if P::is_whole(new) && *new == old.value);
            match outcome {
                Ok(value) => {
                    // A slow read would otherwise be too old to use when it ends.
                    let fresh_from = if took > self.refresh { started + took } else { started };
                    let (is_whole, fresh_until) = (P::is_whole(&value), fresh_from + self.refresh);
                    state.readings.push(Snapshot { value, started, fresh_until }, is_whole);
                    state.failure = None;
                }
                Err(error) => state.record_failure(error, started, self.refresh),
            }
            state.weight = weight.unwrap_or(state.weight);
            state.not_before = state.not_before.min(Instant::now());
            state.hinted.take_if(|hinted| hinted.at <= started);
            if std::mem::take(&mut state.awaited) || !is_same {
                state.version += 1;
                self.changed.notify_waiters();
            }
        });
    }

    /// A read of several requests has had a reply, which keeps its calls waiting.
    pub(crate) fn record_progress(&self) {
        self.state.lock().progress = Some(Instant::now());
    }

    /// Holds its background poll back for a while, because a shared request should serve it. If that
    /// is late, it stands in line as one trigger, and not as the many that the request was for.
    pub(crate) fn expect_shared(self: &Arc<Self>) {
        self.postpone(BACKGROUND_SHARE_TIMEOUT, Some(Due::IDLE));
    }

    /// Has its background poll wait `delay` from now, with a new `weight` if one is given.
    pub(crate) fn postpone(self: &Arc<Self>, delay: Duration, weight: Option<u32>) {
        self.update(|state| {
            state.not_before = Instant::now() + delay;
            state.weight = weight.unwrap_or(state.weight);
        });
    }

    /// Puts its background poll near the front, because it has probably changed before `time`.
    pub(crate) fn hint(self: &Arc<Self>, time: Instant) {
        self.update(|state| {
            if state.readings.newest.as_ref().is_none_or(|newest| newest.started < time) {
                state.hinted.get_or_insert(Due { at: time, weight: HINTED_WEIGHT });
            }
        });
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.state.lock().idle_streams > 0
    }

    /// Whether a stream is open, or a call came within `period`.
    pub(crate) fn is_wanted(&self, period: Duration) -> bool {
        let state = self.state.lock();
        state.idle_streams + state.active_streams > 0
            || state.asked.is_some_and(|asked| asked.elapsed() <= period)
    }

    pub(crate) fn has_failed_for_good(&self) -> bool {
        self.state.lock().failure.as_ref().is_some_and(|failure| !failure.error.is_transient())
    }

    /// When the newest call came.
    pub(crate) fn asked_at(&self) -> Option<Instant> {
        self.state.lock().asked
    }

    /// When the read behind the newest reading began.
    pub(crate) fn read_at(&self) -> Option<Instant> {
        Some(self.state.lock().readings.newest.as_ref()?.started)
    }

    /// Moves a stream between absent (`None`), idle and active.
    pub(super) fn move_stream(self: &Arc<Self>, from: Option<bool>, to: Option<bool>) {
        self.update(|state| {
            if let Some(active) = from {
                *state.streams(active) -= 1;
            }
            if let Some(active) = to {
                *state.streams(active) += 1;
            }
            // The time in which nobody watched so closely is no time waited.
            if to == Some(false) && state.idle_streams == 1 {
                state.not_before = state.not_before.max(Instant::now());
            }
        });
    }

    /// The read outlives whoever wants it.
    pub(super) fn read_alone(self: &Arc<Self>, group: &Arc<Group<P>>, demand: Demand) {
        self.update(|state| state.own_reads = (state.own_reads.0 + 1, Instant::now()));
        let (entry, read) = (self.clone(), P::read_alone(group, self, demand));
        tokio::spawn(async move {
            read.await;
            entry.update(|state| state.own_reads.0 -= 1);
        });
    }

    /// Every change goes through here, so that the schedule follows it.
    fn update(self: &Arc<Self>, change: impl FnOnce(&mut EntryState<P::Value>)) {
        let state = &mut *self.state.lock();
        change(state);
        let due = state.due();
        self.queue.schedule(self, &mut state.ticket, due);
    }
}

impl<P: Planner> Job for Entry<P> {
    fn start(self: Arc<Self>, demand: Demand) {
        let Some(group) = self.group.upgrade() else { return };
        let mut gives_way = false;
        self.update(|state| match &mut state.hinted {
            Some(hint) if hint.weight == HINTED_WEIGHT && hint.at.elapsed() > HINT_TTL => {
                (hint.weight, gives_way) = (OLD_HINT_WEIGHT, true);
            }
            _ => state.not_before = Instant::now() + BACKGROUND_SHARE_TIMEOUT,
        });
        if !gives_way && P::share(&group, &self, demand).is_none() {
            self.read_alone(&group, demand);
        }
    }
}

impl<V> EntryState<V> {
    fn due(&self) -> Option<Due> {
        if self.idle_streams + self.active_streams == 0 || self.own_reads.0 > 0 {
            return None;
        }
        let (newest, is_idle) = (self.readings.newest.as_ref(), self.idle_streams > 0);
        let (at, weight) = match (&self.failure, self.hinted) {
            (Some(failure), _) if failure.count == 1 && failure.error.is_transient() && is_idle => {
                (Some(failure.retry_at), self.weight)
            }
            (Some(failure), _) => (Some(failure.retry_at), 1),
            (None, Some(hinted)) if is_idle => (Some(hinted.at), hinted.weight),
            _ if is_idle => (newest.map(|newest| newest.fresh_until), self.weight),
            _ => (newest.map(|newest| newest.fresh_until.max(newest.started + ACTIVE_INTERVAL)), 1),
        };
        Some(Due { at: at.map_or(self.not_before, |at| at.max(self.not_before)), weight })
    }

    fn record_failure(&mut self, error: Error, started: Instant, refresh: Duration) {
        let now = Instant::now();
        // A call's quick retries do not lengthen the back-off.
        let last = self.failure.as_ref();
        let count = last.map_or(1, |last| last.count.saturating_add((now >= last.retry_at).into()));
        let mut retry_at = now + backoff_delay(count, fastrand::f64(), error.retry_after());
        let mut remembered_until = now;
        if !error.is_transient() {
            self.readings = Readings::default();
            remembered_until += refresh;
            retry_at = retry_at.max(remembered_until);
        }
        self.failure =
            Some(Box::new(Failure { error, started, remembered_until, count, retry_at }));
    }

    fn streams(&mut self, active: bool) -> &mut u32 {
        if active { &mut self.active_streams } else { &mut self.idle_streams }
    }

    /// What a call at `asked` is told without a read, if anything.
    pub(super) fn cached(&self, asked: Instant, view: &View<'_, V>) -> Option<Result<Reading<V>>> {
        let fresh = self.readings.newest.as_ref().filter(|newest| asked < newest.fresh_until);
        // A partial 0 is a temporary failure, which the next call tries again.
        fresh.and_then(|_| self.readings.answer(view)).filter(Result::is_ok).or_else(|| {
            let failure =
                self.failure.as_ref().filter(|failure| asked < failure.remembered_until)?;
            let outcome = self.readings.stale_or(failure.error.clone(), view);
            (outcome.is_ok() || !failure.error.is_transient()).then_some(outcome)
        })
    }

    /// The outcome of the newest read, however long ago that was.
    pub(super) fn latest(&self, view: &View<'_, V>) -> Option<Result<Reading<V>>> {
        match &self.failure {
            Some(failure) => Some(self.readings.stale_or(failure.error.clone(), view)),
            None => self.readings.answer(view),
        }
    }
}
