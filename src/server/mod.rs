//! `queue-scaler serve`: binds, runs, and stops in order.

mod admin;
mod codec;
mod connection;
mod grpc;
mod handshake;
mod service;
mod tls;
mod warnings;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use clap::builder::BoolishValueParser;
use futures::{Stream, StreamExt, stream};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use tonic::transport::server::TcpIncoming;
use tracing::{info, warn};

use self::{admin::Admin, handshake::Handshakes, service::Service};
use crate::{
    base::{ErrorKind, Metrics, Result, register, root_cause, timeouts},
    cluster::{ApiServer, Cluster, RbacRole, WatchCache},
    engine::{self, Engine, EventWriter, HpaMonitor, TriggerGauges},
};

const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct ServerOptions {
    /// The address for gRPC
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9090")]
    listen: String,

    /// The address for /healthz, /readyz, /metrics and /triggers
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9091")]
    admin_listen: String,

    /// Add series that name each object with a stale or failing trigger
    #[arg(long, value_parser = BoolishValueParser::new())]
    trigger_metrics: bool,

    /// Have KEDA rebuild an HPA that lacks a trigger's metric, by annotating it [default: on with --kubernetes]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    repair_hpa: Option<bool>,

    /// Write triggers' changes as Events on their ScaledObjects and ScaledJobs [default: on with --kubernetes]
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    events: Option<bool>,

    #[command(flatten)]
    tls: tls::TlsOptions,
    #[command(flatten)]
    engine: engine::EngineOptions,
}

pub(crate) async fn run(options: ServerOptions) -> Result<()> {
    for (flag, given) in [("--repair-hpa", options.repair_hpa), ("--events", options.events)] {
        if given == Some(true) && !options.engine.cluster.kubernetes {
            return Err(ErrorKind::Invalid.error(format!("{flag} needs --kubernetes")));
        }
    }
    let signals = stop_signals()
        .map_err(|error| ErrorKind::Unavailable.error(format!("cannot handle signals: {error}")))?;
    warnings::for_policy(&options.engine.policy).for_each(|warning| warn!("{warning}"));
    let mut metrics = Metrics::with_prefix("queue_scaler");
    let tls = tls::Tls::load(options.tls).await?;
    let (grpc_listener, grpc_address) = bind("--listen", &options.listen).await?;
    let is_sidecar = grpc_address.ip().is_loopback();
    let rights = if is_sidecar { RbacRole::Sidecar } else { RbacRole::Chart };
    let api = ApiServer::configure(&options.engine.cluster, rights).await?;
    let watches = WatchCache::start(api.as_deref(), &options.engine.cluster, &mut metrics);
    let synced = watches.synced.clone();
    let allowed = watches.allowed.clone();
    let hpas =
        HpaMonitor::new(api.clone().filter(|_| options.repair_hpa != Some(false)), &mut metrics);
    let events =
        EventWriter::new(api.clone().filter(|_| options.events != Some(false)), &mut metrics);
    let cluster = api.map(|api| Cluster::new(options.engine.cluster.clone(), api, watches));
    let engine = Arc::new(Engine::new(options.engine, cluster, &mut metrics)?);
    let (admin_listener, admin_address) = bind("--admin-listen", &options.admin_listen).await?;
    // A standalone pod is ready only once it has its RBAC rights, so that a rollout does not
    // replace a pod that works. A sidecar does not wait for them, because its probe would keep
    // KEDA's own pod unready.
    let readiness = if is_sidecar { synced } else { synced.and(&allowed) };

    let help = "1 while the TLS files on disk are unusable";
    let tls_failing = register(&mut metrics, "tls_reload_failing", help);
    let handshakes = Handshakes::new(&mut metrics);
    let gauges = TriggerGauges { engine: engine.clone(), by_object: options.trigger_metrics };
    metrics.register_collector(Box::new(gauges));

    let stopping = CancellationToken::new();
    let service = Service::new(engine.clone(), stopping.clone(), &mut metrics);
    let admin =
        Admin::new(engine.clone(), readiness, metrics, stopping.clone()).serve(admin_listener);
    let connections = pause_after_errors(TcpIncoming::from(grpc_listener).with_nodelay(Some(true)));
    let grpc = grpc::serve(handshakes.admit(connections, tls.as_ref()), service);
    let reload = async {
        match &tls {
            Some(tls) => tls.reload(&tls_failing).await,
            None => std::future::pending().await,
        }
    };
    info!(grpc = %grpc_address, admin = %admin_address, tls = tls.is_some(), version = env!("CARGO_PKG_VERSION"), "listening");
    let failed = |server: &str, cause: String| {
        ErrorKind::Unavailable.error(format!("the {server} server failed: {cause}"))
    };
    tokio::select! {
        served = grpc => served.map_err(|error| failed("gRPC", root_cause(&*error))),
        served = admin => served.map_err(|error| failed("admin", error.to_string())),
        () = stop(signals, &stopping) => Ok(()),
        never = reload => never,
        never = engine.run_eviction() => never,
        never = hpas.run(&engine) => never,
        never = events.run(&engine) => never,
    }
}

/// Begins the shutdown at the first signal, and returns when the server may drain no longer.
async fn stop(mut signals: impl Stream<Item = ()> + Unpin, stopping: &CancellationToken) {
    signals.next().await;
    info!("stopping");
    stopping.cancel();
    tokio::select! {
        () = sleep(timeouts::DRAIN) => warn!("connections are still open at the deadline, and are dropped"),
        _ = signals.next() => warn!("stopping at once, on a second signal"),
    }
}

/// Logs a failure to accept a connection, and pauses after it. With no file descriptor left, every
/// accept fails at once, and tonic would retry in a silent busy loop.
fn pause_after_errors<C>(
    connections: impl Stream<Item = io::Result<C>>,
) -> impl Stream<Item = io::Result<C>> {
    let mut failing = false;
    connections.then(move |accepted| {
        let fault = accepted.as_ref().err();
        let fault = fault.filter(|error| error.kind() != io::ErrorKind::ConnectionAborted);
        let was_failing = failing;
        failing = fault.is_some();
        match (fault, was_failing) {
            (Some(error), false) => {
                warn!(%error, "connections cannot be accepted; check the limit on open files");
            }
            (None, true) => info!("connections are accepted again"),
            _ => {}
        }
        async move {
            if failing {
                sleep(ACCEPT_PAUSE).await;
            }
            accepted
        }
    })
}

/// Binds a listener. As in Go programs, an address like `:9090` means every IPv4 address.
async fn bind(flag: &str, address: &str) -> Result<(TcpListener, SocketAddr)> {
    let host = if address.starts_with(':') { "0.0.0.0" } else { "" };
    let bound = async {
        let listener = TcpListener::bind(format!("{host}{}", address.trim())).await?;
        listener.local_addr().map(|address| (listener, address))
    };
    bound.await.map_err(|error| {
        let kind = if error.kind() == io::ErrorKind::InvalidInput {
            ErrorKind::Invalid
        } else {
            ErrorKind::Unavailable
        };
        kind.error(format!("cannot listen on {address} ({error}); give {flag} a free HOST:PORT"))
    })
}

fn stop_signals() -> io::Result<impl Stream<Item = ()> + Unpin> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(stream::select(
        stream::poll_fn(move |task| terminate.poll_recv(task)),
        stream::poll_fn(move |task| interrupt.poll_recv(task)),
    ))
}

#[cfg(test)]
mod tests {
    use tracing::instrument::WithSubscriber;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn after_one_signal_the_drain_ends_at_the_deadline_and_the_log_says_so() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let logger = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
        let (stopping, start) = (CancellationToken::new(), tokio::time::Instant::now());
        stop(stream::iter([()]).chain(stream::pending()), &stopping).with_subscriber(logger).await;
        assert!(stopping.is_cancelled());
        assert_eq!(start.elapsed(), timeouts::DRAIN);
        assert!(std::fs::read_to_string(log).unwrap().contains("at the deadline"));
    }

    #[tokio::test(start_paused = true)]
    async fn accepting_pauses_after_a_failure_that_is_not_the_peers() {
        let aborted = io::ErrorKind::ConnectionAborted.into();
        let outcomes = [Ok(()), Err(aborted), Err(io::Error::other("no files"))];
        let start = tokio::time::Instant::now();
        let times = pause_after_errors(stream::iter(outcomes)).map(|_| start.elapsed());
        assert_eq!(times.collect::<Vec<_>>().await, [Duration::ZERO, Duration::ZERO, ACCEPT_PAUSE]);
    }
}
