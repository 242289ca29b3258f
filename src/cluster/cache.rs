//! Objects that are fetched by name, and again about once a minute while they are in use.

#[cfg(test)]
mod tests;

use std::{
    any::{Any, TypeId},
    collections::BTreeSet,
    sync::Arc,
    time::Duration,
};

use futures::TryFutureExt;
use moka::sync::Cache;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{
    Location, Objects,
    keys::{KeptKeys, SecretOrConfigMap},
};
use crate::base::{Cached, ErrorKind, Loaded, Pool, RateLimiter, Result};

/// How long a copy is used. Each lasts up to a third longer at random, so that objects that were
/// fetched together at the start are not fetched together again.
const TTL: Duration = Duration::from_mins(1);
/// After this long, a missing object or a failed fetch is tried again, if the rate limits allow.
const FAILURE_TTL: Duration = Duration::from_secs(5);
/// The rate limit on fetching one object before it expires. The burst lets someone who is fixing a
/// trigger see the effect of each step at once.
const REFETCH_INTERVAL: Duration = Duration::from_secs(2);
const REFETCH_BURST: u32 = 8;
/// The same limit, for all the objects of one namespace together.
const NAMESPACE_INTERVAL: Duration = Duration::from_millis(100);
const NAMESPACE_BURST: u32 = 50;
/// How long the values of a Secret that the CSI driver synced outlast their last use.
const SYNCED_IDLE_TIMEOUT: Duration = Duration::from_hours(1);

/// Whether to fetch an object again before it expires.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Refetch {
    Never,
    /// Fetch it again if the copy is from before this time and the rate limits allow, because the
    /// copy has led to an error.
    IfOlderThan(Instant),
    /// The same, for an error that another credential could cure. Secret stores are read early too.
    Refused(Instant),
}

impl Refetch {
    pub(crate) fn now() -> Self {
        Self::IfOlderThan(Instant::now())
    }

    /// The `Refetch` for the attempt that follows an error of this kind.
    pub(crate) fn after(self, kind: ErrorKind) -> Self {
        match (self, kind) {
            (Self::IfOlderThan(time), ErrorKind::Denied | ErrorKind::Invalid) => {
                Self::Refused(time)
            }
            _ => self,
        }
    }
}

pub(super) struct ObjectCache {
    objects: Arc<dyn Objects>,
    /// Keyed by path and by Rust type. A scale target may be of any kind, so one object can be read
    /// as two types.
    entries: Cache<(String, TypeId), Arc<CachedObject>>,
    refetches: Pool<String, Mutex<RateLimiter>>,
    /// The last values of the Secrets that the CSI driver synced, by path. The driver's Secret goes
    /// away with the workload's last pod, and only these values can bring a pod back.
    synced: Cache<String, KeptKeys>,
}

struct CachedObject {
    object: Cached<Option<AnyObject>>,
    /// The keys that have been asked for, if it is a Secret or a ConfigMap.
    wanted: Mutex<BTreeSet<String>>,
    refetches: Mutex<RateLimiter>,
    namespace_refetches: Arc<Mutex<RateLimiter>>,
}

impl CachedObject {
    /// Returns the object, and fetches it if needed. Concurrent callers share one request. With
    /// [`Refetch::Never`], an old copy that `is_enough` is returned at once, both while that
    /// request runs and while the API server is unreachable.
    async fn get<T: Any + Send + Sync, F: Future<Output = Result<Option<T>>> + Send + 'static>(
        &self,
        refetch: Refetch,
        is_enough: impl Fn(&T) -> bool,
        fetch: impl FnOnce() -> F,
    ) -> Result<Option<Arc<T>>> {
        let serves = |copy: &AnyObject| copy.downcast_ref().is_some_and(&is_enough);
        let is_expired = |last: &Loaded<Option<AnyObject>>| {
            matches!(&last.outcome, Ok(Some(copy)) if !serves(copy))
                || self.is_expired(last, refetch)
        };
        let load = || fetch().map_ok(|found| found.map(|found| Arc::new(found) as AnyObject));
        let newest = self.object.get(is_expired, load);
        let found = match self.object.last_good().flatten() {
            Some(copy) if refetch == Refetch::Never && serves(&copy) => Some(copy),
            _ => newest.await?,
        };
        Ok(found.and_then(|found| found.downcast().ok()))
    }

    fn is_expired(&self, last: &Loaded<Option<AnyObject>>, refetch: Refetch) -> bool {
        let now = Instant::now();
        let is_wanted = match refetch {
            Refetch::IfOlderThan(time) | Refetch::Refused(time) => last.started < time,
            Refetch::Never => {
                !matches!(last.outcome, Ok(Some(_))) && now > last.started + FAILURE_TTL
            }
        };
        let limiters = [&self.refetches, &*self.namespace_refetches];
        let is_old = now >= last.started + TTL.mul_f64(1.0 + last.jitter / 3.0);
        is_old || (is_wanted && limiters.iter().all(|limiter| limiter.lock().try_acquire(now)))
    }
}

type AnyObject = Arc<dyn Any + Send + Sync>;

pub(super) trait Readable: DeserializeOwned + Any + Send + Sync {}
impl<T: DeserializeOwned + Any + Send + Sync> Readable for T {}

impl ObjectCache {
    pub(super) fn new(objects: Arc<dyn Objects>) -> Self {
        Self {
            objects,
            entries: Cache::builder().time_to_idle(TTL).build(),
            refetches: Pool::default(),
            synced: Cache::builder().time_to_idle(SYNCED_IDLE_TIMEOUT).build(),
        }
    }

    /// `None` if there is no such object.
    pub(super) async fn get<T: Readable>(
        &self,
        location: &Location,
        refetch: Refetch,
    ) -> Result<Option<Arc<T>>> {
        let fetch = || {
            let objects = self.objects.clone();
            let location = location.clone();
            async move { objects.get(&location).await?.map(|found| location.parse(found)).transpose() }
        };
        self.entry::<T>(location).get(refetch, |_| true, fetch).await
    }

    /// The kept keys of a Secret or ConfigMap, which include `key` if the object has it. The first
    /// request for a key fetches the object again.
    pub(super) async fn key(
        &self,
        location: &Location,
        key: &str,
        refetch: Refetch,
    ) -> Result<Option<Arc<KeptKeys>>> {
        let entry = self.entry::<KeptKeys>(location);
        entry.wanted.lock().insert(key.into());
        let fetch = || self.fetch_keys(location.clone(), entry.clone());
        let is_enough = |kept: &KeptKeys| kept.covers(key) || kept.is_removed;
        loop {
            match entry.get(refetch, is_enough, fetch).await? {
                // This call joined a fetch that had chosen its keys before `key` was wanted, so
                // fetch again.
                Some(kept) if !is_enough(&kept) => {}
                kept => return Ok(kept.filter(|kept| kept.covers(key))),
            }
        }
    }

    fn fetch_keys(
        &self,
        location: Location,
        entry: Arc<CachedObject>,
    ) -> impl Future<Output = Result<Option<KeptKeys>>> + use<> {
        let objects = self.objects.clone();
        let synced = self.synced.clone();
        // Look up the synced values before the request. That keeps them from expiring, even while
        // the API server is unreachable.
        let last = synced.get(&location.path);
        async move {
            let Some(found) = objects.get(&location).await? else {
                return Ok(last.map(KeptKeys::removed));
            };
            let kept = location.parse::<SecretOrConfigMap>(found)?.keep(&entry.wanted.lock());
            if kept.is_synced {
                synced.insert(location.path, kept.clone());
            } else if last.is_some() {
                synced.invalidate(&location.path);
            }
            Ok(Some(kept))
        }
    }

    fn entry<T: Any>(&self, location: &Location) -> Arc<CachedObject> {
        self.entries.get_with((location.path.clone(), TypeId::of::<T>()), || {
            let limiter = |interval, burst| Mutex::new(RateLimiter::new(interval, burst));
            Arc::new(CachedObject {
                object: Cached::default(),
                wanted: Mutex::default(),
                refetches: limiter(REFETCH_INTERVAL, REFETCH_BURST),
                namespace_refetches: self.refetches.share(location.namespace.clone(), || {
                    limiter(NAMESPACE_INTERVAL, NAMESPACE_BURST)
                }),
            })
        })
    }

    pub(super) async fn require<T: Readable>(
        &self,
        location: &Location,
        refetch: Refetch,
    ) -> Result<Arc<T>> {
        self.get(location, refetch).await?.ok_or_else(|| location.missing())
    }

    pub(super) fn evict_idle(&self) {
        self.entries.run_pending_tasks();
        self.synced.run_pending_tasks();
    }
}
