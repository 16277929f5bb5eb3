//! `/metrics`, `/healthz` and `/readyz`, over plain HTTP.

use std::sync::atomic::{AtomicBool, Ordering};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpListener;

use super::metrics::scrape;
use crate::ServeError;

static READY: AtomicBool = AtomicBool::new(false);

pub(crate) fn set_ready(ready: bool) {
    READY.store(ready, Ordering::Relaxed);
}

/// Serves for the rest of the process's life, so that probes are answered while it starts and drains.
pub async fn serve_metrics(address: &str) -> Result<(), ServeError> {
    let listener = TcpListener::bind(address).await.map_err(|error| {
        ServeError::Setup(format!("--metrics-listen expects a free HOST:PORT, found {address:?}: {error}"))
    })?;
    tracing::info!("metrics are at http://{}/metrics", listener.local_addr()?);
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "alive\n"))
        .route("/readyz", get(readiness));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

async fn metrics() -> Result<impl IntoResponse, StatusCode> {
    let text = scrape().await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}

async fn readiness() -> impl IntoResponse {
    if READY.load(Ordering::Relaxed) {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}
