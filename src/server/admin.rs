//! The admin port: probes and metrics.

use std::{io, sync::Arc};

use axum::{Router, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use prometheus_client::encoding::text;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::base::{Metrics, Readiness};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Serves until it is dropped, so that probes are answered while calls drain.
pub(super) async fn serve(
    listener: TcpListener,
    readiness: Readiness,
    metrics: Metrics,
    stopping: CancellationToken,
) -> io::Result<()> {
    // Neither probe follows a cloud: its outage must not restart the scaler or take it from KEDA.
    let ready = async move || {
        if stopping.is_cancelled() {
            (StatusCode::SERVICE_UNAVAILABLE, "stopping\n".into())
        } else if let Some(what) = readiness.waiting_for() {
            (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {what}\n"))
        } else {
            (StatusCode::OK, "ok\n".into())
        }
    };
    let metrics = Arc::new(metrics);
    let scrape = async move || {
        let mut page = String::new();
        text::encode(&mut page, &metrics).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, StatusCode>(([(CONTENT_TYPE, OPENMETRICS)], page))
    };
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape));
    axum::serve(listener, routes).await
}
