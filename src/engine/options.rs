//! The flags that `serve` and `check` share.

use std::time::Duration;

use crate::{base::text, cluster, policy::Policy, pubsub};

#[derive(clap::Args, Clone)]
#[group(skip)]
pub(crate) struct EngineOptions {
    #[command(flatten)]
    pub(crate) cluster: cluster::ClusterOptions,
    #[command(flatten)]
    pub(crate) policy: Policy,
    #[command(flatten)]
    pub(crate) tuning: Tuning,
    #[command(flatten)]
    pub(crate) google: pubsub::GoogleOptions,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Readings")]
pub(crate) struct Tuning {
    /// How long a Service Bus reading is reused, and how often an idle stream looks
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = period)]
    pub(crate) refresh: Duration,

    /// The same for Cloud Monitoring, which samples once a minute and bills each series read
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = period)]
    pub(crate) pubsub_refresh: Duration,

    /// How much longer than that a reading may answer while reads fail
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration)]
    pub(crate) max_stale: Duration,

    /// Requests a second to one Service Bus namespace that streams may fill up to
    #[arg(long, value_name = "RATE", default_value = "10", value_parser = rate)]
    pub(crate) servicebus_rate: f64,

    /// How long a message on a wake subscription keeps its triggers active
    #[arg(long, value_name = "DURATION", default_value = "4m", value_parser = period)]
    pub(crate) wake_hold: Duration,
}

fn duration(given: &str) -> Result<Duration, String> {
    text::duration(given).map_err(|problem| format!("it {problem}"))
}

/// With no floor, a stream would read without pause.
fn period(given: &str) -> Result<Duration, String> {
    Some(duration(given)?)
        .filter(|period| *period >= Duration::from_millis(10))
        .ok_or_else(|| "give at least 10ms".into())
}

fn rate(given: &str) -> Result<f64, &'static str> {
    given
        .trim()
        .parse()
        .ok()
        .filter(|rate| (0.01..=10_000.0).contains(rate))
        .ok_or("give a number from 0.01 to 10000")
}
