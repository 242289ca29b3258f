//! What Pub/Sub says about its own subscriptions and topics.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use google_cloud_gax::retry_policy::NeverRetry;
use google_cloud_pubsub::client::{SubscriptionAdmin, TopicAdmin};

use super::{
    PubSubClient, Resource, ResourceKind,
    client::{EXISTENCE_KEPT, unbuildable},
    errors::{CONSUME, DESCRIBE},
    monitoring::timestamp,
};
use crate::base::{
    cached::ttl,
    error::{ErrorKind, Result},
};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Existence {
    Exists,
    Missing,
}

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
    pub(crate) async fn existence(self: &Arc<Self>, resource: &Resource) -> Result<Existence> {
        let ask = || {
            let (client, resource) = (self.clone(), resource.clone());
            async move {
                let found = match resource.kind {
                    ResourceKind::Subscription => client.subscription(&resource).await.map(drop),
                    ResourceKind::Topic => client.topic(&resource).await,
                };
                match found {
                    Err(error) if error.kind() == ErrorKind::NotFound => Ok(Existence::Missing),
                    found => found.map(|()| Existence::Exists),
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

    /// Acknowledges everything published before `time`. Only for a wake subscription that has just
    /// passed the safety check.
    pub(crate) async fn seek(&self, resource: &Resource, time: SystemTime) -> Result<()> {
        let request = self.subscriptions().await?.seek().set_subscription(resource.url_path());
        self.record_outcome(&CONSUME, request.set_time(timestamp(time)).send().await).map(drop)
    }

    async fn topic(&self, resource: &Resource) -> Result<()> {
        let (endpoint, credentials) = self.pubsub_access();
        let builder = TopicAdmin::builder().with_endpoint(endpoint).with_credentials(credentials);
        let builder = builder.with_retry_policy(NeverRetry).with_attempt_timeout(TIMEOUT);
        let request =
            builder.build().await.map_err(unbuildable)?.get_topic().set_topic(resource.url_path());
        self.record_outcome(&DESCRIBE, request.send().await).map(drop)
    }

    async fn subscriptions(&self) -> Result<&SubscriptionAdmin> {
        let build = || {
            let (endpoint, credentials) = self.pubsub_access();
            let builder =
                SubscriptionAdmin::builder().with_endpoint(endpoint).with_credentials(credentials);
            builder.with_retry_policy(NeverRetry).with_attempt_timeout(TIMEOUT).build()
        };
        self.subscriptions.get_or_try_init(build).await.map_err(unbuildable)
    }
}
