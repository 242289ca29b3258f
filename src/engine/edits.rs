//! Keeps a busy workload with a short cooldown from dropping to zero when its object is edited.
//!
//! After an edit KEDA starts a new poll loop, while the old loop closes the scalers that both use.
//! If that happens during the new loop's GetMetricSpec call, KEDA skips the rest of the poll and
//! takes the trigger for inactive. A built-in trigger makes no such call, so it is seldom hit.
//!
//! No reply can prevent that. But before KEDA starts the new loop, it calls GetMetricSpec for the
//! HPA, while its old streams are still open. A push at that moment restarts the cooldown, so the
//! lost poll does no harm.
//!
//! No upstream issue is known. KEDA skips the poll on `ErrCacheClosed`, which came with
//! <https://github.com/kedacore/keda/pull/7737>:
//! <https://github.com/kedacore/keda/blob/v2.20.2/pkg/scaling/scale_handler.go#L974-L977>

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::sync::watch;

use super::ObjectName;
use crate::{
    base::Pool,
    cluster::Match,
    resolve::{Caller, Trust},
    trigger::Request,
};

/// How long KEDA gets to write the push into the object's status, and to see that in its own watch.
const PUSH_GRACE: Duration = Duration::from_millis(500);

/// The edits of each object that has an open stream.
#[derive(Default)]
pub(super) struct Edits(Pool<ObjectName, ObjectEdits>);

/// What the open streams of one object share.
#[derive(Default)]
struct ObjectEdits {
    /// The newest `metadata.generation` of the object that has been seen.
    generation: AtomicU64,
    edited: watch::Sender<()>,
}

/// Tells one stream of its object's edits.
pub(super) struct EditWatch {
    object: Arc<ObjectEdits>,
    /// `Some` only while the trigger is active, so that the edit of an idle object is not held up.
    edited: Option<watch::Receiver<()>>,
}

impl EditWatch {
    /// Whether there has been an edit since this was last asked, with the trigger active all along.
    pub(super) fn take_edit(&mut self, active: bool) -> bool {
        if !active {
            self.edited = None;
            return false;
        }
        let edited = self.edited.get_or_insert_with(|| self.object.edited.subscribe());
        edited.borrow_and_update().has_changed()
    }

    /// Waits until [`Self::take_edit`] has an edit to report.
    pub(super) async fn edited(&mut self) {
        let Some(edited) = &mut self.edited else { return std::future::pending().await };
        // This cannot fail, since `self.object` owns the sender. Waiting marks the edit as seen, so
        // it is marked again for `take_edit`.
        edited.changed().await.ok();
        edited.mark_changed();
    }
}

impl Edits {
    /// `None` if an edit cannot harm the trigger's workload, or cannot be seen.
    pub(super) fn watch(&self, caller: &Caller<'_>) -> Option<EditWatch> {
        let Trust::Matched(matched) = &caller.trust else { return None };
        matched.object.cools_down_within_a_poll().then(|| {
            let edits = self.0.share(ObjectName::of(caller.request), ObjectEdits::default);
            edits.generation.fetch_max(matched.object.metadata.generation, Ordering::Relaxed);
            EditWatch { object: edits, edited: None }
        })
    }

    /// If the object has been edited since the last call, has its active streams push, and gives
    /// KEDA time to act on that.
    pub(super) async fn announce(&self, request: &Request, matched: &Match) {
        let edits = self.0.share(ObjectName::of(request), ObjectEdits::default);
        let generation = matched.object.metadata.generation;
        let is_new = edits.generation.fetch_max(generation, Ordering::Relaxed) < generation;
        if is_new && edits.edited.send(()).is_ok() {
            tokio::time::sleep(PUSH_GRACE).await;
        }
    }
}
