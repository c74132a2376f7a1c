//! Health, readiness and metrics, over plain HTTP.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use crate::Machine;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn routes(machine: Arc<Machine>) -> Router {
    let ready = async |State(machine): State<Arc<Machine>>| match machine.metrics.keys_until() {
        Some(_) => (StatusCode::OK, "ready\n"),
        None => (StatusCode::SERVICE_UNAVAILABLE, "this machine has no key for the present\n"),
    };
    let metrics = async |State(machine): State<Arc<Machine>>| {
        ([(CONTENT_TYPE, OPEN_METRICS)], machine.metrics_text())
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(machine)
}
