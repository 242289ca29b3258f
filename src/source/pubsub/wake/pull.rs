//! The requests to a wake subscription.

use std::time::{Duration, SystemTime};

use futures::{Stream, StreamExt};
use google_cloud_gax::error::{Error as SdkError, rpc::Code};
use tokio::time::{Instant, timeout};

use super::{
    PullEnd, WakeClient,
    streaming::{HEARTBEAT, PullConnection, PullEndpoint, ReceivedMessage},
};
use crate::{
    base::Result,
    source::pubsub::{
        PubSubClient, Resource, Subscription,
        errors::{PULL, SEEK},
        monitoring::timestamp,
    },
};

/// A heartbeat's period, and the time to answer it.
const SILENCE: Duration = HEARTBEAT.saturating_add(Duration::from_secs(15));
/// A pull that Pub/Sub ends sooner than this was refused, whatever the status says.
const STOOD_AFTER: Duration = Duration::from_secs(30);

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
        let request = self.transport.subscriptions().await?.seek();
        let request = request.set_subscription(resource.url_path()).set_time(timestamp(time));
        self.send(&SEEK, request.send()).await.map(drop)
    }

    /// Waits for a message published at or after `since`, acknowledging each that it is handed.
    /// Only for a wake subscription that has just passed the safety check. Dropping the future
    /// closes the stream.
    async fn next_message(&self, resource: &Resource, since: SystemTime) -> Result<PullEnd> {
        let set_up = async || PullEndpoint::new(self.transport.pubsub_url());
        let endpoint = self.transport.pulls.get_or_try_init(set_up).await?;
        let authorization = self.pubsub_authorization().await?;
        let connection = PullConnection::new(endpoint, resource.path(), authorization)?;
        let acknowledge = |ids| drop(tokio::spawn(connection.clone().acknowledge(ids)));
        let end = receive(connection.clone().pull().boxed(), since, acknowledge).await;
        self.record_outcome(&PULL, end)
    }
}

/// An empty batch is the answer to a heartbeat.
async fn receive(
    mut batches: impl Stream<Item = Result<Vec<ReceivedMessage>, SdkError>> + Unpin,
    since: SystemTime,
    mut acknowledge: impl FnMut(Vec<String>),
) -> Result<PullEnd, SdkError> {
    let opened = Instant::now();
    // Google's emulator answers no heartbeat, so silence counts only once one has been answered.
    // Until then the connection's own pings watch it.
    let mut patience = Duration::MAX;
    loop {
        let batch = match timeout(patience, batches.next()).await.map_err(SdkError::timeout)? {
            Some(Ok(batch)) => batch,
            end => {
                let error = end.and_then(Result::err);
                let is_routine = error.as_ref().is_none_or(|error| {
                    error.status().is_some_and(|status| status.code == Code::Unavailable)
                });
                return match is_routine && opened.elapsed() >= STOOD_AFTER {
                    true => Ok(PullEnd::Closed),
                    false => {
                        Err(error.unwrap_or_else(|| SdkError::io("it ended the pull at once")))
                    }
                };
            }
        };
        if batch.is_empty() {
            // The first reply may be one that every pull gets, with the subscription's properties.
            if opened.elapsed() >= HEARTBEAT {
                patience = SILENCE;
            }
            continue;
        }
        // A seek takes up to a minute to apply, so older messages still arrive.
        let is_new =
            batch.iter().any(|message| message.published().is_none_or(|time| time >= since));
        acknowledge(batch.into_iter().map(|message| message.ack_id).collect());
        if is_new {
            return Ok(PullEnd::Message);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use futures::stream;
    use google_cloud_gax::error::rpc::Status;
    use tokio::time::sleep;

    use super::*;

    type Delivery = Result<Vec<ReceivedMessage>, SdkError>;

    /// Sends each batch so many seconds after the last, and then nothing. Gives the end, its time in
    /// seconds, and what was acknowledged.
    async fn pull(script: Vec<(u64, Delivery)>) -> Option<(Result<PullEnd, ()>, u64, Vec<String>)> {
        let (start, mut acknowledged) = (Instant::now(), Vec::new());
        let batches = stream::iter(script).then(async |(seconds, batch)| {
            sleep(Duration::from_secs(seconds)).await;
            batch
        });
        let since = UNIX_EPOCH + Duration::from_secs(100);
        let end = receive(batches.chain(stream::pending()).boxed(), since, |ids| {
            acknowledged.extend(ids);
        });
        let end = timeout(Duration::from_hours(1), end).await.ok()?;
        Some((end.map_err(drop), start.elapsed().as_secs(), acknowledged))
    }

    #[tokio::test(start_paused = true)]
    async fn old_messages_are_acknowledged_and_only_a_new_one_ends_the_pull() {
        let batch = |id, seconds| (1, Ok(vec![ReceivedMessage::of(id, seconds)]));
        let end = pull(vec![batch("old", 99), batch("new", 100), batch("next", 101)]).await;
        assert_eq!(end, Some((Ok(PullEnd::Message), 2, vec!["old".into(), "new".into()])));
    }

    #[tokio::test(start_paused = true)]
    async fn a_pull_fails_when_heartbeats_stop_being_answered() {
        let heartbeat = |seconds| (seconds, Ok(Vec::new()));
        assert_eq!(pull(vec![heartbeat(30), heartbeat(30)]).await, Some((Err(()), 105, vec![])));
        assert_eq!(pull(vec![heartbeat(0)]).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_pull_that_has_stood_ends_routinely() {
        for (seconds, code, end) in [
            (90, Code::Unavailable, Ok(PullEnd::Closed)),
            (0, Code::Unavailable, Err(())),
            (90, Code::PermissionDenied, Err(())),
        ] {
            let status = SdkError::service(Status::default().set_code(code));
            assert_eq!(pull(vec![(seconds, Err(status))]).await, Some((end, seconds, vec![])));
        }
    }
}
