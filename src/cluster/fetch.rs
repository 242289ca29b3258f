//! Objects that are fetched by name and kept for at most a minute.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use moka::sync::Cache;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::api::{Api, Location};
use crate::{
    error::Result,
    pace::Pace,
    task::{Pending, detach},
};

const KEPT: Duration = Duration::from_mins(1);
/// How long an absence or a failure stands without being asked for afresh.
const FAILURE_KEPT: Duration = Duration::from_secs(5);
/// One object's early fetches. The burst lets someone who is mending a trigger see each step at once.
const REFETCH_INTERVAL: Duration = Duration::from_secs(2);
const REFETCH_BURST: u32 = 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Freshness {
    Cached,
    /// Ask the API server again if the pace allows, because what is cached has led to an error.
    Afresh(Instant),
}

impl Freshness {
    pub(crate) fn afresh() -> Self {
        Self::Afresh(Instant::now())
    }
}

pub(super) struct Fetcher<T> {
    api: Api,
    entries: Cache<String, Arc<Mutex<Entry<T>>>>,
}

struct Entry<T> {
    fetch: Pending<Option<Arc<T>>>,
    started: Instant,
    refetches: Pace,
}

impl<T: DeserializeOwned + Send + Sync + 'static> Fetcher<T> {
    pub(super) fn new(api: &Api) -> Self {
        Self { api: api.clone(), entries: Cache::builder().time_to_live(KEPT).build() }
    }

    /// `None` if there is no such object. Concurrent callers share one request.
    pub(super) async fn get(
        &self,
        location: &Location,
        freshness: Freshness,
    ) -> Result<Option<Arc<T>>> {
        let now = Instant::now();
        let entry = self.entries.get_with_by_ref(&location.path, || {
            let refetches = Pace::new(REFETCH_INTERVAL, REFETCH_BURST);
            Arc::new(Mutex::new(Entry { fetch: self.start(location), started: now, refetches }))
        });
        let fetch = {
            let mut entry = entry.lock();
            let doubted = match (entry.fetch.clone().now_or_never(), freshness) {
                (None, _) => false,
                (Some(_), Freshness::Afresh(since)) => entry.started < since,
                (Some(outcome), Freshness::Cached) => {
                    !matches!(outcome, Ok(Some(_))) && now > entry.started + FAILURE_KEPT
                }
            };
            if doubted && entry.refetches.admit(now) && self.api.refetches.lock().admit(now) {
                (entry.fetch, entry.started) = (self.start(location), now);
            }
            entry.fetch.clone()
        };
        fetch.await
    }

    pub(super) async fn require(
        &self,
        location: &Location,
        freshness: Freshness,
    ) -> Result<Arc<T>> {
        self.get(location, freshness).await?.ok_or_else(|| location.missing())
    }

    pub(super) fn forget(&self) {
        self.entries.run_pending_tasks();
    }

    fn start(&self, location: &Location) -> Pending<Option<Arc<T>>> {
        let (api, location) = (self.api.clone(), location.clone());
        detach(async move { Ok(api.get(&location).await?.map(Arc::new)) })
    }
}
