//! The daemon: serves a machine's sockets, and keeps its keys current.

mod connections;
mod http;
mod monitor;
mod socket;

use std::io::{self, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::{fs, thread};

use axum::Router;
use clock::Clock;
use failure::Coded;
use format::Version;
use launch::Host;
use launch::request::{Message, Reply, Serving, Socket, WIRE};
use protocol::function::MAX_MESSAGE;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use zerocopy::IntoBytes;

use crate::answer::reply;
use crate::functions::Pool;
use crate::receipts::Receipts;
use crate::upkeep::schedule::{Job, Worker};
use crate::{Error, Machine, Result};
use socket::{Caller, Places};

/// A daemon that is serving, on threads that last as long as this process.
pub struct Daemon {
    machine: Arc<Machine>,
    functions: Arc<Pool>,
    receipts: Receipts,
    serving: Serving,
}

/// Serves until SIGINT or SIGTERM.
pub fn serve(host: Host, clock: Arc<dyn Clock>) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM]).map_err(Error::System)?;
    let daemon = Daemon::start(host.clone(), clock)?;
    tracing::info!(host = %host.dir.display(), "serving");
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);

    signals.forever().next();
    for socket in [Socket::Launch, Socket::Admin] {
        let _ = fs::remove_file(host.socket_path(socket));
    }
    // A change to the keystore that is cut off here is finished at the next start.
    daemon.machine.unload();
    tracing::info!("stopped");
    Ok(())
}

/// Serves `routes` if the setting `key` names an address, and returns the one that it got.
fn serve_http(key: &'static str, wanted: &str, routes: Router) -> Result<Option<String>> {
    if wanted.is_empty() {
        return Ok(None);
    }
    let cannot = |cause| Error::CannotListen { address: wanted.into(), setting: key, cause };
    let listener = TcpListener::bind(wanted).map_err(cannot)?;
    let address = listener.local_addr().map_err(cannot)?.to_string();
    thread::spawn(move || {
        if let Err(error) = connections::serve(listener, routes) {
            tracing::error!(%error, key, "an HTTP endpoint stopped");
        }
    });
    Ok(Some(address))
}

impl Daemon {
    /// Takes charge of `host`, opens its sockets, and starts to keep its keys current.
    pub fn start(host: Host, clock: Arc<dyn Clock>) -> Result<Arc<Self>> {
        let machine = Arc::new(Machine::open(host.clone(), clock)?);
        for name in ["", Host::KEYSTORE, Host::PACKAGES] {
            disk::sweep(&host.join(name).join("*"));
        }
        let (config, functions) = (&host.config, Arc::new(Pool::new(Arc::clone(&machine))));
        let endpoint = http::routes(Arc::clone(&machine), Arc::clone(&functions));
        let serving = Serving {
            http: serve_http("http", &config.functions.http, endpoint)?,
            metrics: serve_http("metrics", &config.metrics, monitor::routes(Arc::clone(&machine)))?,
            function_enclaves: 0,
        };
        let receipts = Receipts::new(Arc::clone(&machine));
        let daemon = Arc::new(Self { machine, functions, receipts, serving });
        // Each socket has its own places, so a crowd of launches keeps no administrator out.
        daemon.listen(Socket::Admin, config.admin_group.as_deref(), 8)?;
        daemon.listen(Socket::Launch, config.launch_group.as_deref(), 128)?;
        for job in Job::ALL {
            let daemon = Arc::clone(&daemon);
            thread::spawn(move || {
                let worker = Worker::new(&daemon.machine.upkeep, job, fastrand::Rng::new());
                worker.run(|| daemon.receipts.retire())
            });
        }
        Ok(daemon)
    }

    /// Callers beyond `count` wait in the socket's queue.
    fn listen(self: &Arc<Self>, socket: Socket, group: Option<&str>, count: usize) -> Result<()> {
        let listener = socket::listen(&self.machine.enclaves.host.socket_path(socket), group)?;
        let shared = Arc::new((listener, Places::new(count)));
        for _ in 0..count {
            let (daemon, shared) = (Arc::clone(self), Arc::clone(&shared));
            thread::spawn(move || {
                for caller in shared.0.incoming().flatten() {
                    // It ends when the caller hangs up, or sends what is no request.
                    let _ = daemon.attend(caller, socket, &shared.1);
                }
            });
        }
        Ok(())
    }

    fn attend(&self, stream: UnixStream, socket: Socket, places: &Places) -> io::Result<()> {
        let mut caller = Caller::new(stream, places)?;
        loop {
            let (version, message) = WIRE.receive(caller.next_message(), MAX_MESSAGE)?;
            let outcome = self.answer(message, version, socket).map_err(|error| {
                tracing::warn!(code = %error.code(), "a request failed: {error}");
                error.to_problem()
            });
            let body = outcome.encode(version);
            let frame = [&(body.len() as u32).to_be_bytes()[..], &body].concat();
            caller.next_message().write_all(&frame)?;
        }
    }

    fn answer(&self, message: Message, version: Version, socket: Socket) -> Result<Vec<u8>> {
        if (message.socket(), socket) == (Socket::Admin, Socket::Launch) {
            return Err(Error::AdminOnly);
        }
        match message {
            Message::Invoke(it) => {
                reply(it, version, |it| self.functions.invoke(it.package, it.order, it.tenant))
            }
            Message::IntroduceForReceipt(it) => {
                reply(it, version, |_| Ok(self.receipts.introduce()?.as_bytes().into()))
            }
            Message::SignReceipt(it) => reply(it, version, |it| self.receipts.sign(it.hello)),
            Message::GetServing(it) => reply(it, version, |_| {
                Ok(Serving { function_enclaves: self.functions.size(), ..self.serving.clone() })
            }),
            message => self.machine.answer(message, version),
        }
    }
}
