//! How calls and streams use a slot.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{Address, Plan, Reading, site::Site, slot::Slot};
use crate::error::{Class, Result};

/// Keeps a slot, and with it the last reading, alive.
pub(crate) struct Handle<P: Plan> {
    pub(super) site: Arc<Site<P>>,
    pub(super) address: Address<P>,
    pub(super) slot: Arc<Slot<P::Value>>,
}

impl<P: Plan> Handle<P> {
    /// Answers a call by `deadline`. A read that takes longer goes on, and serves the next call.
    pub(crate) async fn read(
        &self,
        max_stale: Duration,
        deadline: Instant,
    ) -> Result<Reading<P::Value>> {
        let asked = Instant::now();
        let mut changed = self.slot.subscribe();
        loop {
            if let Some(answer) = self.slot.ask(asked, max_stale) {
                return answer;
            }
            // The end of a read has the site look again anyway.
            if !self.slot.is_in_flight() {
                self.site.kick();
            }
            if timeout_at(deadline, changed.changed()).await.is_err() {
                let late = Class::Unavailable.error(
                    "the cloud did not answer in time; the read goes on, and if this lasts, check the scaler's egress",
                );
                return self.slot.cover(late, max_stale);
            }
        }
    }

    /// Has the slot read regularly, for a stream that starts out idle.
    pub(crate) fn look(self: &Arc<Self>) -> Look<P> {
        let changed = self.slot.subscribe();
        self.slot.move_stream(None, Some(false));
        self.site.kick();
        Look { handle: self.clone(), changed, active: false, informed: false }
    }
}

impl<P: Plan> Drop for Handle<P> {
    fn drop(&mut self) {
        self.site.leave(&self.address);
    }
}

/// A stream's standing demand on a slot.
pub(crate) struct Look<P: Plan> {
    handle: Arc<Handle<P>>,
    changed: watch::Receiver<()>,
    active: bool,
    /// Whether what the slot holds is news to go by, and not left over from long ago.
    informed: bool,
}

impl<P: Plan> Look<P> {
    /// `None` until there is a reading or a failure that is recent enough.
    pub(crate) fn latest(&mut self, max_stale: Duration) -> Option<Result<Reading<P::Value>>> {
        let slot = &self.handle.slot;
        let latest = if self.informed { slot.latest(max_stale) } else { slot.peek(max_stale) };
        self.informed = latest.is_some();
        latest
    }

    /// Waits for the next reading or failure, whoever asked for it.
    pub(crate) async fn changed(&mut self) {
        // The sender is in the slot, which this holds.
        self.informed = self.changed.changed().await.is_ok();
    }

    /// An active stream looks less often.
    pub(crate) fn set_active(&mut self, active: bool) {
        if active != self.active {
            self.handle.slot.move_stream(Some(self.active), Some(active));
            self.active = active;
            self.handle.site.kick();
        }
    }
}

impl<P: Plan> Drop for Look<P> {
    fn drop(&mut self) {
        self.handle.slot.move_stream(Some(self.active), None);
        self.handle.site.kick();
    }
}
