//! The requests to a wake subscription.

use std::time::{Duration, SystemTime};

use futures::{Stream, StreamExt, stream};
use google_cloud_gax::error::{Error as SdkError, rpc::Code};
use tokio::time::{Instant, timeout};

use super::{
    FlowControl, OnBatch, PullEnd, ReceivedMessage, WakeClient,
    streaming::{HEARTBEAT, PullConnection, PullEndpoint},
};
use crate::{
    base::Result,
    source::pubsub::{
        PubSubClient, Resource,
        errors::{PULL, SEEK},
        monitoring::timestamp,
    },
};

/// A heartbeat's period, and the time to answer it.
const SILENCE: Duration = HEARTBEAT.saturating_add(Duration::from_secs(15));
/// A pull that Pub/Sub ends sooner than this was refused, whatever the status says.
const STOOD_AFTER: Duration = Duration::from_secs(30);
/// The most messages in one acknowledgement, which Pub/Sub limits to 512 kB.
const MAX_BATCH: usize = 500;

#[async_trait::async_trait]
impl WakeClient for PubSubClient {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    /// Acknowledges everything published before `time`. Only for a wake subscription that has just
    /// passed the safety check.
    async fn seek(&self, resource: &Resource, time: SystemTime) -> Result<()> {
        let request = self.transport.subscriptions().await?.seek();
        let request = request.set_subscription(resource.url_path()).set_time(timestamp(time));
        self.send(&SEEK, request.send()).await.map(drop)
    }

    /// Acknowledges each message that it is handed. Only for a wake subscription that has just passed
    /// the safety check. Dropping the future closes the stream.
    async fn pull(
        &self,
        resource: &Resource,
        flow: FlowControl,
        on_batch: &mut OnBatch<'_>,
    ) -> Result<PullEnd> {
        let set_up = async || PullEndpoint::new(self.transport.pubsub_url());
        let endpoint = self.transport.pulls.get_or_try_init(set_up).await?;
        let authorization = self.pubsub_authorization().await?;
        let connection = PullConnection::new(endpoint, resource.path(), authorization, flow)?;
        let acknowledge = |ids| tokio::spawn(connection.clone().acknowledge(ids));
        let end = receive(batches(connection.clone().pull()).boxed(), on_batch, acknowledge).await;
        self.record_outcome(&PULL, end)
    }
}

/// Takes together what has arrived so far. An empty batch is the answer to a heartbeat.
fn batches(
    messages: impl Stream<Item = Result<Option<ReceivedMessage>, SdkError>>,
) -> impl Stream<Item = Result<Vec<ReceivedMessage>, SdkError>> {
    messages.ready_chunks(MAX_BATCH).flat_map(|mut ready| {
        // Nothing follows an error, but the messages before it count.
        let error = ready.pop_if(|last| last.is_err()).and_then(Result::err);
        let batch = (!ready.is_empty()).then(|| ready.into_iter().flatten().flatten().collect());
        stream::iter(batch.map(Ok).into_iter().chain(error.map(Err)))
    })
}

async fn receive<A: Future>(
    mut batches: impl Stream<Item = Result<Vec<ReceivedMessage>, SdkError>> + Unpin,
    on_batch: &mut OnBatch<'_>,
    mut acknowledge: impl FnMut(Vec<Vec<u8>>) -> A,
) -> Result<PullEnd, SdkError> {
    let opened = Instant::now();
    // Google's emulator answers no heartbeat, so silence counts only once one has been answered.
    // Until then the connection's own pings watch it.
    let mut silence_limit = Duration::MAX;
    loop {
        let batch = match timeout(silence_limit, batches.next()).await.map_err(SdkError::timeout)? {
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
                silence_limit = SILENCE;
            }
            continue;
        }
        let next = on_batch(&batch);
        let acknowledged = acknowledge(batch.into_iter().map(|message| message.ack_id).collect());
        if next.is_break() {
            return Ok(PullEnd::Stopped);
        }
        // One at a time, so that ack IDs cannot pile up.
        acknowledged.await;
    }
}

#[cfg(test)]
mod tests {
    use std::ops::ControlFlow;

    use google_cloud_gax::error::rpc::Status;
    use tokio::time::sleep;

    use super::*;

    type PulledBatch = Result<Vec<ReceivedMessage>, SdkError>;

    /// Sends each batch so many seconds after the last, and then nothing. Gives the end, its time in
    /// seconds, and what was acknowledged.
    async fn pull(
        script: Vec<(u64, PulledBatch)>,
    ) -> Option<(Result<PullEnd, ()>, u64, Vec<String>)> {
        let (start, mut acknowledged) = (Instant::now(), Vec::new());
        let batches = stream::iter(script).then(async |(seconds, batch)| {
            sleep(Duration::from_secs(seconds)).await;
            batch
        });
        let mut until_new = |batch: &[ReceivedMessage]| match batch[0].ack_id == b"new" {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        };
        let end = receive(batches.chain(stream::pending()).boxed(), &mut until_new, |ids| {
            acknowledged.extend(ids.into_iter().map(|id| String::from_utf8(id).unwrap()));
            std::future::ready(())
        });
        let end = timeout(Duration::from_hours(1), end).await.ok()?;
        Some((end.map_err(drop), start.elapsed().as_secs(), acknowledged))
    }

    fn message(ack_id: &str) -> ReceivedMessage {
        ReceivedMessage { ack_id: ack_id.into(), ..ReceivedMessage::default() }
    }

    #[tokio::test(start_paused = true)]
    async fn every_batch_is_acknowledged_up_to_the_one_that_stops_the_pull() {
        let end = pull(["old", "new", "next"].map(|id| (1, Ok(vec![message(id)]))).into()).await;
        assert_eq!(end, Some((Ok(PullEnd::Stopped), 2, vec!["old".into(), "new".into()])));
    }

    #[tokio::test]
    async fn a_batch_is_bounded_and_comes_before_the_error_that_follows_it() {
        let messages = stream::repeat_with(|| Ok(Some(message("id")))).take(MAX_BATCH + 1);
        let all = batches(messages.chain(stream::iter([Err(SdkError::io("cut"))])));
        let sizes: Vec<_> = all.map(|batch| batch.ok().map(|batch| batch.len())).collect().await;
        assert_eq!(sizes, [Some(MAX_BATCH), Some(1), None]);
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
