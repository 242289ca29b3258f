//! Finds the trigger in the cluster that a request stands for.

use std::{fmt, sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::{Cluster, Location, Refetch, watch::WatchState};
use crate::{
    base::{Error, ErrorKind, Result, quote},
    keda::{Kind, ObjectMeta, Scalable, ScaleTrigger},
    trigger::Request,
};

/// How long a direct look-up waits for the API server. It is short, because a request with its own
/// credential can be answered without a match.
const MISS_TIMEOUT: Duration = Duration::from_secs(2);
/// How much of its time a call gives to the watches' first lists. The rest is for the cloud.
const FIRST_LIST_TIMEOUT: Duration = Duration::from_secs(5);
const SCALABLE_KINDS: [Kind; 2] = [Kind::SCALED_OBJECT, Kind::SCALED_JOB];

/// One trigger of one object in the cluster.
#[derive(Clone)]
pub(crate) struct Match {
    pub(super) cluster: Arc<Cluster>,
    pub(crate) object: Arc<Scalable>,
    pub(super) index: usize,
}

/// What has become of a match.
pub(crate) enum Presence {
    Present(Match),
    /// The object was deleted, or has no trigger with this metadata any more.
    Gone,
    /// The watch is down.
    Unknown,
}

impl Match {
    pub(crate) fn trigger(&self) -> &ScaleTrigger {
        &self.object.spec.triggers[self.index]
    }

    /// A request that KEDA could send for this trigger.
    pub(crate) fn request(&self) -> Request {
        let metadata =
            self.trigger().fixed_metadata().map(|(key, value)| (key.clone(), value.clone()));
        let ObjectMeta { namespace, name, .. } = &self.object.metadata;
        let namespace = namespace.clone();
        let name = name.clone();
        Request { namespace, name, metadata: metadata.collect(), ..Request::default() }
    }

    /// Whether the trigger is still in the cluster, as far as the watch knows. Makes no request.
    pub(crate) fn presence(&self) -> Presence {
        if !self.is_watched() {
            return Presence::Unknown;
        }
        let ObjectMeta { namespace, name, .. } = &self.object.metadata;
        let now = self.cluster.watches.scalable(&self.kind(), namespace, name);
        let now = now.and_then(|object| {
            let index = self.indices_in(&object).next()?;
            Some(Self { cluster: self.cluster.clone(), object, index })
        });
        now.map_or(Presence::Gone, Presence::Present)
    }

    /// Whether the watch of its object works just now.
    pub(crate) fn is_watched(&self) -> bool {
        self.cluster.watches.state(&self.kind(), &self.object.metadata.namespace)
            == Some(WatchState::Live)
    }

    pub(super) fn kind(&self) -> Kind {
        if self.object.is_job() { Kind::SCALED_JOB } else { Kind::SCALED_OBJECT }
    }

    /// The indices at which `object` has this trigger, or a copy of it.
    pub(crate) fn indices_in(&self, object: &Scalable) -> impl Iterator<Item = usize> {
        let triggers = object.spec.triggers.iter().enumerate();
        triggers
            .filter(|(_, other)| other.is_external() && other.metadata == self.trigger().metadata)
            .map(|(index, _)| index)
    }
}

impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ObjectMeta { namespace, name, .. } = &self.object.metadata;
        write!(f, "{} \"{namespace}/{name}\"", self.object.kind)
    }
}

impl Cluster {
    /// The triggers that a request could stand for, or why there is none. Until one is found, only
    /// KEDA's own objects are read. The error is `Denied` only if the request is known to match none.
    pub(crate) async fn find(
        self: &Arc<Self>,
        request: &Request,
        refetch: Refetch,
    ) -> Result<Vec<Match>> {
        self.require_watched(&request.namespace)?;
        let started = timeout(FIRST_LIST_TIMEOUT, self.watches.started(&request.namespace)).await;
        let mut matches = self.find_watched(request);
        // The object may have been made or changed a moment ago, ahead of its watch.
        if matches.is_empty() && refetch != Refetch::Never && started.is_ok() {
            let found = self.look_up(request).await;
            let found =
                found.map_err(|error| self.why_unwatched(&request.namespace).unwrap_or(error))?;
            matches = self.matches(found, request);
        }
        if matches.is_empty() { Err(self.unmatched(request)) } else { Ok(matches) }
    }

    /// The triggers that a request could stand for, from the watches alone. Makes no request.
    pub(crate) fn find_watched(self: &Arc<Self>, request: &Request) -> Vec<Match> {
        let watched = SCALABLE_KINDS
            .map(|kind| self.watches.scalable(&kind, &request.namespace, &request.name));
        self.matches(watched.into_iter().flatten(), request)
    }

    /// The trigger of `object` at `index`, as if the cluster had that object.
    pub(crate) fn adopt(self: &Arc<Self>, object: &Arc<Scalable>, index: usize) -> Result<Match> {
        self.require_watched(&object.metadata.namespace)?;
        Ok(Match { cluster: self.clone(), object: object.clone(), index })
    }

    fn matches(
        self: &Arc<Self>,
        objects: impl IntoIterator<Item = Arc<Scalable>>,
        request: &Request,
    ) -> Vec<Match> {
        let mut matches = Vec::new();
        for object in objects {
            for (index, trigger) in object.spec.triggers.iter().enumerate() {
                if trigger.could_send(&request.metadata) {
                    matches.push(Match { cluster: self.clone(), object: object.clone(), index });
                }
            }
        }
        matches
    }

    async fn look_up(&self, request: &Request) -> Result<Vec<Arc<Scalable>>> {
        let locations =
            SCALABLE_KINDS.map(|kind| kind.object(Some(&request.namespace), &request.name));
        let [Ok(object), Ok(job)] = locations else {
            return Ok(Vec::new());
        };
        if !self.misses.lock().try_acquire(Instant::now()) {
            return Ok(Vec::new());
        }
        let get = async |location: &Location| {
            let found = self.objects.get(location).await?;
            found.map(|found| location.parse(found)).transpose()
        };
        let both = futures::future::join(get(&object), get(&job));
        match timeout(MISS_TIMEOUT, both).await.map_err(|_| no_answer())? {
            (Err(error), Ok(None) | Err(_)) | (Ok(None), Err(error)) => Err(error),
            (object, job) => {
                Ok([object, job].into_iter().flatten().flatten().map(Arc::new).collect())
            }
        }
    }

    fn unmatched(&self, request: &Request) -> Error {
        let states = SCALABLE_KINDS.map(|kind| self.watches.state(&kind, &request.namespace));
        if states
            .iter()
            .flatten()
            .any(|state| matches!(state, WatchState::Starting | WatchState::Down))
        {
            return no_answer();
        }
        if let Some(error) = self.why_unwatched(&request.namespace) {
            return error;
        }
        ErrorKind::Denied.error(format!(
            "no ScaledObject or ScaledJob {} has a trigger with this metadata, so the request gets only \
             its own literal and FromEnv values; send exactly the trigger's metadata",
            quote(&format!("{}/{}", request.namespace, request.name))
        ))
    }

    /// The error for a namespace whose watch RBAC refuses, or whose watch has not been started.
    fn why_unwatched(&self, namespace: &str) -> Option<Error> {
        let (kind, state) = SCALABLE_KINDS.into_iter().find_map(|kind| {
            let state = self.watches.state(&kind, namespace)?;
            matches!(state, WatchState::Refused | WatchState::NotStarted).then_some((kind, state))
        })?;
        let collection = kind.locate(Some(namespace), None).ok()?;
        let error = if state == WatchState::Refused {
            self.watches.rights.refusal("get, list and watch", &collection)
        } else {
            ErrorKind::Unresolved.error(format!(
                "the scaler has not started to watch {collection}, because too many namespaces have asked at once; wait, or let its role watch all namespaces"
            ))
        };
        if self.watches.is_failing() {
            return Some(error);
        }
        // The other watches work, so the role may be meant to leave this namespace out. `Denied` also
        // puts the request under the limit on unmatched ones, since any caller can name a namespace.
        Some(ErrorKind::Denied.error(error.to_string()))
    }
}

fn no_answer() -> Error {
    ErrorKind::Unavailable.error("the Kubernetes API server has not said whether this trigger exists; check the scaler's access to it")
}
