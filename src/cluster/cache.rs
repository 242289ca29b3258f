//! Objects that are fetched by name and kept for at most a minute.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use moka::sync::Cache;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::api::{Api, Location};
use crate::base::{
    cached::{SharedTask, spawn_shared},
    error::Result,
    rate::RateLimiter,
};

const KEPT: Duration = Duration::from_mins(1);
/// How long an absence or a failure stands without being asked for afresh.
const FAILURE_KEPT: Duration = Duration::from_secs(5);
/// One object's early fetches. The burst lets someone who is mending a trigger see each step at once.
const REFETCH_INTERVAL: Duration = Duration::from_secs(2);
const REFETCH_BURST: u32 = 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Refetch {
    Never,
    /// Ask the API server again if the pace allows, because what is cached has led to an error.
    IfOlderThan(Instant),
}

impl Refetch {
    pub(crate) fn now() -> Self {
        Self::IfOlderThan(Instant::now())
    }
}

pub(super) struct ObjectCache<T> {
    api: Api,
    entries: Cache<String, Arc<Mutex<Entry<T>>>>,
}

struct Entry<T> {
    fetch: SharedTask<Option<Arc<T>>>,
    started: Instant,
    refetches: RateLimiter,
}

impl<T: DeserializeOwned + Send + Sync + 'static> ObjectCache<T> {
    pub(super) fn new(api: &Api) -> Self {
        Self { api: api.clone(), entries: Cache::builder().time_to_live(KEPT).build() }
    }

    /// `None` if there is no such object. Concurrent callers share one request.
    pub(super) async fn get(
        &self,
        location: &Location,
        refetch: Refetch,
    ) -> Result<Option<Arc<T>>> {
        let now = Instant::now();
        let entry = self.entries.get_with_by_ref(&location.path, || {
            let refetches = RateLimiter::new(REFETCH_INTERVAL, REFETCH_BURST);
            Arc::new(Mutex::new(Entry { fetch: self.start(location), started: now, refetches }))
        });
        let fetch = {
            let mut entry = entry.lock();
            let doubted = match (entry.fetch.clone().now_or_never(), refetch) {
                (None, _) => false,
                (Some(_), Refetch::IfOlderThan(since)) => entry.started < since,
                (Some(outcome), Refetch::Never) => {
                    !matches!(outcome, Ok(Some(_))) && now > entry.started + FAILURE_KEPT
                }
            };
            if doubted
                && entry.refetches.try_acquire(now)
                && self.api.refetches.lock().try_acquire(now)
            {
                (entry.fetch, entry.started) = (self.start(location), now);
            }
            entry.fetch.clone()
        };
        fetch.await
    }

    pub(super) async fn require(&self, location: &Location, refetch: Refetch) -> Result<Arc<T>> {
        self.get(location, refetch).await?.ok_or_else(|| location.missing())
    }

    pub(super) fn evict_idle(&self) {
        self.entries.run_pending_tasks();
    }

    fn start(&self, location: &Location) -> SharedTask<Option<Arc<T>>> {
        let (api, location) = (self.api.clone(), location.clone());
        spawn_shared(async move { Ok(api.get(&location).await?.map(Arc::new)) })
    }
}
