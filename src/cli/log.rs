//! Log output.

use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{EnvFilter, Layer, filter::Targets, fmt, prelude::*};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct LogOptions {
    /// The form of log lines; RUST_LOG filters them
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub(crate) fn install(options: &LogOptions) {
    let layer = fmt::layer().with_writer(stderr);
    let layer = match options.log_format {
        Format::Text => layer.with_ansi(stderr().is_terminal()).boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
    };
    let wanted =
        EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    // Other libraries log hosts, URLs and bodies, which can come from Secrets, so no RUST_LOG lets
    // them through.
    let safe = Targets::new().with_targets([
        ("queue_scaler", LevelFilter::TRACE),
        ("tower_http::trace", LevelFilter::TRACE),
    ]);
    tracing_subscriber::registry().with(layer).with(safe).with(wanted).init();
}
