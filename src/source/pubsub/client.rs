//! Google's clients, made once for each credential.

use std::{sync::Arc, time::Duration};

use google_cloud_auth::credentials::{Credentials, anonymous};
use google_cloud_monitoring_v3::client::MetricService;
use google_cloud_pubsub::client::SubscriptionAdmin;
use moka::sync::Cache;

use tokio::sync::OnceCell;

use super::{Existence, PubSubOptions, Resource, errors::Attempt};
use crate::{
    base::{
        cached::Cached,
        environment::Environment,
        error::{Error, ErrorKind, Result},
    },
    cloud::{RequestCounter, google::GoogleTokens},
};

pub(super) const EXISTENCE_KEPT: Duration = Duration::from_mins(10);

pub(super) struct Endpoints {
    pub(super) monitoring: String,
    pubsub: String,
    /// The emulator is sent no credential.
    is_emulator: bool,
}

impl Endpoints {
    pub(super) fn new(options: &PubSubOptions, environment: &Environment) -> Self {
        let emulator = environment
            .setting("PUBSUB_EMULATOR_HOST")
            .filter(|_| options.pubsub_endpoint.is_none());
        let emulator =
            emulator.map(|host| format!("http://{}", host.trim_start_matches("http://")));
        let is_emulator = emulator.is_some();
        let pubsub = emulator
            .or(options.pubsub_endpoint.clone())
            .unwrap_or("https://pubsub.googleapis.com".into());
        Self { monitoring: options.monitoring_endpoint.clone(), pubsub, is_emulator }
    }
}

/// Monitoring and Pub/Sub under one credential. Each SDK client loads its own CA roots, so it is
/// made when first needed.
pub(crate) struct PubSubClient {
    pub(super) endpoints: Arc<Endpoints>,
    pub(super) tokens: GoogleTokens,
    pub(super) monitoring: OnceCell<MetricService>,
    pub(super) subscriptions: OnceCell<SubscriptionAdmin>,
    pub(super) existence: Cache<Resource, Arc<Cached<Existence>>>,
    requests: RequestCounter,
}

impl PubSubClient {
    pub(super) fn new(
        tokens: GoogleTokens,
        endpoints: Arc<Endpoints>,
        requests: RequestCounter,
    ) -> Self {
        let (monitoring, subscriptions) = Default::default();
        let existence = Cache::builder().time_to_idle(EXISTENCE_KEPT).build();
        Self { endpoints, tokens, monitoring, subscriptions, existence, requests }
    }

    /// Pub/Sub's URL, and what to present there.
    pub(super) fn pubsub_access(&self) -> (String, Credentials) {
        let credentials = match self.endpoints.is_emulator {
            true => anonymous::Builder::new().build(),
            false => self.tokens.clone().into(),
        };
        (self.endpoints.pubsub.clone(), credentials)
    }

    /// Classes and counts the outcome of one request.
    pub(super) fn record_outcome<T>(
        &self,

        attempt: &Attempt,
        outcome: google_cloud_gax::Result<T>,
    ) -> Result<T> {
        let outcome = outcome.map_err(|error| attempt.explain(&error, &self.tokens));
        self.requests.count(attempt.label, &outcome);
        outcome
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is passed to `map_err`")]
pub(super) fn unbuildable(error: google_cloud_gax::client_builder::Error) -> Error {
    ErrorKind::Unresolved.error(format!(
        "Google's client cannot be set up ({error}); check the endpoint flags and the CA roots"
    ))
}
