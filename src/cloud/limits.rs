//! Limits the requests in flight, to one host and in all. Each takes a connection, which costs a
//! file descriptor and tens of kilobytes.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use url::Origin;

use crate::base::Pool;

const MAX_PER_HOST: usize = 256;
const MAX_IN_FLIGHT: usize = 1_024;
/// One host's requests may be at most this multiple of the places that are still free. So however
/// many hosts stall, they leave room for one that answers.
const MAX_MULTIPLE_OF_FREE: usize = 3;

#[derive(Default)]
pub(super) struct RequestLimits {
    hosts: Pool<Origin, HostRequests>,
    in_flight: watch::Sender<usize>,
}

struct HostRequests {
    /// Keeps the waiting requests in order.
    permits: Arc<Semaphore>,
    /// This host's requests in flight. It changes only under the lock of
    /// [`RequestLimits::in_flight`].
    in_flight: AtomicUsize,
}

/// Held until the reply has been read.
pub(super) struct RequestPermit {
    host: Arc<HostRequests>,
    all: watch::Sender<usize>,
    _place: Option<OwnedSemaphorePermit>,
}

impl RequestLimits {
    pub(super) async fn acquire(&self, host: Origin) -> RequestPermit {
        let new = || HostRequests {
            permits: Arc::new(Semaphore::new(MAX_PER_HOST)),
            in_flight: AtomicUsize::new(0),
        };
        let host = self.hosts.share(host, new);
        // The semaphore is never closed.
        let place = host.permits.clone().acquire_owned().await.ok();
        let mut freed = self.in_flight.subscribe();
        while !self.try_admit(&host) {
            freed.changed().await.ok();
        }
        RequestPermit { host, all: self.in_flight.clone(), _place: place }
    }

    fn try_admit(&self, host: &HostRequests) -> bool {
        let mut is_admitted = false;
        self.in_flight.send_if_modified(|all| {
            is_admitted =
                host.in_flight.load(Relaxed) < MAX_MULTIPLE_OF_FREE * (MAX_IN_FLIGHT - *all);
            if is_admitted {
                host.in_flight.fetch_add(1, Relaxed);
                *all += 1;
            }
            // Do not wake the waiting requests. Only a request that ends can make room for them.
            false
        });
        is_admitted
    }
}

impl Drop for RequestPermit {
    fn drop(&mut self) {
        self.all.send_modify(|all| {
            self.host.in_flight.fetch_sub(1, Relaxed);
            *all -= 1;
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::task::coop::unconstrained;

    use super::*;

    #[tokio::test]
    async fn stalled_hosts_keep_to_the_limits_and_leave_room_for_another() {
        let limits = RequestLimits::default();
        let acquire = |number| {
            let host = url::Url::parse(&format!("https://host-{number}")).unwrap().origin();
            Box::pin(unconstrained(limits.acquire(host)))
        };
        let mut held: Vec<_> = (0..1_000).map_while(|_| acquire(0).now_or_never()).collect();
        assert_eq!(held.len(), MAX_PER_HOST);
        held.extend((0..10_000).filter_map(|nth| acquire(1 + nth % 9).now_or_never()));
        assert!(held.len() < MAX_IN_FLIGHT);
        assert!(acquire(10).now_or_never().is_some());

        let mut waiting = acquire(1);
        assert!((&mut waiting).now_or_never().is_none());
        held.clear();
        assert!(waiting.now_or_never().is_some());
    }
}
