//! Google Pub/Sub. Its own API has no backlog count, so sizes come from Cloud Monitoring; Pub/Sub
//! itself says what exists, and delivers to wake subscriptions.

mod admin;
mod backlog;
mod built_in;
mod client;
mod config;
mod errors;
mod keys;
pub(super) mod monitoring;
mod resource;
mod wake;

use std::{sync::Arc, time::Duration};

use clap::Args;
use futures::FutureExt;

pub(super) use self::resource::{Metric, ResourceKind};
use self::{
    admin::{Existence, Subscription},
    backlog::PubSubSource,
    client::{Endpoints, PubSubClient},
    config::PubSubConfig,
    monitoring::{BatchPlanner, Query},
    resource::Resource,
    wake::{WakeKey, WakeListeners},
};
use super::{Connector, Source, SourceType, Thresholds, table::parse_flags};
use crate::{
    base::{error::Result, fingerprint::Fingerprint, pool::Pool, text},
    cloud::{
        RequestCounter,
        google::{Google, GoogleOptions, GoogleTokens},
    },
    poller::{EntryKey, Poller},
    trigger::Settings,
};

pub(super) static PUB_SUB: SourceType = SourceType {
    schema: keys::SCHEMA,
    built_in: built_in::BUILT_IN,
    flags: PubSubOptions::augment_args,
    metric_name: built_in::metric_name,
    connector: |flags, shared| {
        let options: PubSubOptions = parse_flags(flags)?;
        let environment = shared.environment;
        Ok(Box::new(PubSub {
            endpoints: Arc::new(Endpoints::new(&options, environment)),
            google: Arc::new(Google::new(options.google, shared.http.clone(), environment.clone())),
            requests: shared.requests.clone(),
            clients: Pool::default(),
            poller: Poller::new(options.pubsub_refresh, None),
            listeners: WakeListeners::new(options.wake_hold, shared.metrics),
        }))
    },
};

#[derive(Args)]
#[command(next_help_heading = "Google Cloud")]
struct PubSubOptions {
    /// How long a reading of Cloud Monitoring is reused; it samples once a minute and bills each series read
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = text::period_flag)]
    pubsub_refresh: Duration,

    /// How long a message on a wake subscription keeps its triggers active
    #[arg(long, value_name = "DURATION", default_value = "4m", value_parser = text::period_flag)]
    wake_hold: Duration,

    /// Cloud Monitoring's URL
    #[arg(long, value_name = "URL", value_parser = text::url_flag, default_value = "https://monitoring.googleapis.com")]
    monitoring_endpoint: String,

    /// Pub/Sub's URL [default: PUBSUB_EMULATOR_HOST with no credential, else Google's]
    #[arg(long, value_name = "URL", value_parser = text::url_flag)]
    pubsub_endpoint: Option<String>,

    #[command(flatten)]
    google: GoogleOptions,
}

struct PubSub {
    google: Arc<Google>,
    endpoints: Arc<Endpoints>,
    requests: RequestCounter,
    clients: Pool<Fingerprint, PubSubClient>,
    poller: Poller<BatchPlanner>,
    listeners: WakeListeners,
}

#[async_trait::async_trait]
impl Connector for PubSub {
    async fn open(&self, settings: &Settings, thresholds: Thresholds) -> Result<Arc<dyn Source>> {
        let config = PubSubConfig::parse(settings, thresholds.activation)?;
        let credential = config::credential(settings)?;
        let project = match config.project.clone() {
            Some(project) => project,
            None => self
                .google
                .default_project(&credential)
                .await
                .map_err(|error| config.context.explain(error))?,
        };
        let fingerprint = credential.fingerprint();
        let client = self.clients.share(fingerprint, || {
            let tokens = GoogleTokens::new(credential, self.google.clone());
            PubSubClient::new(tokens, self.endpoints.clone(), self.requests.clone())
        });
        let (kind, id, metric) = (config.kind, config.id.clone(), config.metric.clone());
        let resource = Resource { kind, project: project.clone(), id: id.clone() };
        let query = Query { project: project.clone(), kind, metric, horizon: config.horizon };
        let key = EntryKey {
            endpoint: project.to_string(),
            credential: fingerprint,
            scope: query.clone(),
            name: id,
        };
        let reader = client.clone();
        let handle = self.poller.open(
            key,
            Arc::new(move |ids| {
                let (client, query) = (reader.clone(), query.clone());
                async move { client.list_series(&query, &ids).await }.boxed()
            }),
        );
        let wake = config.wake.as_ref().map(|given| {
            let project = given.project.clone().unwrap_or(project);
            let wake = Resource { kind: ResourceKind::Subscription, project, id: given.id.clone() };
            let key = WakeKey { credential: fingerprint, workload: resource.clone(), wake };
            self.listeners.open(key, client.clone(), &given.label)
        });
        Ok(Arc::new(PubSubSource { config, thresholds, resource, client, handle, wake }))
    }
}
