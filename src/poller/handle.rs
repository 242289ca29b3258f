//! How calls and streams use an entry.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{Entry, EntryKey, Planner, Reading, scheduler::Scheduler};
use crate::base::{ErrorKind, Result};

/// Keeps an entry, and with it the last reading, alive.
pub(crate) struct Handle<P: Planner> {
    pub(super) scheduler: Arc<Scheduler<P>>,
    pub(super) key: EntryKey<P>,
    pub(crate) entry: Arc<Entry<P::Value>>,
}

impl<P: Planner> Handle<P> {
    /// Answers a call by `deadline`. A read that takes longer goes on, and serves the next call.
    pub(crate) async fn read(
        &self,
        max_stale: Duration,
        deadline: Instant,
    ) -> Result<Reading<P::Value>> {
        let asked = Instant::now();
        let mut changed = self.entry.subscribe();
        loop {
            if let Some(answer) = self.entry.ask(asked, max_stale) {
                return answer;
            }
            // The end of a read has the scheduler run again anyway.
            if !self.entry.is_in_flight() {
                self.scheduler.notify();
            }
            if timeout_at(deadline, changed.changed()).await.is_err() {
                let late = ErrorKind::Unavailable.error(
                    "the cloud did not answer in time; the read goes on, and if this lasts, check the scaler's egress",
                );
                return self.entry.stale_or_error(late, max_stale);
            }
        }
    }

    /// Has the entry read regularly, for a stream that starts out idle.
    pub(crate) fn watch(self: &Arc<Self>) -> EntryWatch<P> {
        let changed = self.entry.subscribe();
        self.entry.move_stream(None, Some(false));
        self.scheduler.notify();
        EntryWatch { handle: self.clone(), changed, active: false, informed: false }
    }
}

impl<P: Planner> Drop for Handle<P> {
    fn drop(&mut self) {
        self.scheduler.leave(&self.key);
    }
}

/// A stream's lasting demand on an entry.
pub(crate) struct EntryWatch<P: Planner> {
    handle: Arc<Handle<P>>,
    changed: watch::Receiver<()>,
    active: bool,
    /// Whether what the entry holds is news to go by, and not left over from long ago.
    informed: bool,
}

impl<P: Planner> EntryWatch<P> {
    /// `None` until there is a reading or a failure that is recent enough.
    pub(crate) fn latest(&mut self, max_stale: Duration) -> Option<Result<Reading<P::Value>>> {
        let entry = &self.handle.entry;
        let latest = if self.informed { entry.latest(max_stale) } else { entry.peek(max_stale) };
        self.informed = latest.is_some();
        latest
    }

    /// Waits for the next reading or failure, whoever asked for it.
    pub(crate) async fn changed(&mut self) {
        // The sender is in the entry, which this holds.
        self.informed = self.changed.changed().await.is_ok();
    }

    /// An active stream polls less often.
    pub(crate) fn set_active(&mut self, active: bool) {
        if active != self.active {
            self.handle.entry.move_stream(Some(self.active), Some(active));
            self.active = active;
            self.handle.scheduler.notify();
        }
    }
}

impl<P: Planner> Drop for EntryWatch<P> {
    fn drop(&mut self) {
        self.handle.entry.move_stream(Some(self.active), None);
        self.handle.scheduler.notify();
    }
}
