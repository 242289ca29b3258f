//! The engine behind every method: request → settings → source → answer.

mod diagnosis;

mod metrics;
mod options;
mod registry;
mod resolved;
mod stream;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use self::{
    metrics::EngineMetrics,
    registry::{Registry, TriggerState},
    resolved::ResolvedTrigger,
};
pub(crate) use self::{options::EngineOptions, registry::MAX_TRIGGERS, stream::ActivationStream};
use crate::{
    base::{
        environment::Environment,
        error::{Error, ErrorKind, Result},
        metrics::Metrics,
    },
    cluster::{Cluster, Refetch},
    resolve::{Caller, Resolver},
    source::{self, Answer, Sources},
    trigger::Request,
};

/// When a call stops waiting and answers with what it has. Callers are promised 8 seconds.
const CALL_TIMEOUT: Duration = Duration::from_secs(7);
/// How long a trigger that has worked waits for the API server before its last settings serve.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(1);
const EVICTION_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Engine {
    resolver: Resolver,
    sources: Sources,
    registry: Registry,
    /// A permit for each open stream.
    streams: Arc<Semaphore>,
    metrics: EngineMetrics,
}

impl Engine {
    /// Makes no request.
    pub(crate) fn new(
        options: EngineOptions,
        environment: Environment,
        cluster: Option<Arc<Cluster>>,
        metrics: &mut Metrics,
    ) -> Result<Self> {
        if let Some(folder) = options.policy.secrets_dir.as_ref().filter(|folder| !folder.is_dir())
        {
            return Err(ErrorKind::Invalid
                .error(format!("--secrets-dir {} is not a folder", folder.display())));
        }
        Ok(Self {
            sources: Sources::new(&options.sources, &options.policy, &environment, metrics)?,
            resolver: Resolver {
                schemas: source::schemas(),
                policy: options.policy,
                environment,
                cluster,
            },
            registry: Registry::new(metrics),
            streams: Arc::new(Semaphore::new(MAX_TRIGGERS)),
            metrics: EngineMetrics::register(metrics),
        })
    }

    /// Forgets what nobody asks about any more, until the future is dropped.
    pub(crate) async fn run_eviction(&self) -> ! {
        loop {
            tokio::time::sleep(EVICTION_INTERVAL).await;
            self.registry.evict_idle();
            self.resolver.cluster.iter().for_each(|cluster| cluster.evict_idle());
        }
    }

    /// Answers GetMetrics and IsActive.
    pub(crate) async fn answer(&self, request: &Request) -> Result<Answer> {
        let (refetch, deadline) = (Refetch::now(), Instant::now() + CALL_TIMEOUT);
        let (caller, state) = self.admit(request, refetch, deadline).await?;
        self.answer_for(&caller, &state, refetch, deadline).await
    }

    async fn answer_for(
        &self,
        caller: &Caller<'_>,
        state: &TriggerState,
        refetch: Refetch,
        deadline: Instant,
    ) -> Result<Answer> {
        let attempt = async |refetch| {
            let resolved = self.resolve(caller, state, refetch, deadline).await?;
            let answer = resolved.source.read(deadline).await?;
            self.metrics.count(resolved.schema.name, &answer);
            Ok(answer)
        };
        let mut outcome: Result<Answer> = attempt(Refetch::Never).await;
        // A key may just have been rotated, or a Secret made. If nothing has changed, this finds
        // the remembered failure and makes no request to the cloud.
        if outcome.as_ref().is_err_and(|error| !error.is_transient()) && !caller.is_static() {
            outcome = attempt(refetch).await;
        }
        state.update_health(&outcome);
        if outcome.as_ref().is_ok_and(|answer| !answer.active) {
            state.told_inactive.send_replace(());
        }
        outcome
    }

    async fn admit<'a>(
        &self,
        request: &'a Request,
        refetch: Refetch,
        deadline: Instant,
    ) -> Result<(Caller<'a>, Arc<TriggerState>)> {
        let caller = timeout_at(deadline, self.resolver.identify(request, refetch))
            .await
            .map_err(|_| slow_references())??;
        let state = self.registry.admit(&caller)?;
        Ok((caller, state))
    }

    /// The trigger as its references stand now, or as they last stood if they cannot be reached.
    async fn resolve(
        &self,
        caller: &Caller<'_>,
        state: &TriggerState,
        refetch: Refetch,
        deadline: Instant,
    ) -> Result<Arc<ResolvedTrigger>> {
        let previous = state.resolved();
        let deadline = match &previous {
            Some(previous) if caller.is_static() => return Ok(previous.clone()),
            Some(_) => deadline.min(Instant::now() + RESOLVE_TIMEOUT),
            None => deadline,
        };
        let reload = Box::pin(self.reload(caller, state, refetch));
        match timeout_at(deadline, reload).await.unwrap_or_else(|_| Err(slow_references())) {
            Err(error) if error.is_transient() => previous.ok_or(error),
            outcome => {
                state.set_resolved(outcome.as_ref().ok().cloned());
                outcome
            }
        }
    }

    async fn reload(
        &self,
        caller: &Caller<'_>,
        state: &TriggerState,
        refetch: Refetch,
    ) -> Result<Arc<ResolvedTrigger>> {
        let settings = self.resolver.resolve(caller, refetch).await?;
        if let Some(unchanged) = state.resolved().filter(|resolved| resolved.is_of(&settings)) {
            return Ok(unchanged);
        }
        state.warn_once(&settings);
        let source = self.sources.open(&settings).await?;
        Ok(Arc::new(ResolvedTrigger::new(source, &settings)))
    }
}

fn slow_references() -> Error {
    ErrorKind::Unavailable.error("the trigger's references were not read in time; check the scaler's access to the Kubernetes API server")
}
