//! One credential's connection to one namespace. It is opened at first need, and replaced when it ends,
//! when it is five minutes old, or when the host may have failed over.
//!
//! <https://learn.microsoft.com/azure/service-bus-messaging/service-bus-amqp-protocol-guide>

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc, LazyLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use fe2o3_amqp::{
    Connection, Session,
    connection::{ConnectionHandle, OpenError},
    sasl_profile::SaslProfile,
    session::{BeginError, SessionHandle},
};
use prometheus_client::metrics::gauge::Gauge;
use rustls::{ClientConfig, pki_types::ServerName};
use rustls_platform_verifier::ConfigVerifierExt;
use tokio::{
    net::{TcpStream, lookup_host},
    sync::Mutex as AsyncMutex,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;

use super::{
    errors::AmqpFault,
    link::{BUFFER, LinkPair},
    request::AmqpRequest,
};
use crate::{
    base::{
        Cached, ErrorKind, GaugeGuard, Loaded, MAX_CONNECTION_AGE, Metrics, Redial, Result,
        register, root_cause,
    },
    cloud::azure::Endpoint,
    source::servicebus::Credential,
};

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// After a failure to connect, all entities get the same error for this long. It is shorter than
/// the pause before a call's first retry, so the retry connects again.
const FAILURE_TTL: Duration = Duration::from_millis(500);
/// A connection that takes this long to begin a session counts as dead. A slow entity cannot be the
/// cause, since this step involves none.
const BEGIN_TIMEOUT: Duration = Duration::from_secs(3);
/// The idle time-out that Microsoft's SDKs ask for. Without one a dead connection is never noticed.
const HEARTBEAT_TIMEOUT_MS: u32 = 60_000;
/// The time-out for one request, including any connection and links that must be opened for it.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(6);
/// This and [`MAX_FRAME_SIZE`] are Service Bus's own limits. By default `fe2o3-amqp` would stop at
/// 256 sessions.
const CHANNEL_MAX: u16 = 4_999;
const MAX_FRAME_SIZE: u32 = 64 << 10;

/// TLS with the same CA roots as HTTPS. The TLS built into `fe2o3-amqp` would ignore
/// `SSL_CERT_FILE`.
static TLS: LazyLock<Result<TlsConnector, rustls::Error>> =
    LazyLock::new(|| Ok(Arc::new(ClientConfig::with_platform_verifier()?).into()));

type CountedHandle = (ConnectionHandle<()>, GaugeGuard);

pub(super) struct Dialer {
    port: Option<u16>,
    connections: Gauge,
}

impl Dialer {
    pub(super) fn new(port: Option<u16>, metrics: &mut Metrics) -> Self {
        let help = "Open AMQP connections to Service Bus";
        Self { port, connections: register(metrics, "amqp_connections", help) }
    }

    async fn dial(
        self: Arc<Self>,
        endpoint: Endpoint,
        credential: Credential,
    ) -> Result<Arc<AmqpConnection>> {
        let port = self.port.unwrap_or(if endpoint.is_plain() { 5672 } else { 5671 });
        let opened = timeout(DIAL_TIMEOUT, open(&endpoint, port)).await;
        let opened = opened.unwrap_or_else(|_| Err(blocked("it did not answer in time", port)));
        let (handle, tokens) = opened
            .map_err(|fault| fault.explain(endpoint.host(), &credential, None).into_error())?;
        let connection = Arc::new(AmqpConnection {
            handle: Arc::new(Some((handle, GaugeGuard::on(&self.connections))).into()),
            tokens,
            broken: AtomicBool::new(false),
            opened_at: Instant::now(),
        });
        tokio::spawn(close_when_old(Arc::downgrade(&connection)));
        Ok(connection)
    }
}

fn unreachable(cause: &str, fix: &str) -> AmqpFault {
    ErrorKind::Unavailable
        .error(format!("Service Bus cannot be reached over AMQP ({cause}); {fix}"))
        .into()
}

fn blocked(cause: &str, port: u16) -> AmqpFault {
    let fix =
        format!("allow the scaler's egress to port {port}, which does not go through HTTPS_PROXY");
    unreachable(cause, &fix)
}

/// Opens a connection, and attaches its links to `$cbs`, the node that takes tokens. If they were
/// attached later, they would queue behind every entity's session.
async fn open(
    endpoint: &Endpoint,
    port: u16,
) -> Result<(ConnectionHandle<()>, LinkPair), AmqpFault> {
    let host = endpoint.host().trim_matches(['[', ']']);
    let cause = |error: &(dyn std::error::Error + 'static)| root_cause(error).replace(host, "…");
    let unknown =
        |error| unreachable(&cause(&error), "check the namespace's name, and the cluster's DNS");
    let addresses: Vec<_> = lookup_host((host, port)).await.map_err(unknown)?.collect();
    let stream = connect(endpoint, host, &addresses).await.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => unreachable(
            &cause(&error),
            "check --amqp-port, and if a firewall inspects TLS, put its CA in SSL_CERT_FILE",
        ),
        _ => blocked(&cause(&error), port),
    })?;
    let builder = Connection::builder()
        .container_id(format!("queue-scaler-{:016x}", fastrand::u64(..)))
        .hostname(host)
        .sasl_profile(SaslProfile::Anonymous)
        .channel_max(CHANNEL_MAX)
        .max_frame_size(MAX_FRAME_SIZE)
        .idle_time_out(HEARTBEAT_TIMEOUT_MS);
    let mut handle = builder.open_with_stream(stream).await.map_err(|error| match error {
        OpenError::RemoteClosedWithError(refusal) => refusal.into(),
        error => unreachable(&cause(&error), "check the host and --amqp-port"),
    })?;
    let session = Session::builder().buffer_size(BUFFER).begin(&mut handle).await;
    let tokens = LinkPair::attach(session.map_err(|_| AmqpFault::Detached)?, "$cbs").await?;
    Ok((handle, tokens))
}

async fn connect(
    endpoint: &Endpoint,
    host: &str,
    addresses: &[SocketAddr],
) -> io::Result<Either<TcpStream, TlsStream<TcpStream>>> {
    let tcp = TcpStream::connect(addresses).await?;
    tcp.set_nodelay(true)?;
    if endpoint.is_plain() {
        return Ok(Either::Left(tcp));
    }
    let tls = TLS.clone().map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    Ok(Either::Right(tls.connect(name, tcp).await?))
}

/// Closes a connection that has reached its maximum age, once its last request must have ended. The
/// links of idle entities would otherwise keep it open.
async fn close_when_old(connection: Weak<AmqpConnection>) {
    sleep(MAX_CONNECTION_AGE + REQUEST_TIMEOUT).await;
    if let Some(connection) = connection.upgrade() {
        connection.close().await;
    }
}

pub(super) struct AmqpClient {
    dialer: Arc<Dialer>,
    pub(super) endpoint: Endpoint,
    pub(super) credential: Credential,
    /// All credentials on one host share this, so when one of them suspects a failover, they all
    /// get new connections. Links that work stay on the old ones, so one misspelt name disturbs no
    /// other entity.
    pub(super) redial: Arc<Redial>,
    connection: Cached<Arc<AmqpConnection>>,
}

impl AmqpClient {
    pub(super) fn new(
        dialer: Arc<Dialer>,
        endpoint: Endpoint,
        credential: Credential,
        redial: Arc<Redial>,
    ) -> Self {
        Self { dialer, endpoint, credential, redial, connection: Cached::default() }
    }

    /// The connection to attach new links on.
    pub(super) async fn connection(&self) -> Result<Arc<AmqpConnection>> {
        let is_over = |last: &Loaded<Arc<AmqpConnection>>| match &last.outcome {
            Ok(connection) => !connection.is_usable() || self.redial.replaces(connection.opened_at),
            Err(_) => last.ended.elapsed() >= FAILURE_TTL,
        };
        self.connection
            .get(is_over, || {
                self.dialer.clone().dial(self.endpoint.clone(), self.credential.clone())
            })
            .await
    }
}

pub(super) struct AmqpConnection {
    /// The links to `$cbs`. Service Bus allows only one such pair on a connection.
    tokens: LinkPair,
    handle: Arc<AsyncMutex<Option<CountedHandle>>>,
    broken: AtomicBool,
    opened_at: Instant,
}

impl AmqpConnection {
    pub(super) fn is_usable(&self) -> bool {
        let is_open = !self.broken.load(Ordering::Relaxed) && !self.tokens.has_ended();
        is_open && self.opened_at.elapsed() < MAX_CONNECTION_AGE
    }

    pub(super) async fn put_token(&self, request: AmqpRequest) -> Result<(), AmqpFault> {
        match self.tokens.request(request).await {
            Ok(reply) => reply.accepted().map(drop),
            Err(fault) => {
                self.close().await;
                Err(fault)
            }
        }
    }

    /// Begins a session. The exchange runs in its own task, because cancelling it midway would end
    /// the connection. A caller can still be cancelled while it waits for the lock.
    pub(super) async fn begin(self: &Arc<Self>) -> Result<SessionHandle<()>, AmqpFault> {
        let own = self.clone();
        let mut handle = self.handle.clone().lock_owned().await;
        let begun = tokio::spawn(async move {
            let (connection, _) = handle.as_mut().ok_or(AmqpFault::Detached)?;
            match timeout(BEGIN_TIMEOUT, Session::builder().buffer_size(BUFFER).begin(connection))
                .await
            {
                Ok(Ok(session)) => return Ok(session),
                Ok(Err(BeginError::LocalChannelMaxReached)) => {
                    return Err(ErrorKind::Limit.error("one credential can read 4,999 entities of a namespace over AMQP; give this trigger another").into());
                }
                _ => own.broken.store(true, Ordering::Relaxed),
            }
            *handle = None;
            Err(AmqpFault::Detached)
        });
        begun.await.unwrap_or(Err(AmqpFault::Detached))
    }

    async fn close(&self) {
        self.broken.store(true, Ordering::Relaxed);
        *self.handle.lock().await = None;
    }
}
