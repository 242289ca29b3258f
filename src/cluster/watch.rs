//! The last known objects of one of KEDA's kinds.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::TryStreamExt;
use kube::{
    api::{ApiResource, DynamicObject},
    runtime::watcher::{self, Event, watcher},
};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::api::Kind;
use crate::{
    base::error::root_cause,
    metrics::{GaugeGuard, Metrics},
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(10);

/// By namespace, which is empty for a cluster-wide kind, and then by name.
type Objects<T> = HashMap<String, HashMap<String, Arc<T>>>;

pub(super) struct WatchCache<T> {
    objects: RwLock<Objects<T>>,
    /// Watches that the API server has not answered yet.
    unanswered: AtomicUsize,
}

impl<T> Default for WatchCache<T> {
    fn default() -> Self {
        Self { objects: RwLock::default(), unanswered: AtomicUsize::new(0) }
    }
}

impl<T: DeserializeOwned + Send + Sync + 'static> WatchCache<T> {
    pub(super) fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.objects.read().get(namespace)?.get(name).cloned()
    }

    pub(super) fn is_synced(&self) -> bool {
        self.unanswered.load(Ordering::Relaxed) == 0
    }

    /// Mirrors one namespace, or all, until the future is dropped.
    pub(super) fn follow(
        self: &Arc<Self>,
        client: &kube::Client,
        kind: Kind,
        namespace: Option<String>,
        metrics: &Arc<Metrics>,
    ) -> impl Future<Output = ()> + use<T> {
        self.unanswered.fetch_add(1, Ordering::Relaxed);
        let (group, version) = kind.api_version.split_once('/').unwrap_or_default();
        let resource = ApiResource {
            group: group.into(),
            version: version.into(),
            api_version: kind.api_version.to_string(),
            kind: kind.name.to_string(),
            plural: kind.plural.to_string(),
        };
        let api = match &namespace {
            Some(namespace) => kube::Api::namespaced_with(client.clone(), namespace, &resource),
            None => kube::Api::all_with(client.clone(), &resource),
        };
        let (mirror, metrics) = (self.clone(), metrics.clone());
        Watch {
            mirror,
            api,
            kind,
            namespace,
            metrics,
            answered: false,
            fault: None,
            retry: FIRST_RETRY,
        }
        .run()
    }
}

struct Watch<T> {
    mirror: Arc<WatchCache<T>>,
    api: kube::Api<DynamicObject>,
    kind: Kind,
    namespace: Option<String>,
    metrics: Arc<Metrics>,
    answered: bool,
    /// The HTTP status of the fault that lasts, if it has one.
    fault: Option<(Option<u16>, Option<GaugeGuard>)>,
    retry: Duration,
}

impl<T: DeserializeOwned> Watch<T> {
    /// Lists anew after any error, which is also how the end of a fault is noticed.
    async fn run(mut self) {
        loop {
            if let Err(error) = self.mirror_until_error().await {
                self.failed(&error);
            }
            sleep(self.retry.mul_f64(1.0 - fastrand::f64() / 2.0)).await;
            self.retry = (self.retry * 2).min(LAST_RETRY);
        }
    }

    async fn mirror_until_error(&mut self) -> watcher::Result<()> {
        let mut events = pin!(watcher(self.api.clone(), watcher::Config::default()));
        let mut listed = Objects::new();
        // A role may grant list and not watch, so a fault is over only once a watch has stood a while.
        let mut proven_at = None;
        loop {
            let event = tokio::select! {
                event = events.try_next() => event?,
                () = sleep_until(proven_at.unwrap_or_else(Instant::now)), if proven_at.is_some() => {
                    proven_at = None;
                    self.recovered();
                    continue;
                }
            };
            match event {
                Some(Event::Init) => listed.clear(),
                Some(Event::InitApply(object)) => put(&mut listed, &object),
                Some(Event::InitDone) => {
                    self.replace(std::mem::take(&mut listed));
                    proven_at = Some(Instant::now() + FIRST_RETRY);
                }
                Some(Event::Apply(object)) => put(&mut self.mirror.objects.write(), &object),
                Some(Event::Delete(object)) => remove(&mut self.mirror.objects.write(), &object),
                None => return Ok(()),
            }
        }
    }

    fn replace(&mut self, listed: Objects<T>) {
        let mut objects = self.mirror.objects.write();
        objects.retain(|namespace, _| self.namespace.as_ref().is_some_and(|own| own != namespace));
        objects.extend(listed);
        if !std::mem::replace(&mut self.answered, true) {
            self.mirror.unanswered.fetch_sub(1, Ordering::Relaxed);
        }
    }

    fn recovered(&mut self) {
        self.retry = FIRST_RETRY;
        if self.fault.take().is_some() {
            info!(kind = %self.kind.name, namespace = self.namespace, "the watch is working");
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
            Some(403 | 404) if lasts || !self.answered => self.replace(Objects::new()),
            _ => {}
        }
        if lasts {
            return;
        }
        let (kind, namespace) = (&*self.kind.name, self.namespace.as_deref());
        match status {
            Some(404) => info!(kind, namespace, "KEDA's CRD is not installed; waiting for it"),
            Some(403) => warn!(
                kind,
                namespace,
                "RBAC refuses the watch; grant get, list and watch on {}",
                self.kind.resource()
            ),
            _ => warn!(
                kind,
                namespace,
                cause = root_cause(error),
                "the watch failed; the last known objects serve"
            ),
        }
        self.fault = Some((
            status,
            (status != Some(404)).then(|| GaugeGuard::on(&self.metrics.failing_watches)),
        ));
    }
}

/// An object that cannot be read is left out, and a request for it then gets the reason.
fn put<T: DeserializeOwned>(objects: &mut Objects<T>, object: &DynamicObject) {
    match serde_json::to_value(object).and_then(serde_json::from_value) {
        Ok(parsed) => {
            let (namespace, name) =
                (object.metadata.namespace.clone(), object.metadata.name.clone());
            objects
                .entry(namespace.unwrap_or_default())
                .or_default()
                .insert(name.unwrap_or_default(), Arc::new(parsed));
        }
        Err(_) => remove(objects, object),
    }
}

fn remove<T>(objects: &mut Objects<T>, object: &DynamicObject) {
    let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
    let Some(names) = objects.get_mut(namespace) else {
        return;
    };
    names.remove(object.metadata.name.as_deref().unwrap_or_default());
    if names.is_empty() {
        objects.remove(namespace);
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, future::pending};

    use kube::{client::Body, core::Status};
    use serde_json::{Value, json};

    use super::*;

    #[tokio::test]
    async fn only_a_refusal_that_lasts_drops_the_known_objects() {
        let silent = tower::service_fn(|_| pending::<Result<http::Response<Body>, Infallible>>());
        let resource = ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&());
        let mut watch = Watch::<Value> {
            mirror: Arc::default(),
            api: kube::Api::all_with(kube::Client::new(silent, "shop"), &resource),
            kind: Kind::SCALED_OBJECT,
            namespace: None,
            metrics: Arc::default(),
            answered: true,
            fault: None,
            retry: FIRST_RETRY,
        };
        let object = DynamicObject::new("worker", &resource).within("shop").data(json!({}));
        put(&mut watch.mirror.objects.write(), &object);
        for (code, is_kept) in [(503, true), (403, true), (503, true), (403, true), (403, false)] {
            let status = Status { code, ..Status::default() };
            watch.failed(&watcher::Error::WatchError(status.into()));
            assert_eq!(watch.mirror.get("shop", "worker").is_some(), is_kept);
        }
    }
}
