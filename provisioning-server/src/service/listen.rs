//! Accepting connections, and stopping.

use std::sync::Arc;
use std::time::Duration;

use manufacturer::Settings;
use tokio::net::{TcpListener, TcpSocket, lookup_host};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::channel::Channel;
use super::limits::Unproved;
use super::{Service, admin, exchange, tls};
use crate::Error;

/// Descriptors for the database, the logs and the listeners.
const SPARE_DESCRIPTORS: usize = 64;
const ADMIN_CONNECTIONS: usize = 256;
const BACKLOG: u32 = 4096;

pub async fn run(service: Arc<Service>, settings: &Settings) -> Result<(), Error> {
    let tls = TlsAcceptor::from(tls(&*service.keys.read().await)?);
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::System)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::System)?;
    let (max_connections, admin_connections) = connection_limits(settings.max_connections);
    let (admin, routes) =
        (bind(&settings.admin_listen).await?, admin::routes(Arc::clone(&service)));
    let admin = tokio::spawn(patience::http::serve(admin, routes, admin_connections));
    let listener = bind(&settings.listen).await?;
    tracing::info!(
        listen = settings.listen,
        admin_listen = settings.admin_listen,
        max_connections,
        "serving"
    );

    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);

    let (unproved, mut connections) = (Arc::new(Unproved::default()), JoinSet::new());
    loop {
        service.metrics.connections.set(connections.len() as i64);
        // One past the limit is let in, and the next waits until another has gone.
        let accepted = tokio::select! {
            biased;
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept(), if connections.len() <= max_connections => accepted,
        };
        let Ok((stream, peer)) =
            accepted.inspect_err(|error| tracing::warn!(%error, "cannot accept"))
        else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        if connections.len() == max_connections {
            unproved.evict_oldest();
        }
        let (service, tls, (place, evicted)) =
            (Arc::clone(&service), tls.clone(), unproved.admit());
        connections.spawn(async move {
            let serve = async { exchange::attend(&service, Channel::accept(&tls, stream).await?, peer, place).await };
            tokio::select! {
                Ok(()) = evicted => drop(service.metrics.evictions.inc()),
                served = serve => drop(served.inspect_err(|error| tracing::debug!(%peer, %error, "broken off"))),
            }
        });
    }

    // Every step has a time limit, so this ends.
    drop(listener);
    admin.abort();
    tracing::info!(open = connections.len(), "stopping");
    while connections.join_next().await.is_some() {}
    patience::log::flush();
    Ok(())
}

async fn bind(address: &str) -> Result<TcpListener, Error> {
    let bind = async {
        let address =
            lookup_host(address).await?.next().ok_or(std::io::ErrorKind::AddrNotAvailable)?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind.await.map_err(|cause| Error::CannotListen { address: address.into(), cause })
}

/// How many machines, and how many callers of the admin listener, the descriptors allow at once.
fn connection_limits(wanted: u32) -> (usize, usize) {
    let spare = patience::descriptors().saturating_sub(SPARE_DESCRIPTORS);
    let admin = (spare / 8).clamp(1, ADMIN_CONNECTIONS);
    ((wanted as usize).min(spare.saturating_sub(admin)).max(1), admin)
}
