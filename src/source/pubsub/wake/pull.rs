//! The requests to a wake subscription.

use std::time::{Duration, SystemTime};

use futures::{FutureExt, Stream, StreamExt, stream};
use google_cloud_gax::error::{Error as SdkError, rpc::Code};
use tokio::time::{Instant, sleep, timeout};

use super::{
    FlowControl, OnBatch, PullEnd, ReceivedMessage, WakeClient, streaming::PullConnection,
};
use crate::{
    base::{Error, Result, root_cause},
    source::pubsub::{
        PubSubClient, Resource,
        endpoint::{HEARTBEAT, PullEndpoint},
        errors::{ACKNOWLEDGE, PULL, SEEK},
        time::timestamp,
    },
};

/// A pull is dead after so long with no reply: a heartbeat's period, and the time to answer it.
const SILENCE: Duration = HEARTBEAT.saturating_add(Duration::from_secs(15));
/// A pull that ends sooner than this counts as refused, whatever its status says.
const MIN_ROUTINE_AGE: Duration = Duration::from_secs(30);
/// A pull is closed at this age, and the next one has a new connection.
const MAX_AGE: Duration = Duration::from_mins(5);
/// The most messages in one acknowledgement, which Pub/Sub limits to 512 kB.
const MAX_BATCH: usize = 500;

#[async_trait::async_trait]
impl WakeClient for PubSubClient {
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
        let connection = PullConnection::new(endpoint, resource.path(), flow)?;
        let replies = batches(connection.clone().pull(authorization)).boxed();
        // An acknowledgement has its own task, so that it is sent even if the pull ends first.
        let acknowledge = |ack_ids| {
            let task = tokio::spawn(acknowledge(self.clone(), connection.clone(), ack_ids));
            task.map(|joined| joined.unwrap_or(Ok(())))
        };
        match receive(replies, on_batch, acknowledge).await {
            Ok(end) => self.record_outcome(&PULL, Ok(end)),
            Err(PullFault::Stream(error)) => self.record_outcome(&PULL, Err(error)),
            Err(PullFault::Acknowledgement(error)) => Err(error.context("acknowledging")),
        }
    }
}

enum PullFault {
    Stream(SdkError),
    /// A failed acknowledgement ends the pull. Otherwise unacknowledged messages would fill its
    /// flow control window, and no more would come.
    Acknowledgement(Error),
}

/// Acknowledges messages, with one retry. Each attempt uses the current token, since a pull can
/// outlast the token that opened it.
async fn acknowledge(
    client: PubSubClient,
    connection: PullConnection,
    ack_ids: Vec<Vec<u8>>,
) -> Result<()> {
    let attempt = || async {
        let authorization = client.pubsub_authorization().await?;
        let outcome = connection.acknowledge(authorization, ack_ids.clone()).await;
        client.record_outcome(&ACKNOWLEDGE, outcome)
    };
    match attempt().await {
        Err(_) => attempt().await,
        done => done,
    }
}

/// Groups the messages that have already arrived into batches. An empty batch is the answer to a
/// heartbeat.
fn batches(
    messages: impl Stream<Item = Result<Option<ReceivedMessage>, SdkError>>,
) -> impl Stream<Item = Result<Vec<ReceivedMessage>, SdkError>> {
    messages.ready_chunks(MAX_BATCH).flat_map(|mut ready| {
        // An error is always the last item. The messages before it are still passed on.
        let error = ready.pop_if(|last| last.is_err()).and_then(Result::err);
        let batch = (!ready.is_empty()).then(|| ready.into_iter().flatten().flatten().collect());
        stream::iter(batch.map(Ok).into_iter().chain(error.map(Err)))
    })
}

async fn receive<A: Future<Output = Result<()>>>(
    batches: impl Stream<Item = Result<Vec<ReceivedMessage>, SdkError>>,
    on_batch: &mut OnBatch<'_>,
    mut acknowledge: impl FnMut(Vec<Vec<u8>>) -> A,
) -> Result<PullEnd, PullFault> {
    let opened = Instant::now();
    let mut batches = Box::pin(batches.take_until(sleep(MAX_AGE)));
    // Google's emulator answers no heartbeat, so silence is a fault only once one has been
    // answered. Until then, HTTP/2's pings detect a dead connection.
    let mut silence_limit = Duration::MAX;
    loop {
        let next = timeout(silence_limit, batches.next()).await;
        let may_end = opened.elapsed() >= MIN_ROUTINE_AGE;
        let batch = match next {
            Ok(Some(Ok(batch))) => batch,
            Ok(Some(Err(error))) if may_end && is_routine(&error) => return Ok(PullEnd::Closed),
            Ok(None) if may_end => return Ok(PullEnd::Closed),
            Ok(Some(Err(error))) => return Err(PullFault::Stream(error)),
            Ok(None) => return Err(PullFault::Stream(SdkError::io("it ended the pull at once"))),
            Err(silence) => return Err(PullFault::Stream(SdkError::timeout(silence))),
        };
        if batch.is_empty() {
            // An early empty reply is not a heartbeat's answer. Every pull may get one at its
            // start, with the subscription's properties.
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
        // Only one acknowledgement is under way at a time, so that ack IDs cannot pile up.
        acknowledged.await.map_err(PullFault::Acknowledgement)?;
    }
}

/// Whether a healthy pull can end with this error. Pub/Sub itself ends pulls with these codes, a
/// token can expire during a pull, and proxies reset long streams. If the cause lasts, the next
/// pull fails at once and reports it.
fn is_routine(error: &SdkError) -> bool {
    use Code::{
        Aborted, Cancelled, DeadlineExceeded, Internal, Unauthenticated, Unavailable, Unknown,
    };
    match error.status() {
        Some(status) => matches!(
            status.code,
            Aborted
                | Cancelled
                | DeadlineExceeded
                | Internal
                | Unauthenticated
                | Unavailable
                | Unknown
        ),
        // A time-out means that pings went unanswered. Messages could not arrive for that long, so
        // it is a fault.
        None => error.is_io() && !root_cause(error).contains("timed out"),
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
            std::future::ready(Ok(()))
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
        assert_eq!(pull(vec![heartbeat(0)]).await, Some((Ok(PullEnd::Closed), 300, vec![])));
    }

    #[tokio::test(start_paused = true)]
    async fn a_healthy_pull_is_closed_after_five_minutes() {
        let heartbeats = (0..20).map(|_| (29, Ok(Vec::new()))).collect();
        assert_eq!(pull(heartbeats).await, Some((Ok(PullEnd::Closed), 300, vec![])));
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_pull_that_has_lasted_ends_routinely() {
        let status = |code| SdkError::service(Status::default().set_code(code));
        for (seconds, error, end) in [
            (90, status(Code::Unavailable), Ok(PullEnd::Closed)),
            (90, status(Code::Unauthenticated), Ok(PullEnd::Closed)),
            (40, SdkError::io("connection reset"), Ok(PullEnd::Closed)),
            (0, status(Code::Unavailable), Err(())),
            (0, SdkError::io("connection reset"), Err(())),
            (45, SdkError::io("operation timed out"), Err(())),
            (90, status(Code::PermissionDenied), Err(())),
        ] {
            assert_eq!(pull(vec![(seconds, Err(error))]).await, Some((end, seconds, vec![])));
        }
    }
}
