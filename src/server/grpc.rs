//! The gRPC server: KEDA's service, health and reflection, behind the same layers.

use std::time::Duration;

use futures::Stream;
use tokio::io::{AsyncRead, AsyncWrite};

use tonic::transport::{Server, server::Connected};
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::{BoxError, ServiceBuilder};

use self::proto::external_scaler_server::{ExternalScalerServer, SERVICE_NAME};
use super::{middleware, service::Service};

#[allow(clippy::all, clippy::pedantic, unreachable_pub, reason = "generated code")]
pub(super) mod proto {
    tonic::include_proto!("externalscaler");

    pub(super) const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("externalscaler");
}

/// A peer that has vanished is dropped, with its streams, within the sum of these.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(20);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves until the service is stopping and the calls under way have ended.
pub(crate) async fn serve<C>(
    connections: impl Stream<Item = std::io::Result<C>>,
    service: Service,
) -> Result<(), BoxError>
where
    C: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
{
    let (health, health_service) = tonic_health::server::health_reporter();
    report(&health, ServingStatus::Serving).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let stopping = service.stopping.clone();
    let middleware = ServiceBuilder::new()
        .layer(middleware::trace())
        .map_response(middleware::name_size_limit)
        .map_err(middleware::name_deadline)
        .timeout(middleware::DEADLINE);
    Server::builder()
        // KEDA opens a stream for every trigger on one connection, and may drop them all at once.
        .max_concurrent_streams(None)
        .http2_max_pending_accept_reset_streams(Some(crate::engine::MAX_TRIGGERS))
        .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
        .http2_keepalive_timeout(Some(KEEPALIVE_TIMEOUT))
        .layer(middleware)
        .add_service(
            ExternalScalerServer::new(service).max_decoding_message_size(middleware::MAX_REQUEST),
        )
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming_shutdown(connections, async {
            stopping.cancelled().await;
            report(&health, ServingStatus::NotServing).await;
        })
        .await?;
    Ok(())
}

async fn report(health: &HealthReporter, status: ServingStatus) {
    for service in ["", SERVICE_NAME] {
        health.set_service_status(service, status).await;
    }
}
