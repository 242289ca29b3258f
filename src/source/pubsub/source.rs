//! The [`Source`] of a Pub/Sub trigger. It makes the requests for a call, and `backlog.rs` turns
//! their results into the answer.

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::time::{Instant, timeout_at};

use super::{
    backlog::{MonitoringReadings, PubSubSource},
    wake::Wake,
    warnings,
    watch::PubSubWatch,
};
use crate::{
    base::{Error, Result},
    source::{Answer, Method, Source, Watch},
};

/// How long a call waits for Pub/Sub's own API. The call can be answered without its reply.
const PUBSUB_TIMEOUT: Duration = Duration::from_secs(2);

#[async_trait::async_trait]
impl Source for PubSubSource {
    async fn read(&self, method: Method, deadline: Instant) -> Result<Answer> {
        let soon = || deadline.min(Instant::now() + PUBSUB_TIMEOUT);
        // These futures are boxed, so that they take no memory in the calls of triggers that need
        // none of them.
        let verify = self.wake.as_ref().map(|wake| Box::pin(wake.verify_by(soon())));
        let jobs = self.jobs().map(|jobs| Box::pin(jobs.prepare(method, soon(), deadline)));
        let acks =
            self.flow().map(|flow| Box::pin(flow.acks.read(self.ack_thresholds(), deadline)));
        let (mode, acks, ..) = tokio::join!(
            self.read_mode(deadline),
            OptionFuture::from(acks),
            OptionFuture::from(verify),
            OptionFuture::from(jobs),
        );
        let readings = MonitoringReadings { mode, acks };
        if let Some(answer) = self.answer(readings.clone())? {
            return Ok(answer);
        }
        // Monitoring has no data. It says the same of a name that is misspelt or deleted, so ask
        // Pub/Sub whether the resource exists.
        let exists = timeout_at(soon(), self.client.clone().exists(&self.resource)).await.ok();
        let reading = readings.mode?;
        match (exists, self.config.value_if_null) {
            (Some(Ok(false)), Some(value)) => self.answer_with(value, None, reading, readings.acks),
            (exists, _) => Err(self.explain(self.no_data(exists.as_ref(), &reading.value))),
        }
    }

    fn latest(&self) -> Option<Result<Answer>> {
        let acks = match self.flow() {
            Some(flow) => Some(flow.acks.latest(self.ack_thresholds())?),
            None => None,
        };
        self.answer(MonitoringReadings { mode: self.handle.latest(self.thresholds)?, acks })
            .transpose()
    }

    /// This read costs no extra request: GetMetrics follows at once, and gets the same reading from
    /// the cache.
    async fn job_target(&self, deadline: Instant) -> Option<f64> {
        let jobs = self.jobs().filter(|jobs| jobs.can_lower_target())?;
        let mode = timeout_at(deadline, self.read_mode(deadline)).await.ok()?;
        let answer = self.answer(MonitoringReadings { mode, acks: None }).ok().flatten()?;
        jobs.target(&answer)
    }

    fn watch(self: Arc<Self>) -> Box<dyn Watch> {
        Box::new(PubSubWatch::new(self))
    }

    fn explain(&self, error: Error) -> Error {
        self.config.context.explain(error)
    }

    fn notes(&self) -> Vec<String> {
        let note = "Only a running scaler counts the wakeSubscription's messages; queue-scaler status shows them";
        if self.any_wake().is_some_and(Wake::counts) { vec![note.into()] } else { Vec::new() }
    }

    async fn warnings(&self) -> Vec<String> {
        warnings::of(self).await
    }
}
