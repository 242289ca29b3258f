//! Pub/Sub's `StreamingPull` and `Acknowledge`, over gRPC. The SDK's subscriber is not used: it hides
//! every outage, never notices a silent connection, and reopens a refused stream with no pause.
//!
//! <https://cloud.google.com/pubsub/docs/reference/rpc/google.pubsub.v1#subscriber>

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::{
    Stream, StreamExt, TryFutureExt,
    stream::{self, BoxStream},
};
use google_cloud_gax::error::{Error as SdkError, rpc::Status};
use http::{
    Extensions, HeaderMap, HeaderValue, Method, StatusCode, Uri, Version, header, uri::PathAndQuery,
};
use prost::bytes::Bytes;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};
use tonic::{
    body::Body,
    client::Grpc,
    codec::{Codec, EncodeBody},
    codegen::Body as _,
    metadata::MetadataMap,
    transport::Channel,
};
use tonic_prost::ProstCodec;
use tower::ServiceExt;

use super::{
    FlowControl,
    replies::{self, ReceivedMessage},
};
use crate::{
    base::Result,
    source::pubsub::{
        endpoint::{HEARTBEAT, PullEndpoint, TIMEOUT},
        errors::setup_error,
    },
};

/// How long Pub/Sub has to end a pull after its last request, before the call is cancelled.
const CLOSING_TIME: Duration = Duration::from_secs(1);
/// The shortest lease that Pub/Sub allows. A stream that has just been closed can still be handed a
/// message, which then wakes nobody until its lease ends.
const LEASE_SECONDS: i32 = 10;
/// HTTP/2's window, which is all that can wait unread in memory while counting.
pub(super) const COUNTING_WINDOW: u32 = 128 << 10;
/// Unacknowledged messages and bytes while counting: few enough to be read well within a lease.
const COUNTING_OUTSTANDING: (i64, i64) = (1000, 4 << 20);

/// A connection for one pull. Pulls do not share one, because Google allows only 100 streams on a
/// connection, and so that a new pull never starts on a dead one.
#[derive(Clone)]
pub(super) struct PullConnection {
    channel: Channel,
    subscription: String,
    /// Google's front end routes by this header.
    routing: HeaderValue,
    flow: FlowControl,
}

impl PullConnection {
    pub(super) fn new(
        endpoint: &PullEndpoint,
        subscription: String,
        flow: FlowControl,
    ) -> Result<Self> {
        let mut routing = url::form_urlencoded::Serializer::new(String::new());
        let routing =
            HeaderValue::try_from(routing.append_pair("subscription", &subscription).finish());
        let routing = routing.map_err(setup_error)?;
        let window = matches!(flow, FlowControl::Counting).then_some(COUNTING_WINDOW);
        let channel = endpoint.0.clone().initial_stream_window_size(window).connect_lazy();
        Ok(Self { channel, subscription, routing, flow })
    }

    fn headers(&self, mut authorization: HeaderMap) -> HeaderMap {
        authorization.insert("x-goog-request-params", self.routing.clone());
        authorization
    }

    /// Opens the pull. An item of `None` is the answer to a heartbeat.
    /// Dropping the stream ends the pull.
    pub(super) fn pull(
        self,
        authorization: HeaderMap,
    ) -> impl Stream<Item = Result<Option<ReceivedMessage>, SdkError>> {
        let (max_outstanding_messages, max_outstanding_bytes) = match self.flow {
            FlowControl::OneMessage => (1, 0),
            FlowControl::Counting => COUNTING_OUTSTANDING,
        };
        let first = StreamingPullRequest {
            subscription: self.subscription.clone(),
            stream_ack_deadline_seconds: LEASE_SECONDS,
            max_outstanding_messages,
            max_outstanding_bytes,
            protocol_version: 1,
        };
        // The connection's own task sends the heartbeats. The stream of requests stays open until
        // `keeps_requests` is dropped.
        let (keeps_requests, dropped) = oneshot::channel::<()>();
        let heartbeats = stream::repeat(()).then(|()| sleep(HEARTBEAT)).take_until(dropped);
        let requests =
            stream::iter([first]).chain(heartbeats.map(|()| StreamingPullRequest::default()));
        let encoder = ProstCodec::<StreamingPullRequest, ()>::default().encoder();
        let body = Body::new(EncodeBody::new_client(encoder, requests.map(Ok).boxed(), None, None));
        let chunks = self.open(authorization, body).map_ok(chunks).try_flatten_stream().boxed();
        replies::messages(OpenPull { chunks, _keeps_requests: keeps_requests })
    }

    /// Sends the request on the bare channel, since tonic's client would buffer each reply whole.
    async fn open(self, authorization: HeaderMap, body: Body) -> Result<Body, SdkError> {
        let mut request = http::Request::new(body);
        *request.method_mut() = Method::POST;
        *request.version_mut() = Version::HTTP_2;
        *request.uri_mut() = Uri::from_static("/google.pubsub.v1.Subscriber/StreamingPull");
        let headers = request.headers_mut();
        headers.extend(self.headers(authorization));
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
        headers.insert(header::CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
        let (head, body) = self.channel.oneshot(request).await.map_err(SdkError::io)?.into_parts();
        check_status(&head.headers)?;
        if head.status != StatusCode::OK {
            return Err(SdkError::http(head.status.as_u16(), head.headers, Bytes::new()));
        }
        Ok(body)
    }

    pub(super) async fn acknowledge(
        &self,
        authorization: HeaderMap,
        ack_ids: Vec<Vec<u8>>,
    ) -> Result<(), SdkError> {
        let request = tonic::Request::from_parts(
            MetadataMap::from_headers(self.headers(authorization)),
            Extensions::new(),
            AcknowledgeRequest { subscription: self.subscription.clone(), ack_ids },
        );
        let mut grpc = Grpc::new(self.channel.clone());
        let path = PathAndQuery::from_static("/google.pubsub.v1.Subscriber/Acknowledge");
        let send = async {
            grpc.ready().await.map_err(SdkError::io)?;
            let reply = grpc.unary(request, path, ProstCodec::default()).await;
            reply.map(tonic::Response::into_inner).map_err(|status| refusal(&status))
        };
        timeout(TIMEOUT, send).await.map_err(SdkError::timeout)?
    }
}

/// A pull's response. Dropping it ends the pull's requests, and cancels the call only a moment later.
/// Google's emulator goes on handing messages to a call that is cancelled with its requests still
/// open. Each such message is then withheld from the next pull for a whole lease.
struct OpenPull {
    chunks: BoxStream<'static, Result<Bytes, SdkError>>,
    _keeps_requests: oneshot::Sender<()>,
}

impl Stream for OpenPull {
    type Item = Result<Bytes, SdkError>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.chunks.poll_next_unpin(context)
    }
}

impl Drop for OpenPull {
    fn drop(&mut self) {
        let call = std::mem::replace(&mut self.chunks, stream::empty().boxed());
        tokio::spawn(async move {
            sleep(CLOSING_TIME).await;
            drop(call);
        });
    }
}

fn chunks(body: Body) -> impl Stream<Item = Result<Bytes, SdkError>> {
    stream::try_unfold(body, |mut body| async move {
        let frame = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await;
        let Some(frame) = frame.transpose().map_err(SdkError::io)? else { return Ok(None) };
        frame.trailers_ref().map_or(Ok(()), check_status)?;
        Ok(frame.into_data().ok().map(|chunk| (chunk, body)))
    })
}

/// A status comes in the trailers, or in the headers if there is no body.
fn check_status(headers: &HeaderMap) -> Result<(), SdkError> {
    match tonic::Status::from_header_map(headers) {
        Some(status) if status.code() != tonic::Code::Ok => Err(refusal(&status)),
        _ => Ok(()),
    }
}

fn refusal(status: &tonic::Status) -> SdkError {
    let code = i32::from(status.code());
    SdkError::service(Status::default().set_code(code).set_message(status.message()))
}

// These messages have only the fields that are used.

#[derive(prost::Message)]
struct StreamingPullRequest {
    #[prost(string, tag = "1")]
    subscription: String,
    #[prost(int32, tag = "5")]
    stream_ack_deadline_seconds: i32,
    #[prost(int64, tag = "7")]
    max_outstanding_messages: i64,
    /// 0 is no limit.
    #[prost(int64, tag = "8")]
    max_outstanding_bytes: i64,
    /// From version 1, Pub/Sub answers an empty request with an empty reply, which serves as a
    /// heartbeat.
    #[prost(int64, tag = "10")]
    protocol_version: i64,
}

#[derive(prost::Message)]
struct AcknowledgeRequest {
    #[prost(string, tag = "1")]
    subscription: String,
    #[prost(bytes = "vec", repeated, tag = "2")]
    ack_ids: Vec<Vec<u8>>,
}
