//! Pub/Sub's gRPC endpoint, which pulls from wake subscriptions connect to.

use std::time::Duration;

use tonic::transport::{ClientTlsConfig, Endpoint};

use super::errors::setup_error;
use crate::base::Result;

/// The time between heartbeats, on the stream and on the connection, as in Google's own clients.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(30);
pub(super) const TIMEOUT: Duration = Duration::from_secs(15);

/// Pub/Sub's address and the CA roots, which all pulls share.
pub(super) struct PullEndpoint(pub(super) Endpoint);

impl PullEndpoint {
    pub(super) fn new(url: String) -> Result<Self> {
        let is_tls = url.starts_with("https:");
        let endpoint = Endpoint::from_shared(url)
            .map_err(setup_error)?
            .connect_timeout(TIMEOUT)
            .http2_keep_alive_interval(HEARTBEAT)
            .keep_alive_timeout(TIMEOUT)
            .keep_alive_while_idle(true);
        if !is_tls {
            return Ok(Self(endpoint));
        }
        let tls = ClientTlsConfig::new().with_native_roots().timeout(TIMEOUT);
        endpoint.tls_config(tls).map(Self).map_err(setup_error)
    }
}
