//! `queue-scaler migrate`: moves triggers from KEDA's built-ins to this scaler, from one of its
//! addresses to another, or back.

mod authentications;
mod blockers;
mod comparison;
mod conversion;
mod convert;
mod credentials;
mod forward;
mod guards;
mod inspect;
mod live;
mod notes;
mod options;
mod overlays;
mod placeholders;
mod repository;
mod revert;
mod rewrite;
mod summary;

use std::{path::PathBuf, process::ExitCode};

pub(crate) use self::{
    authentications::Authentications,
    conversion::{Conversion, Direction, Force, Note, Route},
    convert::Converter,
    guards::guard,
    notes::UNSEEN_AUTHENTICATION,
    options::{MigrateOptions, address},
    placeholders::has_placeholder,
    summary::CommonNotes,
};
use crate::base::{ErrorKind, Result};

pub(crate) async fn run(options: MigrateOptions) -> Result<ExitCode> {
    if options.engine.cluster.kubernetes {
        return live::run(&options).await;
    }
    options.engine.cluster.validate_kubeconfig()?;
    // On files, `--namespace` would seem to narrow the edit, and would not.
    if options.scope.namespace.is_some() {
        return Err(ErrorKind::Invalid.error("--namespace needs --kubernetes"));
    }
    let standard_input = [PathBuf::from("-")];
    let paths = if options.arguments.is_empty() { &standard_input } else { &*options.arguments };
    repository::run(paths, options.route(), options.in_place).map(|()| ExitCode::SUCCESS)
}
