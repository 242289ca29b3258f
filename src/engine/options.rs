//! The flags that `serve` and `check` share.

use crate::{cluster::ClusterOptions, source::SourceOptions, trigger::Policy};

#[derive(clap::Args, Clone)]
#[group(skip)]
pub(crate) struct EngineOptions {
    #[command(flatten)]
    pub(crate) cluster: ClusterOptions,
    #[command(flatten)]
    pub(super) policy: Policy,
    #[command(flatten)]
    pub(super) sources: SourceOptions,
}
