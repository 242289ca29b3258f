//! The flags of `check`.

use std::path::PathBuf;

use crate::{engine::EngineOptions, manifest::ScopeOptions, migrate};

#[derive(clap::Args)]
#[group(skip)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(crate) struct CheckOptions {
    /// One trigger's keys, or a cluster's objects
    #[arg(value_name = "KEY=VALUE|KIND/NAME", conflicts_with = "file")]
    pub(super) arguments: Vec<String>,

    /// A manifest, a folder, or `-` for standard input
    #[arg(short, long, value_name = "PATH", conflicts_with = "all_namespaces")]
    pub(super) file: Vec<PathBuf>,

    #[command(flatten)]
    pub(super) scope: ScopeOptions,

    /// The scaler's address
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9090", value_parser = migrate::address)]
    pub(super) address: String,

    /// Read no cloud, cluster, variable or Secret
    #[arg(long, conflicts_with_all = ["watch", "all_namespaces"])]
    pub(super) offline: bool,

    /// Also fail on a warning, or on what is not checked
    #[arg(long)]
    pub(super) strict: bool,

    /// Show every trigger in full
    #[arg(short, long)]
    pub(super) verbose: bool,

    /// Print JSON, on one line for each report
    #[arg(long)]
    pub(super) json: bool,

    /// Show only the triggers that fail, here or in KEDA
    #[arg(long)]
    pub(super) faults: bool,

    /// Go on reading, and report each change
    #[arg(long)]
    pub(super) watch: bool,

    #[command(flatten)]
    pub(super) engine: EngineOptions,
}
