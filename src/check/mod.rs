//! `queue-scaler check`: runs triggers through the server's own code, with no server.

mod input;
mod objects;
mod report;
mod text;

use std::{path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use serde_json::json;

use self::{input::Case, objects::InputObjects, report::Report};
use crate::{
    base::{ErrorKind, Metrics, Result, output},
    cluster::{ApiServer, Cluster, WatchCache},
    engine::{self, Engine},
    migrate::{self, yaml},
    source::SCHEMAS,
    trigger::Schema,
};

/// Enough to fill Monitoring's batches.
const AT_ONCE: usize = 100;
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct CheckOptions {
    /// One trigger as KEY=VALUE pairs; or, with --kubernetes, scaledobject/NAME or scaledjob/NAME
    /// [default with --kubernetes: every trigger in the namespace]
    #[arg(value_name = "KEY=VALUE|KIND/NAME", conflicts_with = "file")]
    arguments: Vec<String>,

    /// A manifest; `-` is standard input
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,

    /// The namespace of objects that name none [default: the kubeconfig's]
    #[arg(short, long, value_name = "NS", value_parser = crate::trigger::namespace_flag)]
    namespace: Option<String>,

    /// The scaler's address, for the replacement of a built-in trigger
    #[arg(long, value_name = "HOST:PORT", default_value = "queue-scaler.keda:9090", value_parser = migrate::address)]
    address: String,

    /// Print JSON, on one line for each report
    #[arg(long)]
    json: bool,

    /// Go on reading, and report each change, until interrupted
    #[arg(long)]
    watch: bool,

    #[command(flatten)]
    engine: engine::EngineOptions,
}

pub(crate) async fn run(options: CheckOptions) -> Result<ExitCode> {
    let documents = yaml::read(&options.file)?;
    let api = ApiServer::configure(&options.engine.cluster).await?;
    let input = Arc::new(InputObjects::new(
        documents.clone(),
        api,
        options.namespace.as_deref(),
        options.engine.policy.environment.clone(),
    ));
    let cluster =
        Cluster::new(options.engine.cluster.clone(), input.clone(), WatchCache::default());
    let cases = input::cases(&options, documents, &input, &cluster).await?;
    if cases.is_empty() {
        return Err(ErrorKind::Invalid.error(format!(
            "found no {} trigger, built-in or for this scaler",
            Schema::names(SCHEMAS)
        )));
    }
    let engine = Engine::new(options.engine.clone(), Some(cluster), &mut Metrics::default())?;

    let mut reports = round(&engine, &cases).await;
    output::print(&if options.json { as_json(&reports) } else { text::full(&reports) })?;
    if options.watch {
        tokio::select! {
            failed = watch(&engine, &cases, &mut reports, options.json) => failed?,
            _ = tokio::signal::ctrl_c() => {}
        }
    }
    Ok(if reports.iter().all(|report| report.error.is_none()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

async fn round(engine: &Engine, cases: &[Case]) -> Vec<Report> {
    stream::iter(cases).map(|case| Report::of(case, engine)).buffered(AT_ONCE).collect().await
}

/// Readings are reused as in the server, so the flags and not this loop set the cloud's load.
async fn watch(
    engine: &Engine,
    cases: &[Case],
    reports: &mut Vec<Report>,
    json: bool,
) -> Result<()> {
    loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        let latest = round(engine, cases).await;
        let changed = latest
            .iter()
            .zip(&*reports)
            .filter(|(new, old)| text::outcome(new) != text::outcome(old));
        let lines: String = changed.map(|(new, _)| text::change(new)).collect();
        if !lines.is_empty() {
            output::print(&if json { as_json(&latest) } else { lines })?;
        }
        *reports = latest;
    }
}

fn as_json(reports: &[Report]) -> String {
    format!("{}\n", json!({ "triggers": reports }))
}
