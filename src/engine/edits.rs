//! Keeps a busy workload with a short cooldown from dropping to zero when its object is edited.
//!
//! After an edit KEDA starts a new poll loop, while the old one closes the scalers that both use. If
//! that falls within the new loop's GetMetricSpec call, KEDA skips the rest of the poll and takes it for
//! inactive (`ErrCacheClosed` in its `getScalerState`). A built-in makes no such call, so it is seldom hit.
//!
//! No reply can prevent that. But before it starts the new loop, KEDA calls GetMetricSpec for the HPA, and
//! its old streams are still open. A push then restarts the cooldown, so the lost poll does no harm.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::sync::watch;

use super::{Engine, ObjectName};
use crate::{
    resolve::{Caller, Trust},
    trigger::Request,
};

/// How long KEDA gets to write the push into the object's status, and to see that in its own watch.
const HOLD: Duration = Duration::from_millis(500);

/// What the open streams of one object share.
#[derive(Default)]
pub(super) struct ObjectEdits {
    /// The newest that they know of.
    generation: AtomicU64,
    edited: watch::Sender<()>,
}

/// One stream's part in that.
pub(super) struct EditWatch {
    object: Arc<ObjectEdits>,
    /// Only while the trigger is active, so that the edit of an idle object is not held up.
    edited: Option<watch::Receiver<()>>,
}

impl EditWatch {
    /// Whether there has been an edit since this was last asked, with the trigger active all along.
    pub(super) fn take_edit(&mut self, active: bool) -> bool {
        let edited = self.edited.take();
        self.edited = active.then(|| edited.unwrap_or_else(|| self.object.edited.subscribe()));
        self.edited.as_mut().is_some_and(|edited| edited.borrow_and_update().has_changed())
    }

    /// Waits until there is one to take.
    pub(super) async fn edited(&mut self) {
        let Some(edited) = &mut self.edited else { return std::future::pending().await };
        // The sender lives as long as this does.
        edited.changed().await.ok();
        edited.mark_changed();
    }
}

impl Engine {
    /// `None` if an edit cannot harm the trigger's workload, or cannot be seen.
    pub(super) fn watch_edits(&self, caller: &Caller<'_>) -> Option<EditWatch> {
        let Trust::Matched(matched) = &caller.trust else { return None };
        matched.object.cools_down_within_a_poll().then(|| {
            let edits = self.edits.share(ObjectName::of(caller.request), ObjectEdits::default);
            edits.generation.fetch_max(matched.object.metadata.generation, Ordering::Relaxed);
            EditWatch { object: edits, edited: None }
        })
    }

    /// For GetMetricSpec. If it is the first since an edit, the object's active streams push, and it waits.
    pub(crate) async fn announce_edit(&self, request: &Request) {
        let Some(cluster) = &self.resolver.cluster else { return };
        let mut known = cluster.find_watched(request).into_iter();
        let Some(matched) = known.find(|it| it.object.cools_down_within_a_poll()) else { return };
        let edits = self.edits.share(ObjectName::of(request), ObjectEdits::default);
        let generation = matched.object.metadata.generation;
        let is_new = edits.generation.fetch_max(generation, Ordering::Relaxed) < generation;
        if is_new && edits.edited.send(()).is_ok() {
            tokio::time::sleep(HOLD).await;
        }
    }
}
