//! The admin port: probes, metrics and the triggers' status.

use std::{io, net::SocketAddr, sync::Arc};

use axum::{
    Router,
    extract::{ConnectInfo, RawQuery, State, connect_info::Connected},
    response::{IntoResponse, Response},
    routing::get,
    serve::IncomingStream,
};
use http::{StatusCode, header::CONTENT_TYPE};
use prometheus_client::encoding::text;
use tokio::{net::TcpListener, sync::Mutex};
use tokio_util::sync::CancellationToken;
use url::form_urlencoded;

use crate::{
    base::{Metrics, Readiness},
    engine::{Engine, StatusFilter},
};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) struct Admin {
    engine: Arc<Engine>,
    readiness: Readiness,
    metrics: Metrics,
    stopping: CancellationToken,
    /// Held while a page is rendered, so that rendering takes one thread however many clients ask.
    rendering: Arc<Mutex<()>>,
}

impl Admin {
    pub(super) fn new(
        engine: Arc<Engine>,
        readiness: Readiness,
        metrics: Metrics,
        stopping: CancellationToken,
    ) -> Self {
        Self { engine, readiness, metrics, stopping, rendering: Arc::default() }
    }

    /// Serves until it is dropped, so that probes are answered while calls drain.
    pub(super) async fn serve(self, listener: TcpListener) -> io::Result<()> {
        axum::serve(listener, self.routes().into_make_service_with_connect_info::<Peer>()).await
    }

    fn routes(self) -> Router {
        Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(async |State(admin): State<Arc<Self>>| admin.ready()))
            .route("/metrics", get(metrics))
            .route("/triggers", get(triggers))
            .with_state(Arc::new(self))
    }

    /// Neither probe depends on a cloud. A cloud's outage must not restart the scaler, or remove it
    /// from the Service that KEDA calls.
    fn ready(&self) -> (StatusCode, String) {
        if self.stopping.is_cancelled() {
            (StatusCode::SERVICE_UNAVAILABLE, "stopping\n".into())
        } else if let Some(what) = self.readiness.waiting_for() {
            (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {what}\n"))
        } else {
            (StatusCode::OK, "ok\n".into())
        }
    }

    /// Renders a page on a blocking thread. Rendering visits every trigger, and must not delay the
    /// threads that answer calls.
    async fn render(
        self: Arc<Self>,
        content_type: &'static str,
        make: impl FnOnce(&Self) -> Option<String> + Send + 'static,
    ) -> Response {
        let turn = self.rendering.clone().lock_owned().await;
        let page = tokio::task::spawn_blocking(move || {
            // The thread holds the lock, since it runs on even if the client leaves.
            let _turn = turn;
            make(&self)
        });
        match page.await {
            Ok(Some(page)) => ([(CONTENT_TYPE, content_type)], page).into_response(),
            _ => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> Response {
    let make = |admin: &Admin| {
        let mut page = String::new();
        text::encode(&mut page, &admin.metrics).ok().map(|()| page)
    };
    admin.render(OPENMETRICS, make).await
}

/// The status names every tenant's objects and errors, so it is served only on loopback, to those
/// who may enter the pod.
async fn triggers(
    State(admin): State<Arc<Admin>>,
    peer: ConnectInfo<Peer>,
    RawQuery(query): RawQuery,
) -> Response {
    if !peer.is_on_loopback {
        let refusal = "/triggers is served on loopback only; run queue-scaler status in the pod, with kubectl exec\n";
        return (StatusCode::FORBIDDEN, refusal).into_response();
    }
    let filter = status_filter(&query.unwrap_or_default());
    let make = move |admin: &Admin| serde_json::to_string(&admin.engine.status(&filter)).ok();
    admin.render("application/json", make).await
}

/// Reads `name=NAME&namespace=NS`.
fn status_filter(query: &str) -> StatusFilter {
    let parameter = |wanted: &str| {
        let (_, value) = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == wanted)?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    };
    StatusFilter { namespace: parameter("namespace"), name: parameter("name") }
}

#[derive(Clone)]
struct Peer {
    is_on_loopback: bool,
}

impl Peer {
    /// Both addresses must be loopback, because Istio's proxy forwards other pods' connections from
    /// 127.0.0.6.
    fn new(from: SocketAddr, to: Option<SocketAddr>) -> Self {
        let is_loopback = |address: SocketAddr| address.ip().to_canonical().is_loopback();
        Self { is_on_loopback: is_loopback(from) && to.is_some_and(is_loopback) }
    }
}

impl Connected<IncomingStream<'_, TcpListener>> for Peer {
    fn connect_info(stream: IncomingStream<'_, TcpListener>) -> Self {
        Self::new(*stream.remote_addr(), stream.io().local_addr().ok())
    }
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn triggers_are_shown_only_on_loopback_and_metrics_to_anyone() {
        let (readiness, metrics, stopping) = Default::default();
        let routes =
            Admin::new(Arc::new(Engine::for_tests()), readiness, metrics, stopping).routes();
        for (from, to, expected) in [
            ("127.0.0.1:5", "127.0.0.1:9091", 200),
            ("[::1]:5", "[::1]:9091", 200),
            ("[::ffff:127.0.0.1]:5", "[::ffff:127.0.0.1]:9091", 200),
            ("192.0.2.7:5", "192.0.2.1:9091", 403),
            ("192.0.2.7:5", "127.0.0.1:9091", 403),
            ("127.0.0.6:5", "192.0.2.1:9091", 403),
        ] {
            let peer = ConnectInfo(Peer::new(from.parse().unwrap(), to.parse().ok()));
            for (path, expected) in [("/triggers", expected), ("/metrics", 200)] {
                let request = http::Request::get(path).extension(peer.clone());
                let response = routes.clone().oneshot(request.body(Body::empty()).unwrap()).await;
                assert_eq!(response.unwrap().status(), expected, "{path} from {from} to {to}");
            }
        }
    }
}
