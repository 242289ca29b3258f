//! `queue-scaler migrate`: moves KEDA's built-in triggers to this scaler, or back.

mod blockers;
mod convert;
mod hazards;
mod live;
mod notes;
mod placeholders;
mod repository;
mod revert;
mod rewrite;
mod summary;

use std::{path::PathBuf, process::ExitCode};

pub(crate) use self::{
    convert::{Converter, Direction},
    notes::Note,
    summary::CommonNotes,
};
use crate::{
    base::{ErrorKind, Result},
    engine::EngineOptions,
    manifest::ScopeOptions,
};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct MigrateOptions {
    /// Manifests and folders of them, where `-` or none is standard input; or, with --kubernetes,
    /// scaledobject/NAME or scaledjob/NAME [default with --kubernetes: all in the namespace]
    #[arg(value_name = "PATH|KIND/NAME")]
    arguments: Vec<PathBuf>,

    /// Where KEDA reaches the scaler, such as queue-scaler.keda.svc:9090. With --revert, only the
    /// triggers that point there are taken
    #[arg(long, value_name = "HOST:PORT", value_parser = address, required_unless_present = "revert")]
    address: Option<String>,

    /// Go back to the built-in triggers
    #[arg(long)]
    revert: bool,

    /// Edit the files, and print no manifest
    #[arg(long, conflicts_with = "kubernetes", requires = "arguments")]
    in_place: bool,

    #[command(flatten)]
    apply: live::ApplyOptions,
    #[command(flatten)]
    scope: ScopeOptions,
    #[command(flatten)]
    engine: EngineOptions,
}

pub(crate) fn address(text: &str) -> Result<String, &'static str> {
    match text.trim().rsplit_once(':') {
        Some((host, port)) if url::Host::parse(host).is_ok() && port.parse::<u16>().is_ok() => {
            Ok(text.trim().into())
        }
        _ => Err("give HOST:PORT with no scheme, such as queue-scaler.keda.svc:9090"),
    }
}

pub(crate) async fn run(options: MigrateOptions) -> Result<ExitCode> {
    let address = options.address.as_deref().filter(|_| !options.revert);
    let direction = address.map_or(Direction::Back, Direction::To);
    if options.engine.cluster.kubernetes {
        return live::run(&options, direction).await;
    }
    // It would seem to narrow the edit, and would not.
    if options.scope.namespace.is_some() {
        return Err(ErrorKind::Invalid.error("--namespace needs --kubernetes"));
    }
    let standard_input = [PathBuf::from("-")];
    let paths = if options.arguments.is_empty() { &standard_input } else { &*options.arguments };
    repository::run(paths, direction, &options).map(|()| ExitCode::SUCCESS)
}
