//! One trigger's use of an entry.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use tracing::trace;

use super::{
    Entry, Group, Planner, Thresholds,
    cache::{MeasureFn, View},
    call::Waiter,
    state::Activity,
};
use crate::base::{ErrorKind, Quality, Reading, Result, Signal, SignalVersion, timeouts};

/// The calls of one of KEDA's polls arrive within this time, and share a reading.
const POLL_WINDOW: Duration = Duration::from_secs(3);

/// What was read for an entry, with the quality that it has for one trigger.
pub(crate) type Outcome<P> = Result<Reading<Arc<<P as Planner>::Value>>>;

/// Keeps an entry, and with it the last reading, alive.
pub(crate) struct Handle<P: Planner> {
    group: Arc<Group<P>>,
    entry: Arc<Entry<P>>,
    measure: Box<MeasureFn<P::Value>>,
}

impl<P: Planner> Handle<P> {
    /// The entry is shared with every handle of the same name in the group. `measure` gives this
    /// trigger's number, and says whether that is exact or a lower bound.
    pub(crate) fn open(
        group: Arc<Group<P>>,
        name: P::Name,
        measure: impl Fn(&P::Value) -> (f64, Quality) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (entry, handles) = {
            let mut entries = group.entries.lock();
            let new = |name: &P::Name| (Arc::new(Entry::new(name.clone(), &group)), 0);
            let (entry, handles) = entries.entry(name).or_insert_with_key(new);
            *handles += 1;
            (entry.clone(), *handles)
        };
        if handles == 1 {
            P::added(&group, &entry);
        }
        Arc::new(Self { group, entry, measure: Box::new(measure) })
    }

    /// Answers a call by `deadline`, or later while the cloud makes progress.
    pub(crate) async fn read(&self, thresholds: Thresholds, deadline: Instant) -> Outcome<P> {
        self.read_since(thresholds, None, deadline).await
    }

    /// Like [`Self::read`], but a backlog answers only from a read that began at `backlog_since` or
    /// later.
    pub(crate) async fn read_since(
        &self,
        thresholds: Thresholds,
        backlog_since: Option<Instant>,
        deadline: Instant,
    ) -> Outcome<P> {
        self.read_as(View { backlog_since, ..self.view(thresholds) }, deadline).await
    }

    /// Like [`Self::read`], for a trigger that KEDA polls at this `interval`. If that is about the
    /// refresh or longer, each poll gets a new read. A cached reading can be almost a refresh old,
    /// and a change that it missed would not be seen until the next poll.
    pub(crate) async fn read_polled(
        &self,
        thresholds: Thresholds,
        interval: Duration,
        deadline: Instant,
    ) -> Outcome<P> {
        let reads_each_poll = interval >= self.entry.refresh.mul_f64(0.8);
        self.read_as(View { reads_each_poll, ..self.view(thresholds) }, deadline).await
    }

    async fn read_as(&self, view: View<'_, P::Value>, deadline: Instant) -> Outcome<P> {
        let reading = self.cached_or_read(&view, deadline).await?;
        // Mark the reading as stale if its read began long ago. That happens when a read was too
        // slow for one call and answers the next, or when a stalled background listing ends during
        // a call.
        let is_old = self.entry.state.lock().carried_over == Some(reading.read_at)
            || reading.read_at.elapsed() > self.entry.refresh + timeouts::LONGEST_CALL;
        if !is_old || reading.quality.is_stale() {
            return Ok(reading);
        }
        let slow = "the cloud is so slow that only an earlier read could answer; if this lasts, check the cloud's health and the scaler's egress";
        let slow = ErrorKind::Unavailable.error(slow);
        if view.allows_stale(&reading.value) { Ok(reading.stale(slow)) } else { Err(slow) }
    }

    async fn cached_or_read(&self, view: &View<'_, P::Value>, deadline: Instant) -> Outcome<P> {
        let asked = Instant::now();
        let early = match view.reads_each_poll {
            true => self.entry.refresh.saturating_sub(POLL_WINDOW),
            false => Duration::ZERO,
        };
        let reads = {
            let mut state = self.entry.state.lock();
            // Shared requests include the entries that were recently asked for. A trigger that
            // reads at each poll would not use such a reading, so its calls are not recorded.
            if !view.reads_each_poll {
                state.asked_at = Some(asked);
            }
            if let Some(answer) = state.cached(asked + early, view) {
                trace!(entry = self.entry.id, "answering from the cache");
                state.abandoned_at = None;
                return answer;
            }
            self.entry.reads.subscribe()
        };
        let waiter = Waiter::new(&self.group, &self.entry, view, reads, deadline);
        Box::pin(waiter.wait()).await
    }

    pub(crate) fn planner(&self) -> &P {
        &self.group.planner
    }

    /// The outcome of the newest read. It makes no request and changes nothing.
    pub(crate) fn latest(&self, thresholds: Thresholds) -> Option<Outcome<P>> {
        self.entry.state.lock().latest(&self.view(thresholds))
    }

    /// When the newest read began, if the cloud refused it.
    pub(crate) fn refused_at(&self) -> Option<Instant> {
        let state = self.entry.state.lock();
        let failure = state.failure.as_ref()?;
        (failure.error.kind() == ErrorKind::Denied).then_some(failure.started)
    }

    /// Starts background polls of the entry, for a new stream. The stream counts as idle at first.
    pub(crate) fn watch(self: &Arc<Self>) -> EntryWatch<P> {
        let updates = self.entry.reads.subscribe();
        self.entry.move_stream(None, Some(Activity::Idle));
        EntryWatch { handle: self.clone(), updates, activity: Activity::Idle, is_current: false }
    }

    fn view(&self, thresholds: Thresholds) -> View<'_, P::Value> {
        View { measure: &*self.measure, thresholds, backlog_since: None, reads_each_poll: false }
    }
}

impl<P: Planner> Drop for Handle<P> {
    fn drop(&mut self) {
        let mut entries = self.group.entries.lock();
        let Some((_, handles)) = entries.get_mut(&self.entry.name) else { return };
        *handles -= 1;
        if *handles == 0 {
            entries.remove(&self.entry.name);
            drop(entries);
            self.group.planner.removed(&self.entry);
        }
    }
}

/// An open stream's interest in an entry.
pub(crate) struct EntryWatch<P: Planner> {
    handle: Arc<Handle<P>>,
    /// The version of [`Self::signal`] that the stream has last seen.
    updates: SignalVersion,
    activity: Activity,
    /// Whether the entry's outcome is known to be recent. When a stream opens, it may be hours old.
    is_current: bool,
}

impl<P: Planner> EntryWatch<P> {
    /// The entry's outcome, which [`Self::changed`] then counts as seen. `None` until there is a
    /// reading or a failure that is recent enough.
    pub(crate) fn observe(&mut self, thresholds: Thresholds) -> Option<Outcome<P>> {
        let view = self.handle.view(thresholds);
        let state = self.handle.entry.state.lock();
        let was_read = self.signal().subscribe() != self.updates;
        let outcome = if self.is_current || was_read {
            state.latest(&view)
        } else {
            state.cached(Instant::now(), &view)
        };
        self.is_current = outcome.is_some();
        self.updates = self.signal().subscribe();
        outcome
    }

    /// Waits for an outcome that may differ from the last, whoever asked for it.
    pub(crate) async fn changed(&mut self) {
        self.signal().changed(self.updates).await;
        self.is_current = true;
        self.updates = self.signal().subscribe();
    }

    /// The signal that wakes the stream: every read until it has an outcome, and from then on only
    /// changes.
    fn signal(&self) -> &Signal {
        let entry = &self.handle.entry;
        if self.is_current { &entry.changes } else { &entry.reads }
    }

    /// An active stream's entry is polled less often.
    pub(crate) fn set_active(&mut self, active: bool) {
        let activity = if active { Activity::Active } else { Activity::Idle };
        if activity != self.activity {
            self.handle.entry.move_stream(Some(self.activity), Some(activity));
            self.activity = activity;
        }
    }
}

impl<P: Planner> Drop for EntryWatch<P> {
    fn drop(&mut self) {
        self.handle.entry.move_stream(Some(self.activity), None);
    }
}
