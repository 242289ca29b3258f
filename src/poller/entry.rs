//! One thing to read under one credential. Planners record its outcomes here, and the scheduler
//! starts its background polls.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::trace;

use super::{
    BackgroundJob, CredentialQueue, Demand, Due, Group, Planner,
    cache::CachedReply,
    concurrency::ReadPermit,
    state::{Activity, EntryState},
};
use crate::base::{Result, Signal};

/// How long a background poll waits for a shared request before it is due again.
const BACKGROUND_SHARE_TIMEOUT: Duration = Duration::from_secs(3);
/// The weight of an entry whose value has probably changed. It is that of a full list page.
const HINTED_WEIGHT: u32 = 100 * Due::IDLE;
/// When there are more hints than the rate allows, a hint that has waited this long drops to
/// [`OLD_HINT_WEIGHT`]. Newer hints then go first, so that most triggers still wake quickly. The
/// old hint stays ahead of entries that have none.
const HINT_TTL: Duration = Duration::from_secs(1);
const OLD_HINT_WEIGHT: u32 = 9 * Due::IDLE;

pub(crate) struct Entry<P: Planner> {
    pub(crate) name: P::Name,
    /// Identifies the entry in the log, since its name may come from a Secret.
    pub(crate) id: u64,
    group: Weak<Group<P>>,
    queue: CredentialQueue,
    pub(super) refresh: Duration,
    pub(super) state: Mutex<EntryState<P::Value>>,
    /// Sent after every read, under the lock of `state`. Calls listen to it.
    pub(super) reads: Signal,
    /// Sent only after a read whose outcome may differ from the one before, also under the lock of
    /// `state`. Streams listen to it, so polls of idle entities do not wake them.
    pub(super) changes: Signal,
}

impl<P: Planner> Entry<P> {
    pub(super) fn new(name: P::Name, group: &Arc<Group<P>>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self {
            name,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            group: Arc::downgrade(group),
            queue: group.queue.clone(),
            refresh: group.refresh,
            state: Mutex::new(EntryState::new(Instant::now())),
            reads: Signal::default(),
            changes: Signal::default(),
        }
    }

    /// Records the outcome of a read that began at `started`, and has just ended.
    pub(crate) fn record(self: &Arc<Self>, outcome: Result<P::Value>, started: Instant) {
        self.record_shared(outcome.map(Arc::new), started, started.elapsed(), None);
    }

    /// Like [`Self::record`], for a read that serves several entries. `took` leaves out any time
    /// that the read spent waiting between requests. `weight`, if given, becomes that of the
    /// entry's next background poll.
    pub(crate) fn record_shared(
        self: &Arc<Self>,
        outcome: Result<Arc<P::Value>>,
        started: Instant,
        took: Duration,
        weight: Option<u32>,
    ) {
        self.update(|state| {
            if state.is_overtaken(started, outcome.is_ok()) {
                trace!(entry = self.id, "dropping a reply that a later one has overtaken");
                return;
            }
            let has_changed = match outcome {
                Ok(value) => self.record_reply(state, value, started, took),
                Err(error) => {
                    trace!(entry = self.id, class = error.kind().label(), "a read failed");
                    state.record_failure(error, started, self.refresh);
                    true
                }
            };
            state.weight = weight.unwrap_or(state.weight);
            state.not_before = state.not_before.min(Instant::now());
            state.hint.take_if(|hint| hint.at <= started);
            self.reads.send();
            if has_changed {
                self.changes.send();
            }
        });
    }

    /// Caches a reply, and returns whether a trigger's answer may have changed. An incomplete reply
    /// always counts as a change, since the stale reading that answers in its place can expire.
    fn record_reply(
        &self,
        state: &mut EntryState<P::Value>,
        value: Arc<P::Value>,
        read_at: Instant,
        took: Duration,
    ) -> bool {
        let is_complete = P::is_complete(&value);
        let is_same = state.replies.newest.as_ref().is_some_and(|old| old.value == value);
        let has_changed = !is_same || !is_complete || state.failure.is_some();
        // A slow read is fresh from its end, or it would be too old to use when it arrives.
        let fresh_from = if took > self.refresh { read_at + took } else { read_at };
        let reply = CachedReply { value, read_at, fresh_until: fresh_from + self.refresh };
        state.replies.push(reply, is_complete);
        state.failure = None;
        trace!(entry = self.id, is_complete, has_changed, "a read succeeded");
        has_changed
    }

    /// Records that a read of several requests has had a reply. That extends the deadlines of the
    /// calls that wait for it.
    pub(crate) fn record_progress(&self) {
        self.state.lock().progress_at = Some(Instant::now());
    }

    /// Postpones the background poll, because a shared request should serve the entry. If that
    /// request is late, the poll competes with the weight of one trigger, and not that of the whole
    /// request.
    pub(crate) fn expect_shared(self: &Arc<Self>) {
        self.postpone(BACKGROUND_SHARE_TIMEOUT, Some(Due::IDLE));
    }

    /// Postpones the background poll until `delay` from now, and sets its `weight` if one is given.
    pub(crate) fn postpone(self: &Arc<Self>, delay: Duration, weight: Option<u32>) {
        self.update(|state| {
            state.not_before = Instant::now() + delay;
            state.weight = weight.unwrap_or(state.weight);
        });
    }

    /// Moves the background poll near the front of the schedule, because the value has probably
    /// changed shortly before `time`.
    pub(crate) fn hint(self: &Arc<Self>, time: Instant) {
        self.update(|state| {
            if state.replies.newest.as_ref().is_none_or(|newest| newest.read_at < time) {
                state.hint.get_or_insert(Due { at: time, weight: HINTED_WEIGHT });
            }
        });
    }

    /// Whether a stream is open whose trigger is not active.
    pub(crate) fn is_idle(&self) -> bool {
        self.state.lock().idle_streams > 0
    }

    /// Whether a stream is open, or a call came within `period`.
    pub(crate) fn is_wanted(&self, period: Duration) -> bool {
        let state = self.state.lock();
        state.idle_streams + state.active_streams > 0
            || state.asked_at.is_some_and(|asked| asked.elapsed() <= period)
    }

    pub(crate) fn has_failed_permanently(&self) -> bool {
        self.state.lock().failure.as_ref().is_some_and(|failure| !failure.error.is_transient())
    }

    /// When the newest call came.
    pub(crate) fn asked_at(&self) -> Option<Instant> {
        self.state.lock().asked_at
    }

    /// When the read that gave the newest reading began.
    pub(crate) fn read_at(&self) -> Option<Instant> {
        Some(self.state.lock().replies.newest.as_ref()?.read_at)
    }

    /// Counts a stream that opens (`from` is `None`), closes (`to` is `None`) or changes its activity.
    pub(super) fn move_stream(self: &Arc<Self>, from: Option<Activity>, to: Option<Activity>) {
        self.update(|state| {
            if let Some(from) = from {
                *state.streams(from) -= 1;
            }
            if let Some(to) = to {
                *state.streams(to) += 1;
            }
            // When the first idle stream arrives, count its wait from now. An old due time would let
            // it jump the queue.
            if to == Some(Activity::Idle) && state.idle_streams == 1 {
                state.not_before = state.not_before.max(Instant::now());
            }
        });
    }

    /// Starts a read for this entry alone. It runs to its end even if its call leaves.
    pub(super) fn read_alone(
        self: &Arc<Self>,
        group: &Arc<Group<P>>,
        demand: Demand,
        permit: ReadPermit,
    ) {
        trace!(entry = self.id, ?demand, "reading alone");
        self.update(|state| {
            state.own_reads += 1;
            state.own_read_began = Instant::now();
        });
        let entry = self.clone();
        let read = P::read_alone(group, self, demand);
        tokio::spawn(async move {
            read.await;
            drop(permit);
            entry.update(|state| state.own_reads -= 1);
        });
    }

    /// Changes the state, and reschedules the background poll. Every change that can affect the
    /// poll must go through here.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut EntryState<P::Value>) -> T) -> T {
        let state = &mut *self.state.lock();
        let result = change(state);
        let due = state.due();
        self.queue.schedule(self, &mut state.slot, due);
        result
    }
}

impl<P: Planner> BackgroundJob for Entry<P> {
    fn start(self: Arc<Self>, demand: Demand) {
        let Some(group) = self.group.upgrade() else { return };
        let gives_way = self.update(|state| match &mut state.hint {
            Some(hint) if hint.weight == HINTED_WEIGHT && hint.at.elapsed() > HINT_TTL => {
                hint.weight = OLD_HINT_WEIGHT;
                true
            }
            _ => {
                state.not_before = Instant::now() + BACKGROUND_SHARE_TIMEOUT;
                false
            }
        });
        if gives_way {
            trace!(entry = self.id, "an old hint gives its turn to newer ones");
        } else if P::share(&group, &self, demand).is_some() {
            trace!(entry = self.id, ?demand, "relying on a shared request");
        } else {
            // A background poll needs no permit, since the rate already limits those.
            self.read_alone(&group, demand, ReadPermit::default());
        }
    }
}
