//! The last known objects of KEDA's kinds.

use std::{borrow::Cow, collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures::TryStreamExt;
use kube::{
    Resource,
    api::{DynamicObject, ObjectMeta},
    core::DynamicResourceScope,
    runtime::{
        reflector::{ObjectRef, Store, store::Writer},
        watcher::{self, DefaultBackoff, Event, watcher},
    },
};
use prometheus_client::metrics::gauge::Gauge;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info, info_span, warn};

use crate::{
    base::{
        error::root_cause,
        metrics::GaugeGuard,
        readiness::{NotReady, Readiness},
    },
    keda::Kind,
};

/// A role may grant list and not watch, so a fault is over only once a watch has stood this long.
const STABLE_AFTER: Duration = Duration::from_secs(1);

/// One kind. Its watches end when this is dropped.
pub(super) struct WatchCache<T: 'static> {
    kind: Kind,
    /// By namespace. `None` is all of them.
    stores: HashMap<Option<String>, (Store<Watched<T>>, AbortOnDropHandle<()>)>,
}

impl<T: DeserializeOwned + Send + Sync> WatchCache<T> {
    pub(super) fn start(
        kind: &Kind,
        namespaces: &[Option<String>],
        (client, readiness, failing): (&kube::Client, &Readiness, &Gauge),
    ) -> Self {
        let stores = namespaces.iter().map(|namespace| {
            let api = match namespace {
                Some(namespace) => kube::Api::namespaced_with(client.clone(), namespace, kind),
                None => kube::Api::all_with(client.clone(), kind),
            };
            let task = WatchTask::new(kind, readiness, failing);
            let store = task.writer.as_reader();
            let span = info_span!("watch", kind = %kind.name, namespace);
            let task = AbortOnDropHandle::new(tokio::spawn(task.run(api).instrument(span)));
            (namespace.clone(), (store, task))
        });
        Self { kind: kind.clone(), stores: stores.collect() }
    }

    pub(super) fn get(&self, namespace: Option<&str>, name: &str) -> Option<Arc<T>> {
        let mut key = ObjectRef::new_with(name, self.kind.clone());
        key.namespace = namespace.map(str::to_owned);
        let (store, _) = self.stores.get(&None).or_else(|| self.stores.get(&key.namespace))?;
        store.get(&key)?.object.clone()
    }
}

struct WatchTask<T: 'static> {
    kind: Kind,
    writer: Writer<Watched<T>>,
    /// Until the API server has answered once, if only to say that KEDA is not installed.
    unanswered: Option<NotReady>,
    failing: Gauge,
    /// The fault that lasts, by its HTTP status if it has one.
    fault: Option<(Option<u16>, Option<GaugeGuard>)>,
}

impl<T: DeserializeOwned + Send + Sync> WatchTask<T> {
    fn new(kind: &Kind, readiness: &Readiness, failing: &Gauge) -> Self {
        Self {
            kind: kind.clone(),
            writer: Writer::new(kind.clone()),
            unanswered: Some(readiness.wait_for("the Kubernetes API server")),
            failing: failing.clone(),
            fault: None,
        }
    }

    /// Lists anew after an error, because a watch that resumes gives no sign that it works.
    async fn run(mut self, api: kube::Api<Watched<T>>) {
        for delay in DefaultBackoff::default() {
            if let Err(error) = self.reflect(api.clone()).await {
                self.failed(&error);
            }
            sleep(delay).await;
        }
    }

    async fn reflect(&mut self, api: kube::Api<Watched<T>>) -> watcher::Result<()> {
        let mut events = pin!(watcher(api, watcher::Config::default()));
        let mut stable_at = None;
        loop {
            tokio::select! {
                event = events.try_next() => {
                    let Some(event) = event? else { return Ok(()) };
                    self.writer.apply_watcher_event(&event);
                    if matches!(event, Event::InitDone) {
                        (self.unanswered, stable_at) = (None, Some(Instant::now() + STABLE_AFTER));
                    }
                }
                () = sleep_until(stable_at.unwrap_or_else(Instant::now)), if stable_at.is_some() => {
                    stable_at = None;
                    if self.fault.take().is_some() {
                        info!("the watch is working");
                    }
                }
            }
        }
    }

    fn failed(&mut self, error: &watcher::Error) {
        let status = match error {
            watcher::Error::WatchError(status)
            | watcher::Error::InitialListFailed(kube::Error::Api(status))
            | watcher::Error::WatchStartFailed(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        };
        let lasts = self.fault.as_ref().is_some_and(|(earlier, _)| *earlier == status);
        match status {
            // The API server has compacted its history, which is routine.
            Some(410) => return,
            // What the scaler may no longer see, it must not go on serving. But an API server that
            // is starting says the same until it has loaded its roles, so once is not enough.
            Some(403 | 404) if lasts || self.unanswered.is_some() => {
                self.writer.apply_watcher_event(&Event::Init);
                self.writer.apply_watcher_event(&Event::InitDone);
                self.unanswered = None;
            }
            _ => {}
        }
        match status {
            _ if lasts => return,
            Some(404) => info!("KEDA's CRD is not installed; waiting for it"),
            Some(403) => {
                warn!(
                    "RBAC refuses the watch; grant get, list and watch on {}",
                    self.kind.resource()
                );
            }
            _ => warn!(cause = root_cause(error), "the watch failed; the last known objects serve"),
        }
        self.fault = Some((status, (status != Some(404)).then(|| GaugeGuard::on(&self.failing))));
    }
}

/// An object as kube's store wants it, with only the fields that the scaler reads.
#[derive(Deserialize)]
#[serde(from = "DynamicObject", bound = "T: DeserializeOwned")]
struct Watched<T> {
    metadata: ObjectMeta,
    /// `None` if it cannot be read. A request for it then fetches it, and gets the reason.
    object: Option<Arc<T>>,
}

impl<T: DeserializeOwned> From<DynamicObject> for Watched<T> {
    fn from(whole: DynamicObject) -> Self {
        let object = serde_json::to_value(&whole).and_then(serde_json::from_value).ok();
        let ObjectMeta { name, namespace, resource_version, .. } = whole.metadata;
        let metadata = ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() };
        Self { metadata, object }
    }
}

impl<T> Clone for Watched<T> {
    fn clone(&self) -> Self {
        Self { metadata: self.metadata.clone(), object: self.object.clone() }
    }
}

impl<T> std::fmt::Debug for Watched<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.metadata.name.fmt(f)
    }
}

impl<T> Resource for Watched<T> {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        kind.name.clone()
    }

    fn group(kind: &Kind) -> Cow<'_, str> {
        kind.api_version.split_once('/').unwrap_or_default().0.into()
    }

    fn version(kind: &Kind) -> Cow<'_, str> {
        kind.api_version.split_once('/').unwrap_or_default().1.into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.plural.clone()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_refusal_that_lasts_drops_the_known_objects() {
        let mut task =
            WatchTask::<Value>::new(&Kind::SCALED_OBJECT, &Readiness::default(), &Gauge::default());
        task.unanswered = None;
        let object = json!({ "metadata": { "namespace": "shop", "name": "worker" } });
        task.writer.apply_watcher_event(&Event::Apply(serde_json::from_value(object).unwrap()));
        for (code, is_kept) in [(503, true), (403, true), (503, true), (403, true), (403, false)] {
            let status = Status { code, ..Status::default() };
            task.failed(&watcher::Error::WatchError(status.into()));
            assert_eq!(!task.writer.as_reader().is_empty(), is_kept);
        }
    }
}
