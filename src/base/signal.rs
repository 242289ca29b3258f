//! Tells any number of tasks that something has happened since they last looked.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Notify;

/// Works like a `watch` channel of `()`, but takes 40 bytes where that allocates about 350. This
/// matters for signals that every trigger has.
#[derive(Default)]
pub(crate) struct Signal {
    version: AtomicU64,
    waiters: Notify,
}

/// The version of a [`Signal`] that a listener has last seen.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SignalVersion(u64);

impl Signal {
    pub(crate) fn send(&self) {
        self.version.fetch_add(1, Ordering::SeqCst);
        self.waiters.notify_waiters();
    }

    /// The current version, for a listener that has seen everything that was sent so far.
    pub(crate) fn subscribe(&self) -> SignalVersion {
        SignalVersion(self.version.load(Ordering::SeqCst))
    }

    /// Whether something was sent that the listener had not seen. It then counts as seen.
    pub(crate) fn take(&self, seen: &mut SignalVersion) -> bool {
        let before = *seen;
        *seen = self.subscribe();
        *seen != before
    }

    /// Waits until something has been sent since `seen`.
    pub(crate) async fn changed(&self, seen: SignalVersion) {
        // Listen first, so that a send just after the comparison is not missed.
        let sent = self.waiters.notified();
        if self.subscribe() == seen {
            sent.await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn each_listener_hears_of_a_send_until_it_takes_it_whether_or_not_it_was_waiting() {
        let signal = Signal::default();
        signal.send();
        let (mut busy, idle) = (signal.subscribe(), signal.subscribe());
        let mut waiting = pin!(signal.changed(idle));
        assert_eq!(waiting.as_mut().now_or_never(), None);

        signal.send();
        assert_eq!([waiting.now_or_never(), signal.changed(busy).now_or_never()], [Some(()); 2]);
        assert_eq!([signal.take(&mut busy), signal.take(&mut busy)], [true, false]);
        assert_eq!(signal.changed(busy).now_or_never(), None);
    }
}
