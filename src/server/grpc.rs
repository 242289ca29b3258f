//! The gRPC server: KEDA's service, health and reflection, behind the same layers.

use std::time::Duration;

use futures::Stream;
use http::Response;
use tonic::{Code, Status, transport::Server};
use tonic_health::ServingStatus;
use tower::{BoxError, ServiceBuilder, timeout::error::Elapsed};

use self::proto::external_scaler_server::{ExternalScalerServer, SERVICE_NAME};
use super::{codec::SmallBuffers, connection::GrpcConnection, service::Service};

#[allow(clippy::all, clippy::pedantic, unreachable_pub, reason = "generated code")]
pub(super) mod proto {
    use super::SmallBuffers as Codec;

    tonic::include_proto!("externalscaler");

    pub(super) const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("externalscaler");
}

/// A client that has vanished is dropped, with its streams, within this interval plus
/// [`KEEPALIVE_TIMEOUT`].
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(20);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(10);

const MAX_REQUEST: usize = 256 << 10;

/// Serves until the service is stopping and the calls under way have ended.
pub(super) async fn serve(
    connections: impl Stream<Item = std::io::Result<GrpcConnection>>,
    service: Service,
) -> Result<(), BoxError> {
    let (health, health_service) = tonic_health::server::health_reporter();
    let report = async |status| {
        health.set_service_status("", status).await;
        health.set_service_status(SERVICE_NAME, status).await;
    };
    report(ServingStatus::Serving).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let stopping = service.stopping.clone();
    let middleware = ServiceBuilder::new()
        .map_response(explain_size_limit)
        .map_err(explain_timeout)
        .timeout(crate::base::timeouts::RPC);
    Server::builder()
        // KEDA opens a stream for every trigger on one connection, and may drop them all at once.
        .max_concurrent_streams(None)
        .http2_max_pending_accept_reset_streams(Some(crate::engine::MAX_TRIGGERS))
        .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
        .http2_keepalive_timeout(Some(KEEPALIVE_TIMEOUT))
        .layer(middleware)
        .add_service(ExternalScalerServer::new(service).max_decoding_message_size(MAX_REQUEST))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming_shutdown(connections, async {
            stopping.cancelled().await;
            report(ServingStatus::NotServing).await;
        })
        .await?;
    Ok(())
}

fn explain_timeout(error: BoxError) -> BoxError {
    if error.is::<Elapsed>() {
        return Status::unavailable(
            "the call did not end within 30 seconds; check the scaler's load and log",
        )
        .into();
    }
    error
}

/// Replaces tonic's error for a request that is too large with one that names the fix. Tonic
/// refuses it unread, with the code `OutOfRange`, which nothing else in this server gives.
fn explain_size_limit<B: Default>(response: Response<B>) -> Response<B> {
    let code =
        response.headers().get(Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes()));
    if code == Some(Code::OutOfRange) {
        return Status::resource_exhausted(
            "the request is over the limit of 256 KiB; shorten the trigger's metadata",
        )
        .into_http();
    }
    response
}
