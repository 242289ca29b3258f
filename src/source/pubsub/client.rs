//! Google's clients, made once for each credential, and what Pub/Sub says about its own resources.

use std::{sync::Arc, time::Duration};

use google_cloud_auth::credentials::{Credentials, anonymous};
use google_cloud_gax::retry_policy::NeverRetry;
use google_cloud_monitoring_v3::client::MetricService;
use google_cloud_pubsub::client::{SubscriptionAdmin, TopicAdmin};
use moka::sync::Cache;
use tokio::sync::OnceCell;

use super::{
    PubSubOptions, Resource, ResourceKind,
    errors::{Attempt, DESCRIBE},
};
use crate::{
    base::{Cached, Error, ErrorKind, Outcomes, Result, ttl},
    cloud::google::GoogleTokens,
};

pub(super) const EXISTENCE_KEPT: Duration = Duration::from_mins(10);

/// Monitoring and Pub/Sub under one credential. Each SDK client loads its own CA roots, so it is
/// made when first needed.
pub(crate) struct PubSubClient {
    pub(super) options: Arc<PubSubOptions>,
    pub(super) tokens: GoogleTokens,
    pub(super) monitoring: OnceCell<MetricService>,
    pub(super) subscriptions: OnceCell<SubscriptionAdmin>,
    pub(super) existence: Cache<Resource, Arc<Cached<bool>>>,
    requests: Outcomes,
}

impl PubSubClient {
    pub(super) fn new(
        tokens: GoogleTokens,
        options: Arc<PubSubOptions>,
        requests: Outcomes,
    ) -> Self {
        let (monitoring, subscriptions) = Default::default();
        let existence = Cache::builder().time_to_idle(EXISTENCE_KEPT).build();
        Self { options, tokens, monitoring, subscriptions, existence, requests }
    }

    /// Pub/Sub's URL, and what to present there.
    pub(super) fn pubsub_access(&self) -> (String, Credentials) {
        match (&self.options.pubsub_endpoint, &self.options.emulator_host) {
            (Some(endpoint), _) => (endpoint.clone(), self.tokens.clone().into()),
            (None, Some(host)) => (format!("http://{host}"), anonymous::Builder::new().build()),
            (None, None) => ("https://pubsub.googleapis.com".into(), self.tokens.clone().into()),
        }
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

const TIMEOUT: Duration = Duration::from_secs(10);

/// The facts about a subscription that the wake safety check needs.
#[derive(Clone)]
pub(crate) struct Subscription {
    pub(crate) topic: String,
    pub(crate) filter: String,
    pub(crate) labels: std::collections::HashMap<String, String>,
    /// Not push, not an export, and not detached.
    pub(crate) plain_pull: bool,
}

impl PubSubClient {
    /// Asks at most every 10 minutes; a failure to find out is remembered as long.
    pub(crate) async fn exists(self: &Arc<Self>, resource: &Resource) -> Result<bool> {
        let ask = || {
            let (client, resource) = (self.clone(), resource.clone());
            async move {
                let found = match resource.kind {
                    ResourceKind::Subscription => client.subscription(&resource).await.map(drop),
                    ResourceKind::Topic => client.topic(&resource).await,
                };
                match found {
                    Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
                    found => found.map(|()| true),
                }
            }
        };
        let cached = self.existence.get_with_by_ref(resource, Arc::default);
        cached.get(ttl(EXISTENCE_KEPT, EXISTENCE_KEPT), ask).await
    }

    pub(crate) async fn subscription(&self, resource: &Resource) -> Result<Subscription> {
        let request =
            self.subscriptions().await?.get_subscription().set_subscription(resource.url_path());
        let found = self.record_outcome(&DESCRIBE, request.send().await)?;
        // Every kind of subscription has a `pushConfig`; only a push one has an endpoint in it.
        let push = found.push_config.is_some_and(|config| !config.push_endpoint.is_empty());
        let export = found.bigquery_config.is_some_and(|config| !config.table.is_empty())
            || found.cloud_storage_config.is_some_and(|config| !config.bucket.is_empty())
            || found.bigtable_config.is_some_and(|config| !config.table.is_empty());
        Ok(Subscription {
            topic: found.topic,
            filter: found.filter,
            labels: found.labels,
            plain_pull: !(push || export || found.detached),
        })
    }

    async fn topic(&self, resource: &Resource) -> Result<()> {
        let (endpoint, credentials) = self.pubsub_access();
        let builder = TopicAdmin::builder().with_endpoint(endpoint).with_credentials(credentials);
        let builder = builder.with_retry_policy(NeverRetry).with_attempt_timeout(TIMEOUT);
        let request =
            builder.build().await.map_err(unbuildable)?.get_topic().set_topic(resource.url_path());
        self.record_outcome(&DESCRIBE, request.send().await).map(drop)
    }

    pub(super) async fn subscriptions(&self) -> Result<&SubscriptionAdmin> {
        let build = || {
            let (endpoint, credentials) = self.pubsub_access();
            let builder =
                SubscriptionAdmin::builder().with_endpoint(endpoint).with_credentials(credentials);
            builder.with_retry_policy(NeverRetry).with_attempt_timeout(TIMEOUT).build()
        };
        self.subscriptions.get_or_try_init(build).await.map_err(unbuildable)
    }
}
