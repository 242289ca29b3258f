//! The Jobs of one ScaledJob: from the watch in a server, and from one list in a command.

use std::time::SystemTime;

use serde::Deserialize;
use tokio::sync::OnceCell;

use super::{
    Location, Match, Presence,
    watch::{JobIndex, WatchState},
};
use crate::{
    base::{ErrorKind, Result},
    keda::{BatchJob, JobTimes, Kind},
};

pub(crate) struct OwnedJobs {
    matched: Match,
    /// The result of one list. It is used only in a command, which has no watches.
    listed: OnceCell<Result<Vec<JobTimes>>>,
}

impl OwnedJobs {
    pub(crate) fn of(matched: Match) -> Self {
        Self { matched, listed: OnceCell::new() }
    }

    /// Keeps the watch going, and waits for its first list.
    pub(crate) async fn load(&self) {
        match self.matched.cluster.watches.demand_jobs() {
            Some(watch) => watch.started(&self.matched.object.metadata.namespace).await,
            None => {
                self.listed.get_or_init(|| self.list()).await;
            }
        }
    }

    /// Whether [`Self::current`] would succeed.
    pub(crate) fn is_loaded(&self) -> bool {
        if let Some(listed) = self.listed.get() {
            return listed.is_ok();
        }
        let namespace = &self.matched.object.metadata.namespace;
        let watch = self.matched.cluster.watches.jobs();
        watch.is_some_and(|watch| watch.state(namespace) == WatchState::Live)
    }

    /// The Jobs as they are known now. Makes no request.
    pub(crate) fn current(&self) -> Result<Vec<JobTimes>> {
        if let Some(listed) = self.listed.get() {
            return listed.clone();
        }
        // The ScaledJob may have been made again, with the same trigger and another UID.
        let object = match self.matched.presence() {
            Presence::Present(now) => now.object,
            Presence::Gone | Presence::Unknown => self.matched.object.clone(),
        };
        let watches = &self.matched.cluster.watches;
        let store = watches.jobs().and_then(|watch| watch.store(&object.metadata.namespace));
        match store.map(|store| (store.state(), store)) {
            Some((WatchState::Live, store)) => Ok(store.index.of(&object.metadata)),
            Some((WatchState::Refused, _)) => {
                Err(watches.rights.refusal("list and watch", &self.collection()?))
            }
            None | Some((WatchState::Starting, _)) => Err(ErrorKind::Unavailable.error(
                "the watch of Jobs has not listed this namespace yet; if that lasts, check the scaler's access to the Kubernetes API server",
            )),
            Some(_) => Err(ErrorKind::Unavailable.error(
                "the watch of Jobs is down; check the scaler's access to the Kubernetes API server",
            )),
        }
    }

    async fn list(&self) -> Result<Vec<JobTimes>> {
        let owner = &self.matched.object.metadata;
        let collection =
            self.collection()?.labelled(&format!("{}={}", BatchJob::LABEL, owner.name));
        let list = self.matched.cluster.objects.get(&collection).await.ok().flatten();
        let list = list.ok_or_else(|| {
            ErrorKind::Unresolved.error("Jobs cannot be listed from here; queue-scaler status shows what a scaler with --kubernetes subtracts")
        })?;
        let index = JobIndex::new(Box::new(|_, _| true));
        let now = SystemTime::now();
        let items = list["items"].as_array().into_iter().flatten();
        for job in items.filter_map(|item| BatchJob::deserialize(item).ok()) {
            index.record(&job, now);
        }
        Ok(index.of(owner))
    }

    fn collection(&self) -> Result<Location> {
        Kind::JOB.locate(Some(&self.matched.object.metadata.namespace), None)
    }
}
