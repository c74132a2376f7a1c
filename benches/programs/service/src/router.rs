//! What is served, in the enclave and outside.

use axum::Router;
use axum::routing::get;

pub const BODY: &str = "Sing, Muse, of the horse with wings\n";

pub fn router() -> Router {
    Router::new().route("/", get(async || BODY))
}
