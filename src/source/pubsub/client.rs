//! The connections to Google that all credentials share, and the requests that describe
//! subscriptions and topics.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use google_cloud_gax::retry_policy::NeverRetry;
use google_cloud_pubsub::client::{SubscriptionAdmin, TopicAdmin};
use http::HeaderMap;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{
    PubSubOptions, Resource, ResourceKind,
    endpoint::PullEndpoint,
    errors::{ApiCall, DESCRIBE, setup_error},
};
use crate::{
    base::{Cached, ErrorKind, Fingerprint, Loaded, Outcomes, Renewed, Result},
    cloud::{
        Http,
        google::{GoogleTokens, ScopedCredentials},
        suggests_failover,
    },
};

const TIMEOUT: Duration = Duration::from_secs(10);
const EXISTS_TTL: Duration = Duration::from_mins(10);
/// A missing resource is remembered only briefly, because the user who sees the error will create
/// it and try again.
const MISSING_TTL: Duration = Duration::from_secs(20);
const OUTAGE_TTL: Duration = Duration::from_mins(1);

/// The connections and SDK clients that all credentials share. Each client loads its own CA roots,
/// so it is made only when first needed.
pub(super) struct GoogleTransport {
    pub(super) options: PubSubOptions,
    pub(super) http: Http,
    admin: Mutex<Renewed<Arc<AdminClients>>>,
    pub(super) pulls: OnceCell<PullEndpoint>,
    existence: Cache<(Fingerprint, Resource), Arc<Cached<bool>>>,
    requests: Outcomes,
}

/// The SDK's clients, which keep connections of their own.
#[derive(Default)]
struct AdminClients {
    subscriptions: OnceCell<SubscriptionAdmin>,
    topics: OnceCell<TopicAdmin>,
}

impl GoogleTransport {
    pub(super) fn new(options: PubSubOptions, http: Http, requests: Outcomes) -> Self {
        let existence = Cache::builder().time_to_idle(EXISTS_TTL).build();
        Self { options, http, admin: Mutex::default(), pulls: OnceCell::new(), existence, requests }
    }

    pub(super) fn emulator(&self) -> Option<&str> {
        self.options.emulator_host.as_deref().filter(|_| self.options.pubsub_endpoint.is_none())
    }

    pub(super) fn pubsub_url(&self) -> String {
        let emulator = self.emulator().map(|host| format!("http://{host}"));
        let given = self.options.pubsub_endpoint.clone().or(emulator);
        given.unwrap_or_else(|| "https://pubsub.googleapis.com".into())
    }

    fn admin(&self) -> Arc<AdminClients> {
        self.admin.lock().slot().get_or_insert_default().clone()
    }

    pub(super) async fn subscriptions(&self) -> Result<SubscriptionAdmin> {
        let build = || {
            let builder = SubscriptionAdmin::builder().with_endpoint(self.pubsub_url());
            let builder = builder.with_credentials(ScopedCredentials);
            builder.with_retry_policy(NeverRetry).with_attempt_timeout(TIMEOUT).build()
        };
        self.admin().subscriptions.get_or_try_init(build).await.cloned().map_err(setup_error)
    }

    async fn topics(&self) -> Result<TopicAdmin> {
        let build = || {
            let builder = TopicAdmin::builder().with_endpoint(self.pubsub_url());
            let builder = builder.with_credentials(ScopedCredentials);
            builder.with_retry_policy(NeverRetry).with_attempt_timeout(TIMEOUT).build()
        };
        self.admin().topics.get_or_try_init(build).await.cloned().map_err(setup_error)
    }
}

/// Monitoring and Pub/Sub under one credential.
#[derive(Clone)]
pub(crate) struct PubSubClient {
    pub(super) credential: Fingerprint,
    /// `None` only with the emulator.
    pub(super) tokens: Option<GoogleTokens>,
    pub(super) transport: Arc<GoogleTransport>,
}

/// The facts about a subscription that the wake safety check and `check` need.
#[derive(Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a setting of its own in Pub/Sub")]
pub(crate) struct Subscription {
    pub(crate) topic: String,
    pub(crate) filter: String,
    pub(crate) labels: std::collections::HashMap<String, String>,
    /// Whether it is an ordinary pull subscription: not push, not an export, and not detached.
    pub(crate) plain_pull: bool,
    /// Whether Pub/Sub deletes it after a time with no subscriber.
    pub(crate) can_expire: bool,
    pub(crate) has_transform: bool,
    pub(crate) has_dead_letter_policy: bool,
    pub(crate) is_ordered: bool,
    pub(crate) is_exactly_once: bool,
    /// Whether a seek back in time delivers acknowledged messages again.
    pub(crate) retains_acked: bool,
}

/// Asks Pub/Sub about its subscriptions and topics. It is a trait so that tests can answer on a
/// paused clock.
#[async_trait::async_trait]
pub(crate) trait PubSubAdmin: Send + Sync {
    async fn exists(self: Arc<Self>, resource: &Resource) -> Result<bool>;
    async fn describe(&self, subscription: &Resource) -> Result<Subscription>;

    /// The clock that Google's times are compared with.
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }
}

impl PubSubClient {
    pub(super) async fn authorization(&self) -> Result<HeaderMap> {
        match &self.tokens {
            Some(tokens) => tokens.authorization().await,
            None => Ok(HeaderMap::new()),
        }
    }

    /// The authorization headers for Pub/Sub. The emulator gets no credential.
    pub(super) async fn pubsub_authorization(&self) -> Result<HeaderMap> {
        match self.transport.emulator() {
            Some(_) => Ok(HeaderMap::new()),
            None => self.authorization().await,
        }
    }

    /// Sends a request of one of the transport's SDK clients with this credential.
    pub(super) async fn send<T>(
        &self,
        call: &ApiCall,
        request: impl Future<Output = google_cloud_gax::Result<T>>,
    ) -> Result<T> {
        let outcome = ScopedCredentials::send(self.pubsub_authorization().await?, request).await;
        if outcome
            .as_ref()
            .is_err_and(|error| error.http_status_code().is_some_and(suggests_failover))
        {
            self.transport.admin.lock().suspect();
        }
        self.record_outcome(call, outcome)
    }

    /// Counts a request in the metrics, and turns its failure into one of the scaler's errors.
    pub(super) fn record_outcome<T>(
        &self,
        call: &ApiCall,
        outcome: google_cloud_gax::Result<T>,
    ) -> Result<T> {
        let outcome = outcome.map_err(|error| call.explain(&error, self.tokens.as_ref()));
        self.transport.requests.count(call.label, &outcome);
        outcome
    }

    async fn topic(&self, resource: &Resource) -> Result<()> {
        let request = self.transport.topics().await?.get_topic().set_topic(resource.url_path());
        self.send(&DESCRIBE, request.send()).await.map(drop)
    }
}

#[async_trait::async_trait]
impl PubSubAdmin for PubSubClient {
    /// The answer is cached, because each request is charged to the quota for administrator
    /// operations.
    async fn exists(self: Arc<Self>, resource: &Resource) -> Result<bool> {
        let ask = || {
            let client = self.clone();
            let resource = resource.clone();
            async move {
                let found = match resource.kind {
                    ResourceKind::Subscription => client.describe(&resource).await.map(drop),
                    ResourceKind::Topic => client.topic(&resource).await,
                };
                match found {
                    Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
                    found => found.map(|()| true),
                }
            }
        };
        let is_expired = |last: &Loaded<bool>| {
            let ttl = match &last.outcome {
                Ok(false) => MISSING_TTL,
                Err(error) if error.is_transient() => OUTAGE_TTL,
                // A refusal is cached as long as a success. The role for this request is optional,
                // so the refusal is likely to stay.
                Ok(true) | Err(_) => EXISTS_TTL,
            };
            last.started.elapsed() >= ttl
        };
        let key = (self.credential, resource.clone());
        self.transport.existence.get_with(key, Arc::default).get(is_expired, ask).await
    }

    async fn describe(&self, resource: &Resource) -> Result<Subscription> {
        let request = self.transport.subscriptions().await?.get_subscription();
        let found =
            self.send(&DESCRIBE, request.set_subscription(resource.url_path()).send()).await?;
        // Every kind of subscription has a `pushConfig`; only a push one has an endpoint in it.
        let push = found.push_config.is_some_and(|config| !config.push_endpoint.is_empty());
        let export = found.bigquery_config.is_some_and(|config| !config.table.is_empty())
            || found.cloud_storage_config.is_some_and(|config| !config.bucket.is_empty())
            || found.bigtable_config.is_some_and(|config| !config.table.is_empty());
        Ok(Subscription {
            // A subscription with no expiration policy has Google's default of 31 days.
            can_expire: found.expiration_policy.is_none_or(|policy| policy.ttl.is_some()),
            has_transform: found.message_transforms.iter().any(|transform| !transform.disabled),
            has_dead_letter_policy: found
                .dead_letter_policy
                .is_some_and(|policy| !policy.dead_letter_topic.is_empty()),
            is_ordered: found.enable_message_ordering,
            is_exactly_once: found.enable_exactly_once_delivery,
            retains_acked: found.retain_acked_messages
                || found.topic_message_retention_duration.is_some(),
            topic: found.topic,
            filter: found.filter,
            labels: found.labels,
            plain_pull: !(push || export || found.detached),
        })
    }
}
