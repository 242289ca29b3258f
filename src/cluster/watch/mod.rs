//! The last known objects of KEDA's kinds, and their Jobs, as far as the scaler uses them.
//!
//! To watch another kind, say in `kept.rs` what is kept of it, and add it to [`Kinds`].

mod jobs;
mod kept;
mod kind;
mod store;
mod task;
#[cfg(test)]
mod tests;

use std::{fmt, sync::Arc, time::SystemTime};

use parking_lot::Mutex;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};
use tokio::time::Instant;

pub(super) use self::{jobs::JobIndex, store::WatchState};
use self::{
    kept::LazyAuthentication,
    kind::{IDLE_TIMEOUT, KindWatch, WatchContext},
    store::NameIndex,
};
use super::{ApiServer, ClusterOptions, RbacRole};
use crate::{
    base::{Metrics, Readiness},
    keda::{Authentication, Kind, Scalable},
};

/// Without watches, every object is fetched by name.
#[derive(Default)]
pub(crate) struct WatchCache {
    kinds: Option<Arc<Kinds>>,
    pub(super) rights: RbacRole,
    /// Ready once the API server has answered every watch. It stays ready through a later outage,
    /// in which the last known objects are used.
    pub(crate) synced: Readiness,
    /// Ready once RBAC has allowed any one watch, so that a namespace that lacks its Role holds up
    /// no other.
    pub(crate) allowed: Readiness,
}

struct Kinds {
    scaled_objects: KindWatch<NameIndex<Scalable>>,
    scaled_jobs: Arc<KindWatch<NameIndex<Scalable>>>,
    authentications: KindWatch<NameIndex<LazyAuthentication>>,
    /// `None` with `--watch-namespace`, since a Role cannot grant a cluster-wide kind.
    cluster_authentications: Option<KindWatch<NameIndex<LazyAuthentication>>>,
    /// The watch of Jobs, which runs only while a trigger needs it, and the time at which one last
    /// did.
    jobs: Mutex<Option<(Arc<KindWatch<JobIndex>>, Instant)>>,
    client: kube::Client,
    namespaces: Vec<String>,
}

impl WatchCache {
    pub(crate) fn start(
        api: Option<&ApiServer>,
        options: &ClusterOptions,
        metrics: &mut Metrics,
    ) -> Self {
        let cache = api.map_or_else(Self::default, |api| {
            Self::with_client(api.watch_client.clone(), &options.watch_namespace, api.rights)
        });
        metrics.register_collector(Box::new(FailingWatches(cache.kinds.clone())));
        cache
    }

    fn with_client(client: kube::Client, namespaces: &[String], rights: RbacRole) -> Self {
        let synced = Readiness::default();
        let allowed = Readiness::default();
        let refused =
            allowed.wait_for("RBAC to allow a watch of KEDA's objects; the log names the rights");
        let context = WatchContext { client, all_refused: Arc::new(Mutex::new(Some(refused))) };
        let kinds = Kinds {
            scaled_objects: KindWatch::start(
                Kind::SCALED_OBJECT,
                NameIndex::new,
                namespaces,
                &context,
                &synced,
            ),
            scaled_jobs: Arc::new(KindWatch::start(
                Kind::SCALED_JOB,
                NameIndex::new,
                namespaces,
                &context,
                &synced,
            )),
            authentications: KindWatch::start(
                Kind::AUTHENTICATION,
                NameIndex::new,
                namespaces,
                &context,
                &synced,
            ),
            cluster_authentications: namespaces.is_empty().then(|| {
                KindWatch::start(
                    Kind::CLUSTER_AUTHENTICATION,
                    NameIndex::new,
                    &[],
                    &context,
                    &synced,
                )
            }),
            jobs: Mutex::default(),
            client: context.client,
            namespaces: namespaces.into(),
        };
        Self { kinds: Some(Arc::new(kinds)), rights, synced, allowed }
    }

    /// Makes sure that `namespace` is watched, if it may be, and waits for the end of the first lists.
    pub(super) async fn started(&self, namespace: &str) {
        let Some(kinds) = &self.kinds else { return };
        tokio::join!(
            kinds.scaled_objects.started(namespace),
            kinds.scaled_jobs.started(namespace),
            kinds.authentications.started(namespace),
        );
    }

    /// A ScaledObject or ScaledJob. Only those with an external trigger are kept.
    pub(super) fn scalable(
        &self,
        kind: &Kind,
        namespace: &str,
        name: &str,
    ) -> Option<Arc<Scalable>> {
        self.scalables(kind)?.get(namespace, name)
    }

    /// The state of the watch of ScaledObjects or of ScaledJobs. `None` without watches.
    pub(super) fn state(&self, kind: &Kind, namespace: &str) -> Option<WatchState> {
        self.scalables(kind).map(|watch| watch.state(namespace))
    }

    /// A TriggerAuthentication, or a ClusterTriggerAuthentication if there is no `namespace`.
    pub(super) fn authentication(
        &self,
        namespace: Option<&str>,
        name: &str,
    ) -> Option<Arc<Authentication>> {
        let kinds = self.kinds.as_ref()?;
        match namespace {
            Some(namespace) => kinds.authentications.get(namespace, name)?.get(),
            None => kinds.cluster_authentications.as_ref()?.get("", name)?.get(),
        }
    }

    /// The watch of Jobs, which this starts or keeps going. `None` without watches.
    pub(super) fn demand_jobs(&self) -> Option<Arc<KindWatch<JobIndex>>> {
        let kinds = self.kinds.as_ref()?;
        let now = Instant::now();
        let mut jobs = kinds.jobs.lock();
        let (watch, asked) = jobs.get_or_insert_with(|| (Arc::new(kinds.watch_jobs()), now));
        *asked = now;
        Some(watch.clone())
    }

    /// The watch of Jobs, if it is running.
    pub(super) fn jobs(&self) -> Option<Arc<KindWatch<JobIndex>>> {
        self.kinds.as_ref()?.jobs.lock().as_ref().map(|(watch, _)| watch.clone())
    }

    /// Whether a watch of ScaledObjects or ScaledJobs is down, in any namespace.
    pub(super) fn is_failing(&self) -> bool {
        let failing =
            |kinds: &Arc<Kinds>| kinds.scaled_objects.failing() + kinds.scaled_jobs.failing();
        self.kinds.as_ref().is_some_and(|kinds| failing(kinds) > 0)
    }

    pub(super) fn evict_idle(&self) {
        let Some(kinds) = &self.kinds else { return };
        kinds.scaled_objects.evict_idle();
        kinds.scaled_jobs.evict_idle();
        kinds.authentications.evict_idle();
        kinds.jobs.lock().take_if(|(_, asked)| asked.elapsed() >= IDLE_TIMEOUT);
        if let Some(jobs) = self.jobs() {
            jobs.evict_idle();
            jobs.for_each_index(|index| index.forget_old(SystemTime::now()));
        }
    }

    fn scalables(&self, kind: &Kind) -> Option<&KindWatch<NameIndex<Scalable>>> {
        let kinds = self.kinds.as_ref()?;
        Some(if *kind == Kind::SCALED_JOB { &*kinds.scaled_jobs } else { &kinds.scaled_objects })
    }
}

impl Kinds {
    /// Starts the watch of Jobs. The scaler can answer without it, so readiness does not wait for
    /// it, and it is not counted as failing.
    fn watch_jobs(&self) -> KindWatch<JobIndex> {
        let scaled_jobs = self.scaled_jobs.clone();
        let new_index = move || {
            let scaled_jobs = scaled_jobs.clone();
            JobIndex::new(Box::new(move |namespace, name| {
                scaled_jobs.get(namespace, name).is_some_and(|owner| kept::names_a_source(&owner))
            }))
        };
        let context = WatchContext { client: self.client.clone(), all_refused: Arc::default() };
        KindWatch::start(Kind::JOB, new_index, &self.namespaces, &context, &Readiness::default())
    }

    fn failing(&self) -> usize {
        self.scaled_objects.failing()
            + self.scaled_jobs.failing()
            + self.authentications.failing()
            + self.cluster_authentications.as_ref().map_or(0, KindWatch::failing)
    }
}

/// The gauge of failing watches, which is counted at each scrape.
struct FailingWatches(Option<Arc<Kinds>>);

impl Collector for FailingWatches {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let count = self.0.as_ref().map_or(0, |kinds| kinds.failing()) as u64;
        let help = "Watches of KEDA's objects that are down";
        encoder
            .encode_descriptor("failing_watches", help, None, MetricType::Gauge)?
            .encode_gauge(&count)
    }
}

impl fmt::Debug for FailingWatches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FailingWatches").finish_non_exhaustive()
    }
}
