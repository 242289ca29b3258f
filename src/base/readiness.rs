//! What must have happened once before the process is ready.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

#[derive(Clone, Default)]
pub(crate) struct Readiness(Arc<Mutex<Vec<Weak<str>>>>);

/// A token that names what the process waits for. The process is not ready until it is dropped.
pub(crate) type NotReady = Arc<str>;

impl Readiness {
    pub(crate) fn wait_for(&self, what: &str) -> NotReady {
        let token = NotReady::from(what);
        self.0.lock().push(Arc::downgrade(&token));
        token
    }

    /// A readiness that waits for all that `self` and `other` are waiting for now.
    pub(crate) fn and(&self, other: &Self) -> Self {
        let own = self.0.lock().clone();
        let others = other.0.lock().clone();
        Self(Arc::new(Mutex::new([own, others].concat())))
    }

    pub(crate) fn waiting_for(&self) -> Option<NotReady> {
        self.0.lock().iter().find_map(Weak::upgrade)
    }
}
