//! The watches of one kind: across the cluster, or in each namespace.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info_span};

use super::{
    kept::Watched,
    store::{NameIndex, WatchIndex, WatchState, WatchStore},
    task::WatchTask,
};
use crate::{
    base::{NotReady, RateLimiter, Readiness},
    keda::Kind,
};

/// Any caller can name a namespace, so watches on demand start at a bounded rate.
const START_INTERVAL: Duration = Duration::from_millis(500);
pub(super) const START_BURST: u32 = 250;
/// A watch on demand ends when no request has come from its namespace for this long.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_mins(10);
const REFUSED_IDLE_TIMEOUT: Duration = Duration::from_mins(1);

/// What all watches share.
#[derive(Clone)]
pub(super) struct WatchContext {
    pub(super) client: kube::Client,
    pub(super) all_refused: Arc<Mutex<Option<NotReady>>>,
}

pub(in crate::cluster) struct KindWatch<T> {
    starter: WatchStarter<T>,
    /// `None` with `--watch-namespace`.
    cluster_wide: Option<RunningWatch<T>>,
    /// One for each `--watch-namespace`.
    listed: HashMap<String, RunningWatch<T>>,
    /// While RBAC refuses the cluster-wide watch, one for each namespace that requests come from.
    on_demand: Mutex<HashMap<String, (RunningWatch<T>, Instant)>>,
    starts: Mutex<RateLimiter>,
}

struct WatchStarter<T> {
    kind: Kind,
    context: WatchContext,
    new_index: Box<dyn Fn() -> T + Send + Sync>,
}

struct RunningWatch<T> {
    store: Arc<WatchStore<T>>,
    _task: AbortOnDropHandle<()>,
}

impl<T: Watched> KindWatch<NameIndex<T>> {
    /// `namespace` is empty for a cluster-wide kind.
    pub(super) fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.store(namespace)?.index.get(namespace, name)
    }
}

impl<T: WatchIndex> KindWatch<T> {
    /// With no `namespaces`, it watches all. `synced` waits for the API server's first answers.
    pub(super) fn start(
        kind: Kind,
        new_index: impl Fn() -> T + Send + Sync + 'static,
        namespaces: &[String],
        context: &WatchContext,
        synced: &Readiness,
    ) -> Self {
        let starter =
            WatchStarter { kind, context: context.clone(), new_index: Box::new(new_index) };
        let start = |namespace| starter.start(namespace, synced);
        let listed = namespaces.iter().filter_map(|name| Some((name.clone(), start(Some(name))?)));
        Self {
            listed: listed.collect(),
            cluster_wide: namespaces.is_empty().then(|| start(None)).flatten(),
            on_demand: Mutex::default(),
            starts: Mutex::new(RateLimiter::new(START_INTERVAL, START_BURST)),
            starter,
        }
    }

    pub(super) fn for_each_index(&self, mut visit: impl FnMut(&T)) {
        let on_demand = self.on_demand.lock();
        let fixed = self.cluster_wide.iter().chain(self.listed.values());
        fixed
            .chain(on_demand.values().map(|(watch, _)| watch))
            .for_each(|it| visit(&it.store.index));
    }

    pub(in crate::cluster) fn state(&self, namespace: &str) -> WatchState {
        self.store(namespace).map_or(WatchState::NotStarted, |store| store.state())
    }

    /// Makes sure that `namespace` is watched, if it may be, and waits for the end of the first list.
    pub(in crate::cluster) async fn started(&self, namespace: &str) {
        if let Some(watch) = &self.cluster_wide {
            watch.store.started().await;
        }
        if self.is_on_demand() {
            self.demand(namespace);
        }
        if let Some(store) = self.store(namespace) {
            store.started().await;
        }
    }

    /// How many watches are down. A refusal of the cluster-wide watch does not count if a watch on
    /// demand works, since the role is then meant to cover only some namespaces.
    pub(super) fn failing(&self) -> usize {
        let on_demand: Vec<_> =
            self.on_demand.lock().values().map(|(watch, _)| watch.store.state()).collect();
        let is_covered_on_demand = self.is_on_demand() && on_demand.contains(&WatchState::Live);
        let cluster_wide = self.cluster_wide.iter().filter(|_| !is_covered_on_demand);
        let states = cluster_wide.chain(self.listed.values()).map(|watch| watch.store.state());
        states.filter(|state| matches!(state, WatchState::Down | WatchState::Refused)).count()
            + on_demand.iter().filter(|state| **state == WatchState::Down).count()
    }

    pub(super) fn evict_idle(&self) {
        let is_needed = self.is_on_demand();
        self.on_demand.lock().retain(|_, (watch, asked)| {
            let is_refused = watch.store.state() == WatchState::Refused;
            let timeout = if is_refused { REFUSED_IDLE_TIMEOUT } else { IDLE_TIMEOUT };
            is_needed && asked.elapsed() < timeout
        });
    }

    fn is_on_demand(&self) -> bool {
        self.cluster_wide.as_ref().is_some_and(|watch| watch.store.state() == WatchState::Refused)
    }

    pub(in crate::cluster) fn store(&self, namespace: &str) -> Option<Arc<WatchStore<T>>> {
        if self.is_on_demand() {
            return self.on_demand.lock().get(namespace).map(|(watch, _)| watch.store.clone());
        }
        let watch = self.cluster_wide.as_ref().or_else(|| self.listed.get(namespace));
        watch.map(|watch| watch.store.clone())
    }

    fn demand(&self, namespace: &str) {
        let mut watches = self.on_demand.lock();
        let now = Instant::now();
        if let Some((_, asked)) = watches.get_mut(namespace) {
            *asked = now;
        } else if self.starts.lock().try_acquire(now) {
            // The readiness probe does not wait for a watch on demand.
            let synced = Readiness::default();
            let watch = self.starter.start(Some(namespace), &synced);
            watches.extend(watch.map(|watch| (namespace.to_owned(), (watch, now))));
        }
    }
}

impl<T: WatchIndex> WatchStarter<T> {
    /// Starts one watch. `None` if `namespace` is not a valid name.
    fn start(&self, namespace: Option<&str>, synced: &Readiness) -> Option<RunningWatch<T>> {
        let store = Arc::new(WatchStore::new((self.new_index)()));
        let all = self.kind.clone().locate(namespace, None).ok()?;
        let task = WatchTask {
            client: self.context.client.clone(),
            collection: match T::LABEL {
                Some(label) => all.labelled(label),
                None => all,
            },
            store: store.clone(),
            awaiting_first_reply: Some(synced.wait_for("the Kubernetes API server")),
            all_refused: self.context.all_refused.clone(),
        };
        let span = info_span!(parent: None, "watch", kind = %self.kind.name, namespace);
        let task = tokio::spawn(task.run().instrument(span));
        Some(RunningWatch { store, _task: AbortOnDropHandle::new(task) })
    }
}
