//! The things whose backlog can be read. Each is a folder here, and a line in `table.rs`.

mod advice;
mod answer;
mod built_in;
mod jobs;
mod pubsub;
#[cfg(test)]
pub(crate) mod scripted;
mod servicebus;
mod table;

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

pub(crate) use self::{
    advice::Advice,
    answer::{Adjustment, Answer, Parts},
    built_in::{BuiltIn, MetricSpec},
    jobs::JobHistory,
    table::{SCHEMAS, SourceOptions, Sources},
};
use crate::{
    base::{Error, Outcomes, Reading, Result},
    cloud::Clouds,
    poller::{PollDelays, Thresholds},
    trigger::{Policy, Schema, Settings, keys, parse},
};

/// One trigger's backlog.
#[async_trait::async_trait]
pub(crate) trait Source: Send + Sync {
    async fn read(&self, method: Method, deadline: Instant) -> Result<Answer>;

    /// The outcome of the newest read, if it tells anything. Makes no request and changes nothing.
    fn latest(&self) -> Option<Result<Answer>>;

    /// A target that is to take the place of the trigger's own for KEDA's next poll of a ScaledJob.
    async fn job_target(&self, _deadline: Instant) -> Option<f64> {
        None
    }

    /// Polls in the background until the watch is dropped.
    fn watch(self: Arc<Self>) -> Box<dyn Watch>;

    /// Makes an error from the cloud one about this trigger.
    fn explain(&self, error: Error) -> Error;

    /// What a user should know about how the value is found.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Faults that an answer does not show.
    async fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

/// What a read is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Method {
    GetMetrics,
    /// KEDA calls this straight after GetMetrics, and the two share a reading.
    IsActive,
    /// A look from outside the server, which must take nothing from a running one.
    Check,
}

impl Method {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::GetMetrics => "GetMetrics",
            Self::IsActive => "IsActive",
            Self::Check => "check",
        }
    }
}

/// What an open stream follows.
#[async_trait::async_trait]
pub(crate) trait Watch: Send {
    /// Whether the trigger is active, and what a call would be told if that is known.
    fn observe(&mut self) -> (bool, Option<Result<Answer>>);

    async fn changed(&mut self);
}

/// What the triggers of one type of source share: clients, tokens and readings.
#[async_trait::async_trait]
trait Connector: Send + Sync {
    /// Checks the settings, and their hosts against the operator's policy.
    async fn open(
        &self,
        settings: &Settings,
        thresholds: Thresholds,
        jobs: Option<Arc<dyn JobHistory>>,
    ) -> Result<Arc<dyn Source>>;
}

pub(crate) struct SourceType {
    pub(crate) schema: Schema,
    pub(crate) built_in: &'static dyn BuiltIn,
    /// Adds what the source has to say of a trigger's settings.
    advise: fn(&Settings, &mut Advice),
}

/// What every connector is made from.
#[derive(Clone)]
struct Shared {
    clouds: Arc<Clouds>,
    requests: Outcomes,
    delays: PollDelays,
    policy: Policy,
}

impl Thresholds {
    fn parse(settings: &Settings, max_stale: Duration) -> Result<Self> {
        // GetMetricSpec has answered with the default, so this is where a bad target is reported.
        settings.target()?;
        let given = settings.get(keys::MAX_STALE).map(parse::duration).transpose()?;
        let of_scaled_job = settings.scaled_job.is_some();
        Ok(Self {
            activation: settings.activation()?,
            max_stale: given.unwrap_or(if of_scaled_job { Duration::ZERO } else { max_stale }),
            starts_jobs: of_scaled_job || given == Some(Duration::ZERO),
        })
    }

    /// The time from which a backlog must have been read, for a cloud that counts on request. KEDA
    /// subtracts the Jobs that run now, so a count from before one ended would start it again.
    fn backlog_since(self, method: Method) -> Option<Instant> {
        (self.starts_jobs && method == Method::GetMetrics).then(Instant::now)
    }

    fn answer(self, reading: Reading<f64>, source: &dyn Source) -> Answer {
        let value = reading.value.clamp(0.0, f64::MAX);
        let quality = reading.quality.map_reason(|error| source.explain(error));
        let reading = Reading { value, quality, ..reading };
        Answer::new(reading, value > self.activation)
    }
}
