//! HTTPS that ends in the enclave, for a `tower` service such as an axum `Router`.
//!
//! A key that only the enclave holds is this system's attestation: a client that trusts the
//! certificate needs nothing of ours. It speaks HTTP/1.1 over TLS 1.3, with P-256 and AES-128-GCM.

mod certificate;
mod sockets;
mod stream;

use std::error::Error;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use tokio_rustls::TlsAcceptor;
use tower_service::Service;

use sockets::{Gateway, Limits, Socket};
use stream::Stream;

/// The most bytes in a request's line and headers.
const MAX_HEAD: usize = 16 << 10;
/// The most that TLS holds back for a client that does not read.
const MAX_UNSENT: usize = 16 << 10;

type Failure = Box<dyn Error + Send + Sync>;

/// A server that has yet to listen.
pub struct Server {
    tls: TlsAcceptor,
    workers: usize,
    limits: Limits,
}

impl Server {
    /// Takes a chain of certificates, its own first, and their P-256 key. Both are PEM.
    pub fn new(certificates: &[u8], key: &[u8]) -> io::Result<Self> {
        let (tls, heap) =
            (Arc::new(certificate::config(certificates, key)?), crate::table::heap_size());
        let (connections, timeout) = ((heap >> 17) as u32, Duration::from_secs(30));
        Ok(Self {
            tls: tls.into(),
            workers: 4,
            limits: Limits { connections, unanswered: heap / 8, timeout },
        })
    }

    /// Sets how many threads run handlers, 4 by default. The server takes two more, its caller's included.
    /// All share the heap's one spin lock, so more than the host has free cores slow it down.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: workers.max(1), ..self }
    }

    /// Sets how many clients may be connected: by default, one for each 128 KiB of the heap.
    /// Further ones wait.
    pub fn connections(self, connections: u32) -> Self {
        Self { limits: Limits { connections, ..self.limits }, ..self }
    }

    /// Sets how many bytes all requests that await an answer may have: by default, an eighth of the
    /// heap. Past that, the client with the most is dropped.
    pub fn request_bytes(self, unanswered: usize) -> Self {
        Self { limits: Limits { unanswered, ..self.limits }, ..self }
    }

    /// Sets when a client is dropped, after 30 s by default. That is the time for each of these: the
    /// handshake, the wait for a request's head, its body and handler, and any progress in sending.
    /// A client may get an eighth more.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { limits: Limits { timeout, ..self.limits }, ..self }
    }

    /// Serves on the host's `address`. On SIGTERM it finishes the open requests, and returns.
    ///
    /// Handlers run on tokio, with its timers and without its `net` or `fs`.
    pub fn serve<S, B>(self, address: &str, service: S) -> io::Result<()>
    where
        S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
        S::Error: Into<Failure>,
        S::Future: Send,
        B: Body<Data: Send, Error: Into<Failure>> + Send + 'static,
    {
        let gateway = Gateway::listen(address, self.limits)?;
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(self.workers).enable_time().build()?;
        runtime.spawn(Arc::clone(&gateway).drop_slow_clients());
        let ended = gateway.run(|socket| {
            // A client's failure is no concern of the others.
            runtime.spawn(converse(self.tls.clone(), socket, service.clone()));
        });
        runtime.shutdown_background();
        ended
    }
}

async fn converse<S, B>(tls: TlsAcceptor, socket: Socket, service: S) -> Result<(), Failure>
where
    S: Service<Request<Incoming>, Response = Response<B>> + Clone + Send + 'static,
    S::Error: Into<Failure>,
    S::Future: Send,
    B: Body<Data: Send, Error: Into<Failure>> + Send + 'static,
{
    let progress = socket.progress();
    let stream = tls.accept_with(socket, |tls| tls.set_buffer_limit(Some(MAX_UNSENT))).await?;
    let reporter = progress.clone();
    let service = service_fn(move |request| {
        let (mut service, progress) = (service.clone(), reporter.clone());
        progress.restart_time();
        async move {
            poll_fn(|context| service.poll_ready(context)).await.map_err(io::Error::other)?;
            service.call(request).await.inspect(|_| progress.answered()).map_err(io::Error::other)
        }
    });
    let mut http = http1::Builder::new();
    // The date would be the host's.
    http.auto_date_header(false).header_read_timeout(None).max_buf_size(MAX_HEAD);
    let (mut connection, mut is_ending) =
        (pin!(http.serve_connection(Stream(stream), service)), false);
    poll_fn(|context| {
        // This leaves a waker, so the look at the flag comes after it.
        progress.check(context)?;
        if progress.is_stopping() && !std::mem::replace(&mut is_ending, true) {
            // A request that has already arrived is an open one.
            if let Poll::Ready(ended) = connection.as_mut().poll(context) {
                return Poll::Ready(Ok(ended?));
            }
            connection.as_mut().graceful_shutdown();
        }
        connection.as_mut().poll(context).map_err(Into::into)
    })
    .await
}
