//! Limits how many single reads the calls to one endpoint may run at once.
//!
//! A call that waits for a permit uses no connection, is answered by any reading that arrives, and
//! leaves no request behind when it gives up. So requests do not pile up while an endpoint stalls.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use crate::base::{Fingerprint, Pool, RateLimiter};

/// The limit over all credentials. It leaves some of a host's 256 connections to shared requests
/// and background polls.
const PER_ENDPOINT: usize = 192;
/// Each credential has this many permits to itself.
const PER_CREDENTIAL: usize = 8;
/// Beyond their own permits, all credentials share this many. So a few credentials whose reads hang
/// cannot use up the endpoint's limit.
const SHARED: usize = 120;
/// While an endpoint answers nothing, slow requests are repeated only so often. A few repeats tell a
/// lost request from a stalled endpoint, and more would only add to the stall.
pub(super) const PROBE_INTERVAL: Duration = Duration::from_millis(250);
const PROBE_BURST: u32 = 8;

pub(super) struct Concurrency {
    endpoint: Arc<Semaphore>,
    credentials: Pool<Fingerprint, Semaphore>,
    shared: Arc<Semaphore>,
    last_reply: Mutex<Option<Instant>>,
    probes: Mutex<RateLimiter>,
}

/// Held for as long as a read is under way.
pub(super) type ReadPermit = [Option<OwnedSemaphorePermit>; 2];

impl Concurrency {
    pub(super) fn new() -> Self {
        Self {
            endpoint: Arc::new(Semaphore::new(PER_ENDPOINT)),
            credentials: Pool::default(),
            shared: Arc::new(Semaphore::new(SHARED)),
            last_reply: Mutex::default(),
            probes: Mutex::new(RateLimiter::new(PROBE_INTERVAL, PROBE_BURST)),
        }
    }

    /// Waits for a permit. Calls get permits in the order in which they asked.
    pub(super) async fn acquire(&self, credential: Fingerprint) -> ReadPermit {
        // The semaphores are never closed.
        let first = tokio::select! {
            biased;
            own = self.own_permits(credential).acquire_owned() => own,
            shared = self.shared.clone().acquire_owned() => shared,
        };
        [first.ok(), self.endpoint.clone().acquire_owned().await.ok()]
    }

    pub(super) fn is_exhausted(&self, credential: Fingerprint) -> bool {
        self.endpoint.available_permits() == 0
            || self.own_permits(credential).available_permits() + self.shared.available_permits()
                == 0
    }

    pub(super) fn record_reply(&self) {
        *self.last_reply.lock() = Some(Instant::now());
    }

    /// Whether a request that has had no reply since `sent` may be repeated now. It may if the
    /// endpoint has answered another since, and more than half of the shared permits are free for
    /// first attempts. Otherwise repeats are limited to one each [`PROBE_INTERVAL`].
    pub(super) fn try_repeat(&self, sent: Instant) -> bool {
        let has_room = self.shared.available_permits() > SHARED / 2;
        (has_room && *self.last_reply.lock() >= Some(sent))
            || self.probes.lock().try_acquire(Instant::now())
    }

    fn own_permits(&self, credential: Fingerprint) -> Arc<Semaphore> {
        self.credentials.share(credential, || Semaphore::new(PER_CREDENTIAL))
    }
}
