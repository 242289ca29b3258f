//! The engine behind every method: request → settings → source → answer.

mod change;
mod edits;
mod events;
mod formula;
mod gauges;
mod health;
mod history;
mod hpa;
mod jobs;
mod metrics;
mod name;
mod plaintext;
mod registry;
mod state;
mod status;
mod stream;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};
use tracing::{Instrument, trace_span};

pub(crate) use self::{
    change::ChangeStatus,
    events::EventWriter,
    gauges::TriggerGauges,
    health::HealthState,
    hpa::HpaMonitor,
    name::ObjectName,
    registry::MAX_TRIGGERS,
    status::{StatusFilter, StatusPage, TriggerStatus},
    stream::ActivationStream,
};
use self::{
    edits::ObjectEdits,
    metrics::EngineMetrics,
    registry::Registry,
    state::{ResolvedTrigger, TriggerState},
};
use crate::{
    base::{Error, ErrorKind, Metrics, Pool, Result, timeouts},
    cloud::{Clouds, google::GoogleOptions},
    cluster::{Cluster, ClusterOptions, Match, Refetch},
    resolve::{Caller, Resolver, Trust},
    secrets::{StoreOptions, Stores},
    source::{Answer, Method, SCHEMAS, SourceOptions, Sources},
    trigger::{Policy, Request, Settings},
};

/// How long a trigger that has worked waits for the API server before its last settings serve.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(1);
const EVICTION_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Engine {
    resolver: Resolver,
    sources: Sources,
    registry: Registry,
    edits: Pool<ObjectName, ObjectEdits>,
    /// A permit for each open stream.
    streams: Arc<Semaphore>,
    metrics: EngineMetrics,
}

impl Engine {
    /// Makes no request.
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
            edits: Pool::default(),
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

    /// A request that cannot be placed has no state of its own, so its error is shown for the first
    /// trigger that it could stand for.
    async fn admit_or_record<'a>(
        &'a self,
        request: &'a Request,
        refetch: Refetch,
    ) -> Result<Call<'a>> {
        let admitted = self.admit(request, refetch).await;
        if let (Err(error), Some(cluster)) = (&admitted, &self.resolver.cluster) {
            let first = cluster.find_watched(request).into_iter().next();
            let trust = first.map_or_else(|| Trust::Unmatched(error.clone()), Trust::Matched);
            if let Ok(state) = self.registry.admit(&Caller { request, trust }) {
                // Or the readings of a stream that is still open would hide the fault.
                state.resolved.lock().take_if(|_| !error.is_transient());
                state.record_call(&Err(error.clone()));
            }
        }
        admitted
    }

    async fn admit<'a>(&'a self, request: &'a Request, refetch: Refetch) -> Result<Call<'a>> {
        let deadline = Instant::now() + timeouts::CALL;
        let caller = timeout_at(deadline, self.resolver.identify(request, refetch)).await;
        self.call(caller.map_err(|_| slow_references())??, deadline)
    }

    fn call<'a>(&'a self, caller: Caller<'a>, deadline: Instant) -> Result<Call<'a>> {
        Ok(Call { engine: self, state: self.registry.admit(&caller)?, caller, deadline })
    }
}

/// A request whose trigger is known.
struct Call<'a> {
    engine: &'a Engine,
    caller: Caller<'a>,
    state: Arc<TriggerState>,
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
        // A key may just have been rotated, or a Secret made. If nothing has changed, this finds
        // the remembered failure and makes no request to the cloud.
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
            self.engine.registry.note_trouble(&self.state);
        }
        if outcome.as_ref().is_ok_and(|answer| !answer.active) {
            self.state.told_inactive.send();
        }
        outcome
    }

    /// The trigger as its references stand now, or as they last stood if they cannot be reached.
    async fn resolve(&self, refetch: Refetch) -> Result<Arc<ResolvedTrigger>> {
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
        let (version, previous) = (settings.version(), self.state.resolved.lock().clone());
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

/// One call's whole story, for `check`.
pub(crate) struct Diagnosis {
    pub(crate) settings: Result<Settings>,
    pub(crate) outcome: Result<Answer>,
    pub(crate) notes: Vec<String>,
    /// What is amiss behind an answer.
    pub(crate) warnings: Vec<String>,
}
