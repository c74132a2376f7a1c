//! HTTP with bounds on its connections, so that callers cannot use up what other work needs.

use std::io::{self, ErrorKind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, Sleep, sleep, timeout};

const HEADER_TIME: Duration = Duration::from_secs(10);
/// A caller has this long to take an answer, and may pause for this long.
const ANSWER_TIME: Duration = Duration::from_secs(30);
const PAUSE_TIME: Duration = Duration::from_secs(10);
/// A connection takes new requests for this long, and has as long again to finish the last.
const LIFETIME: Duration = Duration::from_secs(300);

/// Serves for ever. Callers beyond `places` wait in the socket's queue.
///
/// The handler of a caller who hangs up is dropped.
pub async fn serve(mut listener: TcpListener, routes: Router, places: usize) {
    let places = Arc::new(Semaphore::new(places));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        // axum's `accept` waits out errors.
        let attended = attend(Listener::accept(&mut listener).await.0, routes.clone());
        tokio::spawn(async move { (attended.await, drop(place)) });
    }
}

async fn attend(stream: TcpStream, routes: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME);
    let stream = TokioIo::new(Caller { stream, answer_due: None, pause: None });
    let mut connection = pin!(http.serve_connection(stream, TowerToHyperService::new(routes)));
    if timeout(LIFETIME, &mut connection).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(LIFETIME, connection).await;
    }
}

/// A stream whose writes fail once its peer is too slow to take them.
struct Caller {
    stream: TcpStream,
    /// Set from the first write that waits until the flush that ends an answer.
    answer_due: Option<Instant>,
    /// Set while a write waits.
    pause: Option<Pin<Box<Sleep>>>,
}

impl AsyncWrite for Caller {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Self { stream, answer_due, pause } = self.get_mut();
        if let Poll::Ready(written) = Pin::new(stream).poll_write(cx, bytes) {
            *pause = None;
            return Poll::Ready(written);
        }
        let due = *answer_due.get_or_insert_with(|| Instant::now() + ANSWER_TIME);
        let left = PAUSE_TIME.min(due.saturating_duration_since(Instant::now()));
        ready!(pause.get_or_insert_with(|| Box::pin(sleep(left))).as_mut().poll(cx));
        Poll::Ready(Err(ErrorKind::TimedOut.into()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.answer_due = None;
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

impl AsyncRead for Caller {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}
