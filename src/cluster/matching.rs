//! Finds the trigger in the cluster that a request stands for.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::{
    Cluster, Reader, Refetch,
    api::Kind,
    scalable::{Scalable, Trigger},
};
use crate::{
    base::{
        error::{Error, ErrorKind, Result},
        text::quote,
    },
    trigger::{Request, is_from_env},
};

/// A probe with its own credential must not wait long for an API server that is away.
const MISS_TIMEOUT: Duration = Duration::from_secs(2);

/// One trigger of one object in the cluster.
#[derive(Clone)]
pub(crate) struct Match {
    pub(super) cluster: Arc<Cluster>,
    pub(super) object: Arc<Scalable>,
    pub(super) index: usize,
}

impl Match {
    pub(crate) fn trigger(&self) -> &Trigger {
        &self.object.spec.triggers[self.index]
    }

    pub(crate) fn is_job(&self) -> bool {
        self.object.spec.job_target_ref.is_some()
    }

    pub(crate) fn kind(&self) -> &'static str {
        if self.is_job() { "ScaledJob" } else { "ScaledObject" }
    }

    pub(crate) fn reader(&self, refetch: Refetch) -> Reader<'_> {
        Reader { matched: self, refetch }
    }
}

impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} \"{}/{}\"",
            self.kind(),
            self.object.metadata.namespace,
            self.object.metadata.name
        )
    }
}

impl Cluster {
    /// The triggers that a request could stand for, or why there is none. Until one is found, only
    /// KEDA's own objects are read.
    pub(crate) async fn find(
        self: &Arc<Self>,
        request: &Request,
        refetch: Refetch,
    ) -> Result<Vec<Match>> {
        self.require_watched(&request.namespace)?;
        let watches = self.watches.get().into_iter().flat_map(|watches| &watches.scalables);
        let watched =
            watches.filter_map(|watch| watch.get(Some(&request.namespace), &request.name));
        let mut matches = self.matches(watched, request);
        // The object may have been made or changed a moment ago, ahead of its watch.
        if matches.is_empty() && refetch != Refetch::Never {
            matches = self.matches(self.look_up(request).await?, request);
        }
        if matches.is_empty() { Err(self.unmatched(request)) } else { Ok(matches) }
    }

    fn matches(
        self: &Arc<Self>,
        objects: impl IntoIterator<Item = Arc<Scalable>>,
        request: &Request,
    ) -> Vec<Match> {
        let mut matches = Vec::new();
        for object in objects {
            for (index, trigger) in object.spec.triggers.iter().enumerate() {
                if matches!(&*trigger.kind, "external" | "external-push")
                    && could_send(&trigger.metadata, &request.metadata)
                {
                    matches.push(Match { cluster: self.clone(), object: object.clone(), index });
                }
            }
        }
        matches
    }

    async fn look_up(&self, request: &Request) -> Result<Vec<Arc<Scalable>>> {
        let locations = [Kind::SCALED_OBJECT, Kind::SCALED_JOB]
            .map(|kind| kind.object(Some(&request.namespace), &request.name));
        let [Ok(object), Ok(job)] = locations else {
            return Ok(Vec::new());
        };
        if !self.misses.lock().try_acquire(Instant::now()) {
            return Ok(Vec::new());
        }
        let both = futures::future::join(self.api.get(&object), self.api.get(&job));
        match timeout(MISS_TIMEOUT, both).await.map_err(|_| away())? {
            (Err(error), Ok(None) | Err(_)) | (Ok(None), Err(error)) => Err(error),
            (object, job) => {
                Ok([object, job].into_iter().flatten().flatten().map(Arc::new).collect())
            }
        }
    }

    fn unmatched(&self, request: &Request) -> Error {
        if self.synced.waiting_for().is_some() {
            return away();
        }
        ErrorKind::Denied.error(format!(
            "no ScaledObject or ScaledJob {} has a trigger with this metadata, so the request gets only \
             its own literal and FromEnv values; send exactly the trigger's metadata",
            quote(&format!("{}/{}", request.namespace, request.name))
        ))
    }
}

fn away() -> Error {
    ErrorKind::Unavailable.error("the Kubernetes API server has not said whether this trigger exists; check the scaler's access to it")
}

/// KEDA sends a trigger's metadata as it is, but replaces `FromEnv` values and drops empty ones.
fn could_send(trigger: &BTreeMap<String, String>, request: &BTreeMap<String, String>) -> bool {
    request.keys().all(|key| trigger.contains_key(key))
        && trigger.iter().all(|(key, value)| is_from_env(key) || request.get(key) == Some(value))
}
