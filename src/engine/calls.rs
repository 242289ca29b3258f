//! The [`Engine`], and how it answers one of KEDA's calls.

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};
use tracing::{Instrument, trace_span};

use super::{
    edits::Edits,
    jobs,
    metrics::EngineMetrics,
    registry::{MAX_TRIGGERS, Registry},
    state::{ResolvedTrigger, TriggerState},
};
use crate::{
    base::{Error, ErrorKind, Metrics, Result, timeouts},
    cloud::{Clouds, google::GoogleOptions},
    cluster::{Cluster, ClusterOptions, Match, Refetch},
    keda::Scalable,
    resolve::{Caller, Resolver, Trust},
    secrets::{StoreOptions, Stores},
    source::{Answer, Method, SCHEMAS, SourceOptions, Sources},
    trigger::{Policy, Request, Settings},
};

/// How long a trigger that has been resolved before waits for its references. After that, its last
/// settings are used.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long GetMetricSpec waits for a reading. Without one it gives the trigger's own target.
const TARGET_TIMEOUT: Duration = Duration::from_secs(1);
const EVICTION_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Engine {
    pub(super) resolver: Resolver,
    pub(super) sources: Sources,
    pub(super) registry: Registry,
    pub(super) edits: Edits,
    /// A permit for each open stream.
    pub(super) streams: Arc<Semaphore>,
    pub(super) metrics: EngineMetrics,
}

impl Engine {
    /// Builds the engine, without making any request.
    pub(crate) fn new(
        options: EngineOptions,
        cluster: Option<Arc<Cluster>>,
        metrics: &mut Metrics,
    ) -> Result<Self> {
        let EngineOptions { policy, sources, google, stores, .. } = options;
        if let Some(folder) = policy.secrets_dir.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(ErrorKind::Invalid
                .error(format!("--secrets-dir {} is not a folder", folder.display())));
        }
        let clouds = Clouds::new(google, &policy.environment)?;
        let stores = Stores::new(stores, policy.clone(), clouds.clone(), metrics);
        Ok(Self {
            sources: Sources::new(sources, policy.clone(), clouds, metrics),
            resolver: Resolver { schemas: SCHEMAS, policy, cluster, stores: Some(stores) },
            registry: Registry::new(),
            edits: Edits::default(),
            streams: Arc::new(Semaphore::new(MAX_TRIGGERS)),
            metrics: EngineMetrics::register(metrics),
        })
    }

    /// Forgets what nobody asks about any more, until the future is dropped.
    pub(crate) async fn run_eviction(&self) -> ! {
        loop {
            tokio::time::sleep(EVICTION_INTERVAL).await;
            self.registry.evict_idle();
            self.resolver.stores.iter().for_each(Stores::evict_idle);
            self.resolver.cluster.iter().for_each(|cluster| cluster.evict_idle());
        }
    }

    /// Answers GetMetrics and IsActive.
    pub(crate) async fn answer(&self, method: Method, request: &Request) -> Result<Answer> {
        let refetch = Refetch::now();
        let call = self.admit_or_record(request, refetch).await?;
        call.state.formula_reload.fail_if_requested()?;
        call.answer(method, refetch).await
    }

    /// A target to use in place of the trigger's own, for the GetMetricSpec that KEDA calls before
    /// each poll of a ScaledJob. This resolves no references, so it is `None` until the first poll.
    pub(crate) async fn job_target(&self, request: &Request) -> Option<f64> {
        let matched = self.watched_match(request, Scalable::is_job)?;
        let state = self.registry.get(&Caller { request, trust: Trust::Matched(matched) })?;
        let resolved = state.resolved.lock().clone()?;
        resolved.source.job_target(Instant::now() + TARGET_TIMEOUT).await
    }

    /// Called for each GetMetricSpec, to protect a workload whose object has just been edited.
    /// `edits.rs` explains how.
    pub(crate) async fn announce_edit(&self, request: &Request) {
        if let Some(matched) = self.watched_match(request, Scalable::cools_down_within_a_poll) {
            self.edits.announce(request, &matched).await;
        }
    }

    /// The request's trigger as the watches have it, in the first object that `is_wanted`.
    fn watched_match(&self, request: &Request, is_wanted: fn(&Scalable) -> bool) -> Option<Match> {
        let matches = self.resolver.cluster.as_ref()?.find_watched(request);
        matches.into_iter().find(|matched| is_wanted(&matched.object))
    }

    /// Runs one trigger for `check`.
    pub(crate) async fn diagnose(&self, matched: &Match) -> Result<Diagnosis> {
        let request = matched.request();
        let call = self.call(
            Caller { request: &request, trust: Trust::Matched(matched.clone()) },
            Instant::now() + timeouts::CALL,
        )?;
        let outcome = call.answer(Method::Check, Refetch::now()).await;
        let resolved = call.state.resolved.lock().clone().filter(|_| outcome.is_ok());
        let warnings =
            OptionFuture::from(resolved.as_ref().map(|found| found.source.warnings())).await;
        let notes = resolved.map(|found| found.source.notes()).unwrap_or_default();
        let settings = self.resolver.resolve(&call.caller, Refetch::Never).await;
        Ok(Diagnosis { settings, outcome, notes, warnings: warnings.unwrap_or_default() })
    }

    /// The keys that can be read, of a trigger that cannot be resolved as a whole.
    pub(crate) async fn readable(&self, matched: &Match) -> Option<Settings> {
        self.resolver.readable(matched).await
    }

    /// Like [`Self::admit`], but also records a failure for the status. A request that cannot be
    /// matched to one trigger has no state of its own, so its error is recorded on the first
    /// trigger that it could stand for.
    pub(super) async fn admit_or_record<'a>(
        &'a self,
        request: &'a Request,
        refetch: Refetch,
    ) -> Result<Call<'a>> {
        let admitted = self.admit(request, refetch).await;
        if let (Err(error), Some(cluster)) = (&admitted, &self.resolver.cluster) {
            let first = cluster.find_watched(request).into_iter().next();
            let trust = first.map_or_else(|| Trust::Unmatched(error.clone()), Trust::Matched);
            if let Ok(state) = self.registry.admit(&Caller { request, trust }) {
                // After a permanent error, forget the trigger's source. Otherwise the status would
                // show the readings of a stream that is still open, and hide the error.
                state.resolved.lock().take_if(|_| !error.is_transient());
                state.record_call(&Err(error.clone()));
            }
        }
        admitted
    }

    /// Finds the trigger that a request stands for, and registers it as in use.
    pub(super) async fn admit<'a>(
        &'a self,
        request: &'a Request,
        refetch: Refetch,
    ) -> Result<Call<'a>> {
        let deadline = Instant::now() + timeouts::CALL;
        let caller = timeout_at(deadline, self.resolver.identify(request, refetch)).await;
        self.call(caller.map_err(|_| slow_references())??, deadline)
    }

    fn call<'a>(&'a self, caller: Caller<'a>, deadline: Instant) -> Result<Call<'a>> {
        Ok(Call { engine: self, state: self.registry.admit(&caller)?, caller, deadline })
    }
}

/// A request whose trigger is known.
pub(super) struct Call<'a> {
    engine: &'a Engine,
    pub(super) caller: Caller<'a>,
    pub(super) state: Arc<TriggerState>,
    deadline: Instant,
}

impl Call<'_> {
    async fn answer(&self, method: Method, refetch: Refetch) -> Result<Answer> {
        let attempt = async |refetch| {
            let resolved = self.resolve(refetch).await?;
            let span = trace_span!("read", object = %self.state.object);
            let answer = resolved.source.read(method, self.deadline).instrument(span).await?;
            self.engine.metrics.count(resolved.schema.name, &answer);
            Ok(answer)
        };
        let mut outcome: Result<Answer> = attempt(Refetch::Never).await;
        // After a permanent error, read the references again: a key may just have been rotated, or
        // a Secret created. If nothing has changed, this finds the cached failure and makes no
        // request to the cloud.
        if let Err(error) = &outcome
            && !error.is_transient()
            && !self.caller.is_static()
        {
            outcome = attempt(refetch.after(error.kind())).await;
        }
        self.state.record_call(&outcome);
        let has_warning =
            |answer: &Answer| answer.adjustment.as_ref().is_some_and(|it| it.is_warning);
        if outcome.as_ref().map_or(true, has_warning) {
            self.engine.registry.remember_faulty(&self.state);
        }
        if outcome.as_ref().is_ok_and(|answer| !answer.active) {
            self.state.told_inactive.send();
        }
        outcome
    }

    /// The trigger as its references stand now, or as they last stood if they cannot be reached.
    pub(super) async fn resolve(&self, refetch: Refetch) -> Result<Arc<ResolvedTrigger>> {
        let previous = self.state.resolved.lock().clone();
        let deadline = match &previous {
            Some(previous) if self.caller.is_static() => return Ok(previous.clone()),
            Some(_) => self.deadline.min(Instant::now() + RESOLVE_TIMEOUT),
            None => self.deadline,
        };
        let reloaded = timeout_at(deadline, Box::pin(self.reload(refetch))).await;
        match reloaded.unwrap_or_else(|_| Err(slow_references())) {
            Err(error) if error.is_transient() => previous.ok_or(error),
            outcome => {
                *self.state.resolved.lock() = outcome.clone().ok();
                outcome
            }
        }
    }

    async fn reload(&self, refetch: Refetch) -> Result<Arc<ResolvedTrigger>> {
        let settings = self.engine.resolver.resolve(&self.caller, refetch).await?;
        let version = settings.version();
        let previous = self.state.resolved.lock().clone();
        if let Some(unchanged) = previous.filter(|previous| previous.version == version) {
            return Ok(unchanged);
        }
        self.state.warn_once(&settings);
        let source = self.engine.sources.open(&settings, jobs::history(&self.caller)).await?;
        Ok(Arc::new(ResolvedTrigger { source, schema: settings.schema, version }))
    }
}

fn slow_references() -> Error {
    ErrorKind::Unavailable.error("the trigger's references were not read in time; check the scaler's access to the Kubernetes API server, and to the secret store if there is one")
}

#[derive(clap::Args, Clone)]
#[group(skip)]
pub(crate) struct EngineOptions {
    #[command(flatten)]
    pub(crate) cluster: ClusterOptions,
    #[command(flatten)]
    pub(crate) policy: Policy,
    #[command(flatten)]
    pub(super) sources: SourceOptions,
    #[command(flatten)]
    google: GoogleOptions,
    #[command(flatten)]
    stores: StoreOptions,
}

/// Everything that `check` shows about one trigger.
pub(crate) struct Diagnosis {
    pub(crate) settings: Result<Settings>,
    pub(crate) outcome: Result<Answer>,
    pub(crate) notes: Vec<String>,
    /// Problems that the answer does not show.
    pub(crate) warnings: Vec<String>,
}
