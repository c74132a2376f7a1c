//! Health, readiness and metrics, over plain HTTP.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;

use super::Service;

pub fn routes(service: Arc<Service>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(service)
}

async fn ready(State(service): State<Arc<Service>>) -> (StatusCode, &'static str) {
    let present = service.manufacturer.schedule.major_at(service.clock.now());
    let keys = service.keys.read().await;
    let problem = if keys.end().is_some_and(|end| end <= present) {
        "the delegation has run out\n"
    } else if let Err(error) = service.registry.ping(&keys).await {
        tracing::warn!("not ready: {error}");
        "the database does not answer\n"
    } else {
        return (StatusCode::OK, "ready\n");
    };
    (StatusCode::SERVICE_UNAVAILABLE, problem)
}

async fn metrics(State(service): State<Arc<Service>>) -> impl IntoResponse {
    (
        [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        service.metrics.to_text(),
    )
}
