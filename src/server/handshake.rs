//! The TLS handshake of each gRPC connection. Failures are logged and counted here, because a
//! client that fails it never makes a call.

use std::{io, time::Duration};

use futures::{Stream, StreamExt, future::ready};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use rustls::{AlertDescription, CertificateError, ContentType};
use tokio::{
    net::TcpStream,
    time::{Instant, timeout},
};
use tracing::{field::display, warn};

use super::{connection::GrpcConnection, tls::Tls};
use crate::{
    base::{Metrics, RateLimiter, register},
    trigger::Transport,
};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_AT_ONCE: usize = 1024;
/// Anyone who reaches the port can fail a handshake, so the log lines are rate-limited.
const LOG_INTERVAL: Duration = Duration::from_secs(30);
const LOG_BURST: u32 = 5;

pub(super) struct Handshakes {
    failures: Counter,
    lines: Mutex<RateLimiter>,
}

impl Handshakes {
    pub(super) fn new(metrics: &mut Metrics) -> Self {
        let help = "Connections that were refused at the TLS handshake";
        Self {
            failures: register(metrics, "tls_handshake_failures", help),
            lines: Mutex::new(RateLimiter::new(LOG_INTERVAL, LOG_BURST)),
        }
    }

    /// Yields the connections whose handshake succeeds. Handshakes run concurrently, so a slow
    /// client delays no other.
    pub(super) fn admit(
        &self,
        connections: impl Stream<Item = io::Result<TcpStream>>,
        tls: Option<&Tls>,
    ) -> impl Stream<Item = io::Result<GrpcConnection>> {
        // Any number of clients may be waiting to send their first byte. Each costs only a socket,
        // so the limit on open files is enough.
        let speaking = connections.map(first_byte).buffer_unordered(usize::MAX).filter_map(ready);
        let attempts = speaking.map(move |(connection, first)| async move {
            let peer = connection.peer_addr().ok().map(display);
            let speaks_tls = ContentType::from(first) == ContentType::Handshake;
            let cause = match timeout(TIMEOUT, handshake(connection, speaks_tls, tls)).await {
                Ok(Ok(connection)) => return Some(Ok(connection)),
                Ok(Err(cause)) => cause,
                Err(_) => "the client did not finish it in time".into(),
            };
            self.failures.inc();
            if self.lines.lock().try_acquire(Instant::now()) {
                warn!(peer, cause, total = self.failures.get(), "a TLS handshake failed");
            }
            None
        });
        attempts.buffer_unordered(MAX_AT_ONCE).filter_map(ready)
    }
}

async fn handshake(
    socket: TcpStream,
    speaks_tls: bool,
    tls: Option<&Tls>,
) -> Result<GrpcConnection, String> {
    match (speaks_tls, tls) {
        (true, Some(tls)) => {
            let socket = tls.acceptor().accept(socket).await.map_err(|error| explain(&error))?;
            Ok(GrpcConnection { socket: Box::pin(socket), transport: Transport::Tls })
        }
        (true, None) => Err(
            "the client speaks TLS; give the scaler --tls-cert, or remove the trigger's TLS settings".into(),
        ),
        (false, Some(tls)) if !tls.allows_plaintext() => Err(
            "the client speaks plain text; give the trigger enableTLS or caCert, and until then the scaler --allow-plaintext".into(),
        ),
        (false, _) => {
            let is_loopback = socket.peer_addr().is_ok_and(|peer| peer.ip().to_canonical().is_loopback());
            let transport = Transport::Plaintext { is_loopback, is_beside_tls: tls.is_some() };
            Ok(GrpcConnection { socket: Box::pin(socket), transport })
        }
    }
}

/// `None` for a client that sends nothing, such as a TCP probe.
async fn first_byte(connection: io::Result<TcpStream>) -> Option<(TcpStream, u8)> {
    let connection = connection.ok()?;
    let mut first = [0];
    let count = timeout(TIMEOUT, connection.peek(&mut first)).await.ok()?.ok()?;
    (count > 0).then_some((connection, first[0]))
}

fn explain(error: &io::Error) -> String {
    let fix = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        // The advice names the CA too, because a Go client sends no certificate if the server does
        // not ask for its CA.
        Some(rustls::Error::NoCertificatesPresented) => {
            "give the trigger's authenticationRef a tlsClientCert and tlsClientKey from a CA in --tls-client-ca"
        }
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "the client's certificate is not from a CA in --tls-client-ca"
        }
        Some(rustls::Error::InvalidCertificate(_)) => "renew or correct the client's certificate",
        Some(rustls::Error::AlertReceived(
            AlertDescription::BadCertificate
            | AlertDescription::CertificateExpired
            | AlertDescription::CertificateUnknown
            | AlertDescription::UnknownCA,
        )) => {
            "the client refuses the scaler's certificate; check its caCert, and that the certificate is valid and names the host in scalerAddress"
        }
        _ => return error.to_string(),
    };
    format!("{error}; {fix}")
}
