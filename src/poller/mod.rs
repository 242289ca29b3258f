//! Decides when a trigger's number needs a request to the cloud, and when a cached reading will do.
//!
//! - An [`Entry`] caches the readings of one thing under one credential. `cache.rs` says which of them
//!   may answer a trigger.
//! - A call stands alone (`call.rs`). It takes a fresh reading, or waits briefly for a request that
//!   others share, or reads by itself with retries. Shared requests only fill the cache.
//! - Open streams keep their entries fresh in the background. The scheduler decides whose turn it
//!   is, within a rate limit. If it stopped, every call would still be right.
//! - A [`Group`] is the entries that one request could serve, and its [`Planner`] knows how.
//!
//! `RUST_LOG=queue_scaler=trace` logs each decision.
//!
//! Locks are taken in the order planner, group, entry, scheduler, and none is held over a request.

mod cache;
mod call;
mod concurrency;
mod entry;
mod handle;
mod scheduler;
mod state;
#[cfg(test)]
mod tests;
mod throttle;

use std::{collections::HashMap, hash::Hash, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use parking_lot::Mutex;

use self::scheduler::{Limiters, Scheduler};
pub(crate) use self::{
    cache::Thresholds,
    entry::Entry,
    handle::{EntryWatch, Handle, Outcome},
    scheduler::{BackgroundJob, CredentialQueue, Demand, Due, PollDelays, ScheduleSlot},
};
use crate::base::{Fingerprint, Pool, RateLimiter, SharedTask};

/// How one cloud's entries are read. A planner passes the outcome of every read to
/// [`Entry::record`].
pub(crate) trait Planner: Sized + Send + Sync + 'static {
    /// What tells one group from another, under one credential.
    type Scope: Eq + Hash + Send + Sync;
    /// What tells one entry from another in a group.
    type Name: Clone + Eq + Hash + Send + Sync;
    type Value: PartialEq + Send + Sync;

    /// The error message for a call that would run out of time before a throttle ends.
    const THROTTLED: &'static str;
    /// How long a call waits for others' requests before it reads alone.
    const SHARE_TIMEOUT: Duration;

    /// Whether nothing is missing from a value, for any trigger.
    fn is_complete(value: &Self::Value) -> bool;

    /// Reads for one entry, without depending on any other request's outcome.
    fn read_alone(
        group: &Arc<Group<Self>>,
        entry: &Arc<Entry<Self>>,
        demand: Demand,
    ) -> BoxFuture<'static, ()>;

    /// Whether reading this entry alone occupies a connection that other reads cannot share. Only
    /// such reads are limited by `concurrency.rs`.
    fn needs_own_connection(_name: &Self::Name) -> bool {
        true
    }

    /// Starts or joins a request that may serve this entry along with others. `None` means that the
    /// entry must be read alone.
    fn share(
        group: &Arc<Group<Self>>,
        entry: &Arc<Entry<Self>>,
        demand: Demand,
    ) -> Option<SharedTask<()>>;

    /// Called when the first handle on an entry is opened.
    fn added(_group: &Arc<Group<Self>>, _entry: &Arc<Entry<Self>>) {}

    /// Called when the last handle on an entry is dropped.
    fn removed(&self, entry: &Arc<Entry<Self>>);
}

pub(crate) struct Group<P: Planner> {
    pub(crate) planner: P,
    pub(crate) queue: CredentialQueue,
    pub(crate) refresh: Duration,
    entries: Mutex<Entries<P>>,
}

/// The entries by name, each with the number of its handles.
type Entries<P> = HashMap<<P as Planner>::Name, (Arc<Entry<P>>, usize)>;

impl<P: Planner> Group<P> {
    pub(crate) fn entry(&self, name: &P::Name) -> Option<Arc<Entry<P>>> {
        self.entries.lock().get(name).map(|(entry, _)| entry.clone())
    }

    pub(crate) fn entries(&self) -> Vec<Arc<Entry<P>>> {
        self.entries.lock().values().map(|(entry, _)| entry.clone()).collect()
    }
}

pub(crate) struct GroupKey<P: Planner> {
    /// What the cloud's limits apply to, such as a Service Bus namespace or a Google project.
    pub(crate) endpoint: Arc<str>,
    pub(crate) credential: Fingerprint,
    pub(crate) scope: P::Scope,
}

/// All readings of one cloud.
pub(crate) struct Poller<P: Planner> {
    schedulers: Pool<(Arc<str>, Option<Fingerprint>), Scheduler>,
    groups: Pool<(Arc<str>, Fingerprint, P::Scope), Group<P>>,
    refresh: Duration,
    rate: Option<f64>,
    /// Each endpoint's rate limit, which is shared with the pollers made by [`Self::sibling`].
    limiters: Arc<Pool<Arc<str>, Mutex<RateLimiter>>>,
    delays: PollDelays,
}

impl<P: Planner> Poller<P> {
    /// With a `rate`, in requests a second, all credentials at an endpoint share that rate, and a
    /// throttle pauses them all. Without one, a throttle pauses only the credential that got it.
    pub(crate) fn new(refresh: Duration, rate: Option<f64>, delays: PollDelays) -> Self {
        Self {
            schedulers: Pool::default(),
            groups: Pool::default(),
            refresh,
            rate,
            limiters: Arc::default(),
            delays,
        }
    }

    /// A poller for another protocol at the same endpoints. The two share the rate, but no throttle.
    pub(crate) fn sibling<Q: Planner>(&self) -> Poller<Q> {
        let poller = Poller::new(self.refresh, self.rate, self.delays.clone());
        Poller { limiters: self.limiters.clone(), ..poller }
    }

    /// The group lives as long as a handle on one of its entries does.
    pub(crate) fn group(
        &self,
        key: GroupKey<P>,
        planner: impl FnOnce(&CredentialQueue) -> P,
    ) -> Arc<Group<P>> {
        let GroupKey { endpoint, credential, scope } = key;
        self.groups.share((endpoint.clone(), credential, scope), || {
            let key = (endpoint.clone(), self.rate.is_none().then_some(credential));
            let scheduler = self.schedulers.share(key, || {
                let limiters = self.rate.map(|rate| {
                    Limiters::new(rate, |limiter| {
                        self.limiters.share(endpoint, || Mutex::new(limiter))
                    })
                });
                Scheduler::new(limiters, &self.delays)
            });
            let queue = CredentialQueue::new(scheduler, credential);
            Group {
                planner: planner(&queue),
                queue,
                refresh: self.refresh,
                entries: Mutex::default(),
            }
        })
    }
}
