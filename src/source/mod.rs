//! The things whose backlog can be read. Each is a folder here, and a line in [`SOURCES`].

mod answer;
mod built_in;
mod pubsub;
mod servicebus;
mod spec;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use tokio::time::Instant;

use self::answer::Thresholds;
pub(crate) use self::{
    answer::Answer,
    built_in::BuiltIn,
    spec::MetricSpec,
    table::{SourceOptions, Sources, schemas},
};
use crate::{
    base::{
        environment::Environment,
        error::{Error, Result},
        metrics::Metrics,
    },
    cloud::RequestCounter,
    trigger::{Metadata, Policy, Schema, Settings},
};

static SOURCES: &[&SourceType] = &[&servicebus::SERVICE_BUS, &pubsub::PUB_SUB];

/// One trigger's backlog.
#[async_trait::async_trait]
pub(crate) trait Source: Send + Sync {
    async fn read(&self, deadline: Instant) -> Result<Answer>;

    /// Polls in the background until the watch is dropped.
    fn watch(self: Arc<Self>) -> Box<dyn Watch>;

    /// Makes an error from the cloud one about this trigger.
    fn explain(&self, error: Error) -> Error;

    /// Faults that an answer does not show.
    async fn warnings(&self) -> Vec<String> {
        Vec::new()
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
    async fn open(&self, settings: &Settings, thresholds: Thresholds) -> Result<Arc<dyn Source>>;
}

pub(crate) struct SourceType {
    pub(crate) schema: Schema,
    pub(crate) built_in: BuiltIn,
    /// Adds its flags to a command.
    flags: fn(clap::Command) -> clap::Command,
    connector: fn(&clap::ArgMatches, &mut Shared<'_>) -> Result<Box<dyn Connector>>,
    /// The built-in's prefix, and what follows it if the metadata alone tells.
    metric_name: fn(&Metadata<'_>) -> (&'static str, Option<String>),
}

/// What every connector is made from.
struct Shared<'a> {
    http: reqwest::Client,
    requests: RequestCounter,
    policy: &'a Policy,
    environment: &'a Environment,
    metrics: &'a mut Metrics,
}
