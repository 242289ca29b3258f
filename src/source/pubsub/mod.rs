//! Google Pub/Sub. Its own API has no backlog count, so sizes come from Cloud Monitoring; Pub/Sub
//! itself says what exists, and delivers to wake subscriptions.

mod backlog;
mod built_in;
mod client;
mod config;
mod emulated;
mod endpoint;
mod errors;
mod flow;
mod jobs;
mod keys;
mod monitoring;
mod resource;
#[cfg(test)]
pub(super) mod scripted;
mod source;
mod time;
mod wake;
mod warnings;
mod watch;

use std::{sync::Arc, time::Duration};

use self::resource::{Metric, ResourceKind};
use self::{
    backlog::PubSubSource,
    client::{GoogleTransport, PubSubAdmin, PubSubClient, Subscription},
    config::{PubSubConfig, PubSubMeasure},
    emulated::EmulatedSource,
    monitoring::{BatchPlanner, SeriesReader},
    resource::Resource,
    wake::{Wake, WakeKey, WakeListeners},
};
use super::{Connector, JobHistory, Shared, Source, SourceType, Thresholds};
use crate::{
    base::{ErrorKind, Fingerprint, Metrics, Pool, Result, text},
    cloud::google::{Google, GoogleTokens},
    poller::Poller,
    trigger::Settings,
};

pub(super) static SOURCE: SourceType =
    SourceType { schema: keys::SCHEMA, built_in: &built_in::GcpPubSub, advise: warnings::advise };

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Google Cloud")]
pub(super) struct PubSubOptions {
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

    #[arg(skip)]
    emulator_host: Option<String>,
}

impl PubSubOptions {
    pub(super) fn connector(
        mut self,
        shared: &Shared,
        metrics: &mut Metrics,
    ) -> Box<dyn Connector> {
        let Shared { clouds, requests, delays, policy } = shared.clone();
        let emulator = policy.environment.setting("PUBSUB_EMULATOR_HOST");
        self.emulator_host = emulator.map(|host| host.trim_start_matches("http://").into());
        Box::new(PubSub {
            google: clouds.google.clone(),
            clients: Pool::default(),
            poller: Poller::new(self.pubsub_refresh, None, delays.of(SOURCE.schema.name)),
            listeners: WakeListeners::new(self.wake_hold, metrics),
            transport: Arc::new(GoogleTransport::new(self, clouds.http.clone(), requests)),
        })
    }
}

struct PubSub {
    google: Arc<Google>,
    transport: Arc<GoogleTransport>,
    clients: Pool<Fingerprint, PubSubClient>,
    poller: Poller<BatchPlanner>,
    listeners: WakeListeners,
}

#[async_trait::async_trait]
impl Connector for PubSub {
    async fn open(
        &self,
        settings: &Settings,
        thresholds: Thresholds,
        jobs: Option<Arc<dyn JobHistory>>,
    ) -> Result<Arc<dyn Source>> {
        let mut config = PubSubConfig::parse(settings, thresholds.activation)?;
        let is_anonymous = settings.identity.is_none() && settings.get(keys::CREDENTIALS).is_none();
        if is_anonymous && self.transport.emulator().is_some() {
            return self.open_emulated(config);
        }
        let credential = config::credential(settings)?;
        let project = config.locate(&self.google, &credential).await?;
        let fingerprint = credential.fingerprint();
        let client = self.clients.share(fingerprint, || {
            let tokens = Some(GoogleTokens::new(credential, self.google.clone()));
            PubSubClient { credential: fingerprint, tokens, transport: self.transport.clone() }
        });
        let resource = Resource { kind: config.kind, project, id: config.id.clone() };
        let wake = self.wake(&config, &resource, &client);
        let reader =
            SeriesReader { poller: &self.poller, credential: fingerprint, client: client.clone() };
        Ok(Arc::new(PubSubSource::new(config, thresholds, resource, &reader, client, wake, jobs)))
    }
}

impl PubSub {
    fn wake(
        &self,
        config: &PubSubConfig,
        workload: &Resource,
        client: &Arc<PubSubClient>,
    ) -> Option<Wake> {
        let given = config.wake.as_ref()?;
        let project = given.project.as_ref().unwrap_or(&workload.project).clone();
        let wake = Resource { kind: ResourceKind::Subscription, project, id: given.id.clone() };
        let key = WakeKey { credential: client.credential, workload: workload.clone(), wake };
        Some(self.listeners.open(key, client.clone(), given))
    }

    fn open_emulated(&self, config: PubSubConfig) -> Result<Arc<dyn Source>> {
        let refuse = |problem| config.context.explain(ErrorKind::Invalid.error(problem));
        let project = config.project.clone().ok_or_else(|| {
            refuse("with no credential nothing names the emulator's project; set projectId")
        })?;
        let credential = Fingerprint::of(["no credential"]);
        let client = self.clients.share(credential, || PubSubClient {
            credential,
            tokens: None,
            transport: self.transport.clone(),
        });
        let workload = Resource { kind: config.kind, project, id: config.id.clone() };
        let wake = self.wake(&config, &workload, &client).ok_or_else(|| {
            refuse("Google's emulator has no Cloud Monitoring, so only a wake subscription can give a value; set wakeSubscription, in a ScaledObject")
        })?;
        if config.measure.needs_history() {
            return Err(refuse(
                "Google's emulator has no Cloud Monitoring, which a ScaledJob and replicaRate need; use a ScaledObject with value there",
            ));
        }
        Ok(Arc::new(EmulatedSource { wake, context: config.context }))
    }
}
