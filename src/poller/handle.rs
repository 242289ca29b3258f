//! One trigger's use of an entry.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Entry, Group, Measured, Planner, Reading, call::Waiter, reading::View};
use crate::base::Result;

/// Keeps an entry, and with it the last reading, alive.
pub(crate) struct Handle<P: Planner> {
    group: Arc<Group<P>>,
    entry: Arc<Entry<P>>,
    measure: MeasureFn<P::Value>,
}

type MeasureFn<V> = Box<dyn Fn(&V) -> Measured + Send + Sync>;

impl<P: Planner> Handle<P> {
    /// The entry is shared with every handle of the same name in the group.
    pub(crate) fn open(
        group: Arc<Group<P>>,
        name: P::Name,
        measure: impl Fn(&P::Value) -> Measured + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (entry, handles) = {
            let mut entries = group.entries.lock();
            let new = |name: &P::Name| (Arc::new(Entry::new(name.clone(), &group)), 0);
            let shared = entries.entry(name).or_insert_with_key(new);
            shared.1 += 1;
            shared.clone()
        };
        if handles == 1 {
            P::added(&group, &entry);
        }
        Arc::new(Self { group, entry, measure: Box::new(measure) })
    }

    /// Answers a call by `deadline`, or later while the cloud makes progress.
    pub(crate) async fn read(
        &self,
        max_stale: Duration,
        deadline: Instant,
    ) -> Result<Reading<P::Value>> {
        let (view, asked) = (self.view(max_stale), Instant::now());
        let version = {
            let mut state = self.entry.state.lock();
            state.asked = Some(asked);
            if let Some(answer) = state.cached(asked, &view) {
                state.abandoned = None;
                return answer;
            }
            state.awaited = true;
            state.version
        };
        Box::pin(Waiter::new(&self.group, &self.entry, view, version, deadline).wait()).await
    }

    pub(crate) fn planner(&self) -> &P {
        &self.group.planner
    }

    /// The outcome of the newest read. It makes no request.
    pub(crate) fn latest(&self, max_stale: Duration) -> Option<Result<Reading<P::Value>>> {
        self.entry.state.lock().latest(&self.view(max_stale))
    }

    /// Has the entry polled in the background, for a stream that starts out idle.
    pub(crate) fn watch(self: &Arc<Self>) -> EntryWatch<P> {
        let version = {
            let mut state = self.entry.state.lock();
            state.awaited = true;
            state.version
        };
        self.entry.move_stream(None, Some(false));
        EntryWatch { handle: self.clone(), version, active: false, informed: false }
    }

    fn view(&self, max_stale: Duration) -> View<'_, P::Value> {
        View { measure: &self.measure, max_stale }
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
    version: u64,
    active: bool,
    /// Whether what the entry holds is news to go by, and not left over from long ago.
    informed: bool,
}

impl<P: Planner> EntryWatch<P> {
    /// `None` until there is a reading or a failure that is recent enough.
    pub(crate) fn latest(&mut self, max_stale: Duration) -> Option<Result<Reading<P::Value>>> {
        let handle = &self.handle;
        let latest = match self.informed {
            true => handle.latest(max_stale),
            false => handle.entry.state.lock().cached(Instant::now(), &handle.view(max_stale)),
        };
        self.informed = latest.is_some();
        latest
    }

    /// Waits for an outcome that may differ from the last, whoever asked for it.
    pub(crate) async fn changed(&mut self) {
        loop {
            let notified = self.handle.entry.changed.notified();
            let version = self.handle.entry.state.lock().version;
            if std::mem::replace(&mut self.version, version) != version {
                self.informed = true;
                return;
            }
            notified.await;
        }
    }

    /// An active stream's entry is polled less often.
    pub(crate) fn set_active(&mut self, active: bool) {
        if active != self.active {
            self.handle.entry.move_stream(Some(self.active), Some(active));
            self.active = active;
        }
    }
}

impl<P: Planner> Drop for EntryWatch<P> {
    fn drop(&mut self) {
        self.handle.entry.move_stream(Some(self.active), None);
    }
}
