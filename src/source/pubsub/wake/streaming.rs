//! Pub/Sub's `StreamingPull` and `Acknowledge`, over gRPC. The SDK's subscriber is not used: it hides
//! every outage, never notices a silent connection, and reopens a refused stream with no pause.
//!
//! <https://cloud.google.com/pubsub/docs/reference/rpc/google.pubsub.v1#subscriber>

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use google_cloud_gax::error::{Error as SdkError, rpc::Status};
use http::{Extensions, HeaderMap, HeaderValue, uri::PathAndQuery};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};
use tonic::{
    client::Grpc,
    metadata::MetadataMap,
    transport::{Channel, ClientTlsConfig, Endpoint},
};
use tonic_prost::ProstCodec;

use crate::{base::Result, source::pubsub::client::unbuildable};

/// How often Google's own clients send one, on the stream and on the connection.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(15);
/// The shortest that Pub/Sub takes. A stream that has just been closed can still be handed a
/// message, which then wakes nobody until its lease ends.
const LEASE_SECONDS: i32 = 10;
/// A message can have 10 MB, and the emulator ignores flow control.
const MAX_BATCH: usize = 32 << 20;

/// Pub/Sub's address and the CA roots, which all pulls share.
pub(crate) struct PullEndpoint(Endpoint);

impl PullEndpoint {
    pub(super) fn new(url: String) -> Result<Self> {
        let is_tls = url.starts_with("https:");
        let endpoint = Endpoint::from_shared(url)
            .map_err(unbuildable)?
            .connect_timeout(TIMEOUT)
            .http2_keep_alive_interval(HEARTBEAT)
            .keep_alive_timeout(TIMEOUT)
            .keep_alive_while_idle(true);
        if !is_tls {
            return Ok(Self(endpoint));
        }
        let tls = ClientTlsConfig::new().with_native_roots().timeout(TIMEOUT);
        endpoint.tls_config(tls).map(Self).map_err(unbuildable)
    }
}

/// A connection for one pull: Google serves 100 streams on one, and a dead one is not inherited.
#[derive(Clone)]
pub(super) struct PullConnection {
    grpc: Grpc<Channel>,
    subscription: String,
    headers: HeaderMap,
}

impl PullConnection {
    pub(super) fn new(
        endpoint: &PullEndpoint,
        subscription: String,
        mut headers: HeaderMap,
    ) -> Result<Self> {
        // Google's front end routes by this header.
        let mut routing = url::form_urlencoded::Serializer::new(String::new());
        let routing =
            HeaderValue::try_from(routing.append_pair("subscription", &subscription).finish());
        headers.insert("x-goog-request-params", routing.map_err(unbuildable)?);
        let grpc = Grpc::new(endpoint.0.connect_lazy()).max_decoding_message_size(MAX_BATCH);
        Ok(Self { grpc, subscription, headers })
    }

    /// Asks for one message at a time. Dropping the replies ends the pull.
    pub(super) fn pull(mut self) -> impl Stream<Item = Result<Vec<ReceivedMessage>, SdkError>> {
        let first = StreamingPullRequest {
            subscription: self.subscription.clone(),
            stream_ack_deadline_seconds: LEASE_SECONDS,
            max_outstanding_messages: 1,
            protocol_version: 1,
        };
        // A task of the connection sends these, and keeps the stream open for as long as they last.
        let (wanted, dropped) = oneshot::channel::<()>();
        let heartbeats = stream::repeat(()).then(|()| sleep(HEARTBEAT)).take_until(dropped);
        let requests =
            stream::iter([first]).chain(heartbeats.map(|()| StreamingPullRequest::default()));
        let open = async move {
            self.grpc.ready().await.map_err(|error| tonic::Status::from_error(error.into()))?;
            let path = PathAndQuery::from_static("/google.pubsub.v1.Subscriber/StreamingPull");
            let request = self.request(requests.boxed());
            let replies = self.grpc.streaming(request, path, ProstCodec::default()).await?;
            Ok(replies.into_inner().map_ok(move |reply: StreamingPullResponse| {
                let _kept = &wanted;
                reply.received_messages
            }))
        };
        open.try_flatten_stream().map_err(sdk_error)
    }

    /// A failure costs nothing: the next seek acknowledges the same messages.
    pub(super) async fn acknowledge(mut self, ack_ids: Vec<String>) -> Option<()> {
        let request =
            self.request(AcknowledgeRequest { subscription: self.subscription.clone(), ack_ids });
        let path = PathAndQuery::from_static("/google.pubsub.v1.Subscriber/Acknowledge");
        let send = async {
            self.grpc.ready().await.ok()?;
            self.grpc.unary(request, path, ProstCodec::default()).await.ok()
        };
        timeout(TIMEOUT, send).await.ok()?.map(tonic::Response::into_inner)
    }

    fn request<T>(&self, message: T) -> tonic::Request<T> {
        let metadata = MetadataMap::from_headers(self.headers.clone());
        tonic::Request::from_parts(metadata, Extensions::new(), message)
    }
}

/// A status with a source was made on this side, for a connection that failed.
fn sdk_error(status: tonic::Status) -> SdkError {
    if std::error::Error::source(&status).is_some() {
        return SdkError::io(status);
    }
    SdkError::service(
        Status::default().set_code(i32::from(status.code())).set_message(status.message()),
    )
}

// Only the fields that are used, so a payload is skipped and never copied.

#[derive(prost::Message)]
struct StreamingPullRequest {
    #[prost(string, tag = "1")]
    subscription: String,
    #[prost(int32, tag = "5")]
    stream_ack_deadline_seconds: i32,
    #[prost(int64, tag = "7")]
    max_outstanding_messages: i64,
    /// From 1, Pub/Sub answers an empty request with an empty reply.
    #[prost(int64, tag = "10")]
    protocol_version: i64,
}

#[derive(prost::Message)]
struct StreamingPullResponse {
    #[prost(message, repeated, tag = "1")]
    received_messages: Vec<ReceivedMessage>,
}

#[derive(prost::Message)]
pub(super) struct ReceivedMessage {
    #[prost(string, tag = "1")]
    pub(super) ack_id: String,
    #[prost(message, optional, tag = "2")]
    message: Option<PubsubMessage>,
}

#[derive(prost::Message)]
struct PubsubMessage {
    #[prost(message, optional, tag = "4")]
    publish_time: Option<PublishTime>,
}

#[derive(prost::Message)]
struct PublishTime {
    #[prost(uint64, tag = "1")]
    seconds: u64,
    #[prost(uint32, tag = "2")]
    nanos: u32,
}

#[derive(prost::Message)]
struct AcknowledgeRequest {
    #[prost(string, tag = "1")]
    subscription: String,
    #[prost(string, repeated, tag = "2")]
    ack_ids: Vec<String>,
}

impl ReceivedMessage {
    pub(super) fn published(&self) -> Option<SystemTime> {
        let time = self.message.as_ref()?.publish_time.as_ref()?;
        let second = UNIX_EPOCH.checked_add(Duration::from_secs(time.seconds))?;
        second.checked_add(Duration::from_nanos(time.nanos.into()))
    }

    #[cfg(test)]
    pub(super) fn of(ack_id: &str, seconds: u64) -> Self {
        let publish_time = Some(PublishTime { seconds, nanos: 0 });
        Self { ack_id: ack_id.into(), message: Some(PubsubMessage { publish_time }) }
    }
}
