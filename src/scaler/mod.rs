//! The engine behind every method: request → settings → trigger → reading → answer.

mod bound;
mod clouds;
mod feeds;
mod live;
mod options;
mod probe;
mod stream;

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};

use self::{
    bound::Bound,
    clouds::Clouds,
    live::{Live, Table},
};
pub(crate) use self::{feeds::Answer, live::MAX_LIVE, options::Options, stream::Activations};
use crate::{
    cluster::{Cluster, Freshness},
    error::{Class, Error, Result},
    metrics::Metrics,
    resolve::{Request, Resolver, Subject},
    trigger::Trigger,
};

/// When a call stops waiting and answers with what it has. Callers are promised 8 seconds.
const CALL_PATIENCE: Duration = Duration::from_secs(7);
/// How long a trigger that has worked waits for the API server before its last settings serve.
const RESOLVE_PATIENCE: Duration = Duration::from_secs(1);
const FORGET_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Scaler {
    pub(crate) resolver: Resolver,
    clouds: Clouds,
    table: Table,
    metrics: Arc<Metrics>,
}

impl Scaler {
    /// Makes no request.
    pub(crate) fn new(
        options: Options,
        cluster: Option<Arc<Cluster>>,
        metrics: Arc<Metrics>,
    ) -> Result<Self> {
        if let Some(folder) = options.policy.secrets_dir.as_ref().filter(|folder| !folder.is_dir())
        {
            return Err(
                Class::Invalid.error(format!("--secrets-dir {} is not a folder", folder.display()))
            );
        }
        Ok(Self {
            resolver: Resolver { policy: options.policy, cluster },
            clouds: Clouds::new(&options.tuning, options.google, &metrics)?,
            table: Table::new(metrics.clone()),
            metrics,
        })
    }

    /// Forgets what nobody asks about any more, until the future is dropped.
    pub(crate) async fn keep_house(&self) -> ! {
        loop {
            tokio::time::sleep(FORGET_INTERVAL).await;
            self.table.forget();
            self.resolver.cluster.iter().for_each(|cluster| cluster.forget());
        }
    }

    /// Answers GetMetrics and IsActive.
    pub(crate) async fn answer(&self, request: &Request) -> Result<Answer> {
        let (freshness, deadline) = (Freshness::afresh(), Instant::now() + CALL_PATIENCE);
        let (subject, live) = self.admit(request, freshness, deadline).await?;
        self.answer_live(&subject, &live, freshness, deadline).await
    }

    async fn answer_live(
        &self,
        subject: &Subject<'_>,
        live: &Live,
        freshness: Freshness,
        deadline: Instant,
    ) -> Result<Answer> {
        let attempt = async |freshness| {
            let bound = self.bind(subject, live, freshness, deadline).await?;
            let answer = bound.read(deadline).await?;
            self.metrics.answer(bound.source(), answer.age, answer.covers.is_some());
            Ok(answer)
        };
        let mut outcome: Result<Answer> = attempt(Freshness::Cached).await;
        // A key may just have been rotated, or a Secret made. If nothing has changed, this finds
        // the remembered failure and makes no request to the cloud.
        if outcome.as_ref().is_err_and(|error| !error.is_passing()) && !subject.is_fixed() {
            outcome = attempt(freshness).await;
        }
        live.note(&outcome);
        if outcome.as_ref().is_ok_and(|answer| !answer.active) {
            live.told_inactive.send_replace(());
        }
        outcome
    }

    async fn admit<'a>(
        &self,
        request: &'a Request,
        freshness: Freshness,
        deadline: Instant,
    ) -> Result<(Subject<'a>, Arc<Live>)> {
        let subject = timeout_at(deadline, self.resolver.identify(request, freshness))
            .await
            .map_err(|_| slow_references())??;
        let live = self.table.admit(&subject)?;
        Ok((subject, live))
    }

    /// The trigger as its references stand now, or as they last stood if they cannot be reached.
    async fn bind(
        &self,
        subject: &Subject<'_>,
        live: &Live,
        freshness: Freshness,
        deadline: Instant,
    ) -> Result<Arc<Bound>> {
        let previous = live.bound();
        let deadline = match &previous {
            Some(previous) if subject.is_fixed() => return Ok(previous.clone()),
            Some(_) => deadline.min(Instant::now() + RESOLVE_PATIENCE),
            None => deadline,
        };
        let rebind = Box::pin(self.rebind(subject, live, freshness));
        match timeout_at(deadline, rebind).await.unwrap_or_else(|_| Err(slow_references())) {
            Err(error) if error.is_passing() => previous.ok_or(error),
            outcome => {
                live.set_bound(outcome.as_ref().ok().cloned());
                outcome
            }
        }
    }

    async fn rebind(
        &self,
        subject: &Subject<'_>,
        live: &Live,
        freshness: Freshness,
    ) -> Result<Arc<Bound>> {
        let settings = self.resolver.resolve(subject, freshness).await?;
        if let Some(unchanged) = live.bound().filter(|bound| bound.is_of(&settings)) {
            return Ok(unchanged);
        }
        live.warn_once(&settings);
        let trigger = Trigger::parse(&settings, &self.resolver.policy)?;
        self.clouds.bind(trigger, &settings).await.map(Arc::new)
    }
}

fn slow_references() -> Error {
    Class::Unavailable.error("the trigger's references were not read in time; check the scaler's access to the Kubernetes API server")
}
