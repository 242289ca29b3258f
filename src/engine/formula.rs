//! Has KEDA reload the triggers of a `scalingModifiers` formula, after the repair of its HPA.

use std::sync::atomic::{AtomicU8, Ordering};

use crate::base::{ErrorKind, Result};

/// Fails one poll on purpose. KEDA takes a formula's metrics from its cached copy of the object's
/// status, which rebuilding the HPA does not update. It drops that copy when a trigger fails.
///
/// No upstream issue is known. The cached copy is used here:
/// <https://github.com/kedacore/keda/blob/v2.20.2/pkg/scaling/scale_handler.go#L1164-L1188>
#[derive(Default)]
pub(super) struct FormulaReload {
    calls_to_fail: AtomicU8,
}

impl FormulaReload {
    /// Has the next two calls fail, since KEDA retries a failed call once before it counts the poll
    /// as failed.
    pub(super) fn request(&self) {
        self.calls_to_fail.store(2, Ordering::Relaxed);
    }

    pub(super) fn fail_if_requested(&self) -> Result<()> {
        let take = |left: u8| left.checked_sub(1);
        match self.calls_to_fail.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take) {
            Ok(_) => Err(ErrorKind::Unavailable.error("the HPA is repaired, and this one poll fails so that KEDA reloads the formula's triggers; there is nothing to fix")),
            Err(_) => Ok(()),
        }
    }
}
