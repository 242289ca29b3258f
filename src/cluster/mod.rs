//! Kubernetes. KEDA's objects are watched; everything else is only ever fetched by name.

mod access;
mod api;
mod authentication;
mod cache;
mod container_env;
mod from_env;
mod input;
mod matching;
mod scalable;
mod service_account;
mod watch;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use clap::builder::BoolishValueParser;
use parking_lot::Mutex;

pub(crate) use self::{
    access::Reader,
    authentication::{Authentication, AuthenticationRef, Parameter},
    cache::Refetch,
    from_env::closest,
    matching::Match,
};
use self::{
    api::{Api, Kind},
    cache::ObjectCache,
    from_env::FromEnvHints,
    scalable::Scalable,
    watch::WatchCache,
};
use crate::{
    base::{
        error::{ErrorKind, Result},
        metrics::{Metrics, register},
        rate::RateLimiter,
        readiness::Readiness,
    },
    trigger::namespace_flag,
};

#[derive(clap::Args, Clone)]
#[group(id = "cluster")]
#[command(next_help_heading = "Kubernetes")]
pub(crate) struct ClusterOptions {
    /// Read the cluster, with the in-cluster configuration or KUBECONFIG
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub(crate) kubernetes: bool,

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
    fn validate(&self) -> Result<()> {
        let dependent = [
            ("--watch-namespace", !self.watch_namespace.is_empty()),
            ("--workload-identity", self.workload_identity),
        ];
        match dependent.into_iter().find(|(_, given)| *given && !self.kubernetes) {
            Some((flag, _)) => Err(ErrorKind::Invalid.error(format!("{flag} needs --kubernetes"))),
            None => Ok(()),
        }
    }
}

pub(crate) struct Cluster {
    options: ClusterOptions,
    api: Api,
    watches: OnceLock<Watches>,
    /// It stays ready through a later outage, in which the last known objects serve.
    synced: Readiness,
    cache: ObjectCache,
    sent: FromEnvHints,
    /// Direct look-ups for requests that the watches do not know. Anyone can send those.
    misses: Mutex<RateLimiter>,
}

struct Watches {
    scalables: [WatchCache<Scalable>; 2],
    authentications: WatchCache<Authentication>,
    cluster_authentications: WatchCache<Authentication>,
}

impl Cluster {
    /// `None` without `--kubernetes`. Makes no request.
    pub(crate) async fn configure(options: ClusterOptions) -> Result<Option<Arc<Self>>> {
        let api = Api::configure(&options).await?;
        Ok(options.kubernetes.then(|| Self::new(options, api)))
    }

    fn new(options: ClusterOptions, api: Api) -> Arc<Self> {
        Arc::new(Self {
            options,
            watches: OnceLock::new(),
            synced: Readiness::default(),
            cache: ObjectCache::new(api.clone()),
            sent: FromEnvHints::default(),
            misses: Mutex::new(RateLimiter::new(Duration::from_millis(500), 20)),

            api,
        })
    }

    /// Starts the watches. Without them, every object is fetched by name.
    pub(crate) fn watch(cluster: Option<&Self>, metrics: &mut Metrics) -> Readiness {
        let failing =
            register(metrics, "failing_watches", "Watches of KEDA's objects that are down");
        let Some((cluster, client)) =
            cluster.and_then(|cluster| Some((cluster, cluster.api.client.as_ref()?)))
        else {
            return Readiness::default();
        };
        let named: Vec<_> = cluster.options.watch_namespace.iter().cloned().map(Some).collect();
        // A Role cannot grant a cluster-wide kind.
        let (namespaced, cluster_wide) =
            if named.is_empty() { (vec![None], vec![None]) } else { (named, Vec::new()) };
        let shared = (client, &cluster.synced, &failing);
        cluster.watches.get_or_init(|| Watches {
            scalables: [Kind::SCALED_OBJECT, Kind::SCALED_JOB]
                .map(|kind| WatchCache::start(&kind, &namespaced, shared)),
            authentications: WatchCache::start(&Kind::AUTHENTICATION, &namespaced, shared),
            cluster_authentications: WatchCache::start(
                &Kind::CLUSTER_AUTHENTICATION,
                &cluster_wide,
                shared,
            ),
        });
        cluster.synced.clone()
    }

    /// Drops fetched objects that have expired, Secrets among them.
    pub(crate) fn evict_idle(&self) {
        self.cache.evict_idle();
        self.sent.evict_idle();
    }

    fn require_watched(&self, namespace: &str) -> Result<()> {
        let watched = &self.options.watch_namespace;
        if watched.is_empty() || watched.iter().any(|name| name == namespace) {
            return Ok(());
        }
        let namespace = crate::base::text::quote(namespace);
        Err(ErrorKind::Denied.error(format!(
            "the scaler does not read namespace {namespace}; add it to --watch-namespace"
        )))
    }
}
