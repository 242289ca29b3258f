//! Objects that are fetched by name and kept for at most a minute.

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
use crate::base::{Cached, Loaded, RateLimiter, Result};

const TTL: Duration = Duration::from_mins(1);
/// The same for a missing object or a failure.
const FAILURE_TTL: Duration = Duration::from_secs(5);
/// One object's early fetches. The burst lets someone who is mending a trigger see each step at once.
const REFETCH_INTERVAL: Duration = Duration::from_secs(2);
const REFETCH_BURST: u32 = 8;

/// Whether to fetch an object again before it expires.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Refetch {
    Never,
    /// If the rate limits allow, because what is cached has led to an error.
    IfOlderThan(Instant),
}

impl Refetch {
    pub(crate) fn now() -> Self {
        Self::IfOlderThan(Instant::now())
    }
}

pub(super) struct ObjectCache {
    objects: Arc<dyn Objects>,
    /// By type too, because a scale target may be of any kind.
    entries: Cache<(String, TypeId), Arc<CachedObject>>,
    /// Early fetches of all objects together.
    refetches: Mutex<RateLimiter>,
}

struct CachedObject {
    object: Cached<Option<AnyObject>>,
    refetches: Mutex<RateLimiter>,
}

pub(super) type AnyObject = Arc<dyn Any + Send + Sync>;

pub(super) trait Readable: DeserializeOwned + Any + Send + Sync {}
impl<T: DeserializeOwned + Any + Send + Sync> Readable for T {}

impl ObjectCache {
    pub(super) fn new(objects: Arc<dyn Objects>) -> Self {
        let refetches = Mutex::new(RateLimiter::new(Duration::from_millis(100), 50));
        Self { objects, entries: Cache::builder().time_to_live(TTL).build(), refetches }
    }

    /// `None` if there is no such object. Concurrent callers share one request.
    pub(super) async fn get<T: Readable>(
        &self,
        location: &Location,
        refetch: Refetch,
    ) -> Result<Option<Arc<T>>> {
        let entry = self.entries.get_with((location.path.clone(), TypeId::of::<T>()), || {
            let refetches = Mutex::new(RateLimiter::new(REFETCH_INTERVAL, REFETCH_BURST));
            Arc::new(CachedObject { object: Cached::default(), refetches })
        });
        let is_expired = |last: &Loaded<_>| {
            let (now, limiters) = (Instant::now(), [&entry.refetches, &self.refetches]);
            let wanted = match refetch {
                Refetch::IfOlderThan(time) => last.started < time,
                Refetch::Never => {
                    !matches!(last.outcome, Ok(Some(_))) && now > last.started + FAILURE_TTL
                }
            };
            wanted && limiters.iter().all(|limiter| limiter.lock().try_acquire(now))
        };
        let fetch = || {
            let (objects, location) = (self.objects.clone(), location.clone());
            async move {
                let found = objects.get(&location).await?.map(|found| location.parse::<T>(found));
                Ok(found.transpose()?.map(|found| Arc::new(found) as AnyObject))
            }
        };
        Ok(entry.object.get(is_expired, fetch).await?.and_then(|found| found.downcast().ok()))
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
