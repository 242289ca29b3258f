//! The requests to a wake subscription.

use std::time::{Duration, SystemTime};

use google_cloud_pubsub::{client::Subscriber, subscriber::ShutdownBehavior};

use super::WakeClient;
use crate::{
    base::Result,
    source::pubsub::{
        PubSubClient, Resource, Subscription, client::unbuildable, errors::CONSUME,
        monitoring::timestamp,
    },
};

/// The shortest that Pub/Sub takes. A stream that has just been closed can still be handed a
/// message, which then wakes nobody until its lease ends.
const LEASE: Duration = Duration::from_secs(10);

#[async_trait::async_trait]
impl WakeClient for PubSubClient {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    async fn describe(&self, resource: &Resource) -> Result<Subscription> {
        self.subscription(resource).await
    }

    /// Acknowledges everything published before `time`. Only for a wake subscription that has just
    /// passed the safety check.
    async fn seek(&self, resource: &Resource, time: SystemTime) -> Result<()> {
        let request = self.subscriptions().await?.seek().set_subscription(resource.url_path());
        self.record_outcome(&CONSUME, request.set_time(timestamp(time)).send().await).map(drop)
    }

    /// Waits for a message published at or after `since`, acknowledging each that it is handed.
    /// Only for a wake subscription that has just passed the safety check.
    ///
    /// The SDK retries an outage in silence, so the caller must watch for one itself. Dropping the
    /// future closes the stream.
    async fn next_message(&self, resource: &Resource, since: SystemTime) -> Result<()> {
        // A connection of its own: Google serves 100 streams on one, and no back-off is inherited.
        let (endpoint, credentials) = self.pubsub_access();
        let builder = Subscriber::builder().with_endpoint(endpoint).with_credentials(credentials);
        let subscriber = builder.build().await.map_err(unbuildable)?;
        let mut stream = subscriber
            .subscribe(resource.path())
            .set_max_outstanding_messages(1)
            .set_max_lease_extension(LEASE)
            .set_shutdown_behavior(ShutdownBehavior::NackImmediately)
            .build();
        let since = timestamp(since);
        while let Some(delivery) = stream.next().await {
            let (message, handler) = self.record_outcome(&CONSUME, delivery)?;
            handler.ack();
            // A seek takes up to a minute to apply, so older messages still arrive.
            if message.publish_time.is_none_or(|published| published >= since) {
                return Ok(());
            }
        }
        Err(CONSUME.unreachable("the stream ended"))
    }
}
