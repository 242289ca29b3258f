//! The flags of `migrate`.

use std::{path::PathBuf, time::Duration};

use super::conversion::{Direction, Force, Route};
use crate::{base::text, engine::EngineOptions, manifest::ScopeOptions};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct MigrateOptions {
    /// Files and folders, or none for standard input; or a cluster's objects
    #[arg(value_name = "PATH|KIND/NAME")]
    pub(super) arguments: Vec<PathBuf>,

    /// Where KEDA reaches the scaler; with --revert, whose triggers to take
    #[arg(long, value_name = "HOST:PORT", value_parser = address, required_unless_present = "revert")]
    address: Option<String>,

    /// Also move the scaler's triggers that point at this address
    #[arg(long, value_name = "HOST:PORT", value_parser = address, conflicts_with = "revert")]
    from: Option<String>,

    /// Go back to the built-in triggers
    #[arg(long)]
    revert: bool,

    /// Edit the files, and print no manifest
    #[arg(long, conflicts_with = "kubernetes", requires = "arguments")]
    pub(super) in_place: bool,

    /// Also take what is otherwise left for this reason
    #[arg(long, value_name = "REASON", value_delimiter = ',', ignore_case = true)]
    force: Vec<Force>,

    #[command(flatten)]
    pub(super) apply: ApplyOptions,
    #[command(flatten)]
    pub(super) scope: ScopeOptions,
    #[command(flatten)]
    pub(super) engine: EngineOptions,
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct ApplyOptions {
    /// With --kubernetes, make the changes that are otherwise only shown
    #[arg(long, requires = "kubernetes")]
    pub(super) apply: bool,

    /// How long an object has to give proof, before it is put back
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = text::period_flag, requires = "kubernetes")]
    pub(super) timeout: Duration,

    /// With --kubernetes, print one line of JSON at the end
    #[arg(long, requires = "kubernetes")]
    pub(super) json: bool,
}

impl MigrateOptions {
    pub(super) fn route(&self) -> Route<'_> {
        let (direction, from) = match self.address.as_deref() {
            Some(address) if !self.revert => (Direction::To(address), self.from.as_deref()),
            address => (Direction::Back, address),
        };
        Route { direction, from, force: &self.force, policy: &self.engine.policy }
    }
}

pub(crate) fn address(text: &str) -> Result<String, &'static str> {
    match text.trim().rsplit_once(':') {
        Some((host, port)) if url::Host::parse(host).is_ok() && port.parse::<u16>().is_ok() => {
            Ok(text.trim().into())
        }
        _ => Err("give HOST:PORT with no scheme, such as queue-scaler.keda.svc:9090"),
    }
}
