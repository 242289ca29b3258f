//! The admin port: probes and metrics.

use std::{io, sync::Arc};

use axum::{Router, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::{engine::Engine, metrics::Metrics};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Serves until it is dropped, so that probes are answered while calls drain.
pub(super) async fn serve(
    listener: TcpListener,
    engine: Arc<Engine>,
    metrics: Arc<Metrics>,
    stopping: CancellationToken,
) -> io::Result<()> {
    // Neither probe follows a cloud: its outage must not restart the scaler or take it from KEDA.
    let ready = async move || {
        if stopping.is_cancelled() {
            (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
        } else if engine.resolver.cluster.as_ref().is_some_and(|cluster| !cluster.is_synced()) {
            (StatusCode::SERVICE_UNAVAILABLE, "waiting for the Kubernetes API server\n")
        } else {
            (StatusCode::OK, "ok\n")
        }
    };
    let scrape = async move || {
        let page = metrics.render().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        page.map(|page| ([(CONTENT_TYPE, OPENMETRICS)], page))
    };
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape));
    axum::serve(listener, routes).await
}
