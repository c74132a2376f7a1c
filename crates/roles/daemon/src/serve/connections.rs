//! Bounds on HTTP connections, so that callers cannot use up what key rotation needs.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

/// Callers beyond this many wait in the socket's queue.
const MAX_CONNECTIONS: usize = 256;
const HEADER_TIME: Duration = Duration::from_secs(10);
/// A connection takes new requests for this long, and has as long again to finish the last.
const LIFETIME: Duration = Duration::from_secs(300);

pub fn serve(listener: std::net::TcpListener, routes: Router) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut listener = TcpListener::from_std(listener)?;
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = Arc::clone(&places).acquire_owned().await {
            // axum's `accept` waits out errors.
            let attended = attend(Listener::accept(&mut listener).await.0, routes.clone());
            tokio::spawn(async move { (attended.await, drop(place)) });
        }
        Ok(())
    })
}

async fn attend(stream: TcpStream, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME);
    let mut connection =
        pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)));
    if timeout(LIFETIME, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(LIFETIME, connection).await;
    }
}
