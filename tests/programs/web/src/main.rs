//! Serves HTTPS at its first argument, with a timeout of its second in seconds.

use std::io;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};
use bellerophon_sdk::https::Server;

fn main() -> io::Result<()> {
    let args = Vec::from_iter(std::env::args());
    let router = Router::new()
        .route("/", get(async || "hello"))
        .route("/echo", post(async |body: Bytes| body))
        .route("/large", get(async || vec![7u8; 24 << 20]))
        .route("/timer", get(async || tokio::time::sleep(Duration::from_millis(5)).await))
        .route("/panic", get(async || -> () { panic!() }))
        .layer(DefaultBodyLimit::disable());
    let secret = |name| bellerophon_sdk::secret(name).unwrap().expose();
    let server = Server::new(secret("certificate"), secret("key"))?.workers(2).connections(100);
    server.timeout(Duration::from_secs(args[2].parse().unwrap())).serve(&args[1], router)
}
