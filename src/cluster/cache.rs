//! Objects that are fetched by name, and again about once a minute while they are in use.

#[cfg(test)]
mod tests;

use std::{
    any::{Any, TypeId},
    sync::Arc,
    time::Duration,
};

use moka::sync::Cache;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{Location, Objects};
use crate::base::{Cached, ErrorKind, Loaded, Pool, RateLimiter, Result};

/// A copy expires up to a third later, so that what a start read together is not read together again.
const TTL: Duration = Duration::from_mins(1);
/// When a missing object or a failure is worth an early fetch.
const FAILURE_TTL: Duration = Duration::from_secs(5);
/// One object's early fetches. The burst lets someone who is mending a trigger see each step at once.
const REFETCH_INTERVAL: Duration = Duration::from_secs(2);
const REFETCH_BURST: u32 = 8;
/// The early fetches of all objects in one namespace.
const NAMESPACE_INTERVAL: Duration = Duration::from_millis(100);
const NAMESPACE_BURST: u32 = 50;

/// Whether to fetch an object again before it expires.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Refetch {
    Never,
    /// If the rate limits allow, because what is cached has led to an error.
    IfOlderThan(Instant),
    /// The same, for an error that another credential could cure. Secret stores are read early too.
    Refused(Instant),
}

impl Refetch {
    pub(crate) fn now() -> Self {
        Self::IfOlderThan(Instant::now())
    }

    /// For the attempt that follows an error of this kind.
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
    /// By type too, because a scale target may be of any kind.
    entries: Cache<(String, TypeId), Arc<CachedObject>>,
    refetches: Pool<String, Mutex<RateLimiter>>,
}

struct CachedObject {
    object: Cached<Option<AnyObject>>,
    refetches: Mutex<RateLimiter>,
    namespace_refetches: Arc<Mutex<RateLimiter>>,
}

impl CachedObject {
    fn is_expired(&self, last: &Loaded<Option<AnyObject>>, refetch: Refetch) -> bool {
        let now = Instant::now();
        let is_wanted = match refetch {
            Refetch::IfOlderThan(time) | Refetch::Refused(time) => last.started < time,
            Refetch::Never => {
                !matches!(last.outcome, Ok(Some(_))) && now > last.started + FAILURE_TTL
            }
        };
        let limiters = [&self.refetches, &*self.namespace_refetches];
        now >= last.started + TTL.mul_f64(1.0 + last.jitter / 3.0)
            || is_wanted && limiters.iter().all(|limiter| limiter.lock().try_acquire(now))
    }
}

pub(super) type AnyObject = Arc<dyn Any + Send + Sync>;

pub(super) trait Readable: DeserializeOwned + Any + Send + Sync {}
impl<T: DeserializeOwned + Any + Send + Sync> Readable for T {}

impl ObjectCache {
    pub(super) fn new(objects: Arc<dyn Objects>) -> Self {
        let entries = Cache::builder().time_to_idle(TTL).build();
        Self { objects, entries, refetches: Pool::default() }
    }

    /// `None` if there is no such object. Concurrent callers share one request. With
    /// [`Refetch::Never`], the old copy serves while that runs, and while the API server is away.
    pub(super) async fn get<T: Readable>(
        &self,
        location: &Location,
        refetch: Refetch,
    ) -> Result<Option<Arc<T>>> {
        let entry = self.entries.get_with((location.path.clone(), TypeId::of::<T>()), || {
            let limiter = |interval, burst| Mutex::new(RateLimiter::new(interval, burst));
            Arc::new(CachedObject {
                object: Cached::default(),
                refetches: limiter(REFETCH_INTERVAL, REFETCH_BURST),
                namespace_refetches: self.refetches.share(location.namespace.clone(), || {
                    limiter(NAMESPACE_INTERVAL, NAMESPACE_BURST)
                }),
            })
        });
        let fetch = || {
            let (objects, location) = (self.objects.clone(), location.clone());
            async move {
                let found = objects.get(&location).await?.map(|found| location.parse::<T>(found));
                Ok(found.transpose()?.map(|found| Arc::new(found) as AnyObject))
            }
        };
        let newest = entry.object.get(|last| entry.is_expired(last, refetch), fetch);
        let found = match entry.object.last_good().flatten() {
            Some(copy) if refetch == Refetch::Never => Some(copy),
            _ => newest.await?,
        };
        Ok(found.and_then(|found| found.downcast().ok()))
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
    }
}
