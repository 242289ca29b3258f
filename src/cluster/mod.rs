//! Kubernetes. KEDA's objects and their Jobs are watched; everything else is only ever fetched by
//! name.
//!
//! The scaler reads the cluster because KEDA sends an external scaler nothing from a
//! TriggerAuthentication: <https://github.com/kedacore/keda/issues/2571>

mod access;
mod api;
mod cache;
mod container_env;
mod events;
mod from_env;
mod hpa;
mod jobs;
mod keys;
mod kubeconfig;
mod list;
mod location;
mod matching;
mod rights;
mod split;
mod watch;

use std::{path::PathBuf, sync::Arc, time::Duration};

use clap::builder::BoolishValueParser;
use parking_lot::Mutex;
use secrecy::SecretString;

pub(crate) use self::{
    access::Reader,
    api::ApiServer,
    cache::Refetch,
    container_env::Variable,
    events::{EventRecorder, ObjectEvent},
    from_env::best_matches,
    hpa::Hpa,
    jobs::OwnedJobs,
    kubeconfig::ClusterName,
    location::Location,
    matching::{Match, Presence},
    rights::RbacRole,
    watch::WatchCache,
};
use self::{cache::ObjectCache, from_env::FromEnvHints};
use crate::{
    base::{ErrorKind, RateLimiter, Result},
    keda::Scalable,
    trigger::namespace_flag,
};

#[derive(clap::Args, Clone, Default)]
#[group(id = "cluster")]
#[command(next_help_heading = "Kubernetes")]
pub(crate) struct ClusterOptions {
    /// Read the kubeconfig's cluster, or the pod's own
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub(crate) kubernetes: bool,

    /// The kubeconfig file, in place of KUBECONFIG
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context, if not its current one
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// With --kubernetes, a namespace to read; then only Roles are needed [default: all]
    #[arg(long, value_name = "NS", value_delimiter = ',', value_parser = namespace_flag)]
    watch_namespace: Vec<String>,

    /// Where a ClusterTriggerAuthentication's Secrets and ConfigMaps are
    #[arg(long, value_name = "NS", default_value = "keda", value_parser = namespace_flag)]
    cluster_object_namespace: String,

    /// With --kubernetes, allow `identityOwner: workload`, which mints tokens of workloads' ServiceAccounts
    #[arg(long, value_parser = BoolishValueParser::new())]
    workload_identity: bool,
}

impl ClusterOptions {
    /// These options without the ones that reach a cluster, for a command that reads none whatever
    /// the flags say.
    pub(crate) fn offline(&self) -> Self {
        Self { cluster_object_namespace: self.cluster_object_namespace.clone(), ..Self::default() }
    }

    /// Refuses a kubeconfig or a context where no cluster is read.
    pub(crate) fn validate_kubeconfig(&self) -> Result<()> {
        self.require_kubernetes([
            ("--kubeconfig", self.kubeconfig.is_some()),
            ("--context", self.context.is_some()),
        ])
    }

    fn validate(&self) -> Result<()> {
        self.validate_kubeconfig()?;
        self.require_kubernetes([
            ("--watch-namespace", !self.watch_namespace.is_empty()),
            ("--workload-identity", self.workload_identity),
        ])
    }

    /// Refuses a flag that is given without `--kubernetes`. Each flag comes with whether it is
    /// given.
    fn require_kubernetes(&self, dependent: [(&str, bool); 2]) -> Result<()> {
        match dependent.into_iter().find(|(_, given)| *given && !self.kubernetes) {
            Some((flag, _)) => Err(ErrorKind::Invalid.error(format!("{flag} needs --kubernetes"))),
            None => Ok(()),
        }
    }
}

/// Where objects come from: the API server, or the input of `check`.
#[async_trait::async_trait]
pub(crate) trait Objects: Send + Sync {
    /// `None` if there is no such object.
    async fn get(&self, location: &Location) -> Result<Option<serde_json::Value>>;

    async fn mint_token(&self, account: &Location, audience: &str) -> Result<SecretString>;

    /// A substitute for a variable that the object's container does not give.
    fn variable(&self, _object: &Scalable, _name: &str) -> Option<Variable> {
        None
    }
}

pub(crate) struct Cluster {
    options: ClusterOptions,
    objects: Arc<dyn Objects>,
    watches: WatchCache,
    cache: ObjectCache,
    from_env: FromEnvHints,
    /// Limits the direct look-ups for requests that the watches do not know, since anyone can send
    /// those.
    misses: Mutex<RateLimiter>,
}

impl Cluster {
    pub(crate) fn new(
        options: ClusterOptions,
        objects: Arc<dyn Objects>,
        watches: WatchCache,
    ) -> Arc<Self> {
        Arc::new(Self {
            options,
            watches,
            cache: ObjectCache::new(objects.clone()),
            from_env: FromEnvHints::default(),
            misses: Mutex::new(RateLimiter::new(Duration::from_millis(500), 20)),
            objects,
        })
    }

    /// Drops fetched objects that have expired, Secrets among them, and watches that nobody needs.
    pub(crate) fn evict_idle(&self) {
        self.watches.evict_idle();
        self.cache.evict_idle();
    }

    pub(crate) fn require_watched(&self, namespace: &str) -> Result<()> {
        let watched = &self.options.watch_namespace;
        if watched.is_empty() || watched.iter().any(|name| name == namespace) {
            return Ok(());
        }
        let namespace = crate::base::quote(namespace);
        Err(ErrorKind::Denied.error(format!(
            "the scaler does not read namespace {namespace}; add it to --watch-namespace"
        )))
    }
}
