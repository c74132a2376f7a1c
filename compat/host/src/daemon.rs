//! The daemon: serves a machine's sockets, and keeps its keys current.

mod connections;
mod http;
mod monitor;
mod schedule;
mod socket;

use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::{fs, io, thread};

use axum::Router;
use files::{Failure, Result};
use protocol::function::MAX_MESSAGE;
use protocol::wire;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use zerocopy::IntoBytes;

use crate::control::{self, Command, Door, Serving};
use crate::functions::Pool;
use crate::receipts::Receipts;
use crate::{Folder, Machine};
use socket::{Caller, Places};

/// What the threads on the sockets share.
struct Daemon {
    machine: Arc<Machine>,
    functions: Arc<Pool>,
    receipts: Receipts,
    serving: Serving,
    /// A report takes a turn with the keystore. Launchers get one at a time, so rotation gets its own.
    reporting: Mutex<()>,
}

/// Serves until SIGINT or SIGTERM.
pub fn serve(folder: Folder) -> Result<()> {
    let machine = Arc::new(Machine::open(folder)?);
    let (folder, config) = (&machine.folder, &machine.folder.config);
    let mut signals = Signals::new([SIGINT, SIGTERM]).map_err(Failure::environment)?;
    for name in ["", Folder::KEYSTORE, Folder::PACKAGES] {
        files::sweep(&folder.join(name).join("*"));
    }
    let functions = Arc::new(Pool::new(Arc::clone(&machine)));
    let endpoint = http::routes(Arc::clone(&functions), folder.join(Folder::PACKAGES));
    let serving = Serving {
        http: serve_http("http", &config.functions.http, endpoint)?,
        metrics: serve_http("metrics", &config.metrics, monitor::routes(Arc::clone(&machine)))?,
        function_enclaves: 0,
    };
    let daemon = Arc::new(Daemon {
        machine: Arc::clone(&machine),
        functions,
        receipts: Receipts::new(Arc::clone(&machine)),
        serving,
        reporting: Mutex::default(),
    });
    // Each door has its own places, so a crowd of launches keeps no administrator out.
    daemon.open(Door::Administration, config.admin_group.as_deref(), 8)?;
    daemon.open(Door::Launch, config.launch_group.as_deref(), 128)?;
    thread::spawn(move || schedule::run(&daemon.machine, || daemon.receipts.retire()));
    tracing::info!(host = %folder.dir.display(), "serving");
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);

    signals.forever().next();
    for door in [Door::Launch, Door::Administration] {
        let _ = fs::remove_file(door.path(folder));
    }
    // A change to the keystore that is cut off here is finished at the next start.
    machine.unload();
    tracing::info!("stopped");
    Ok(())
}

/// Serves `routes` if the setting `key` names an address, and returns the one that it got.
fn serve_http(key: &'static str, wanted: &str, routes: Router) -> Result<Option<String>> {
    if wanted.is_empty() {
        return Ok(None);
    }
    let cannot = |error| {
        Failure::environment(format!(
            "cannot listen on {wanted}: {error}. Change `{key}` in host.toml"
        ))
    };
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
    /// Callers beyond `count` wait in the socket's queue.
    fn open(self: &Arc<Self>, door: Door, group: Option<&str>, count: usize) -> Result<()> {
        let listener = socket::listen(&door.path(&self.machine.folder), group)?;
        let shared = Arc::new((listener, Places::new(count)));
        for _ in 0..count {
            let (daemon, shared) = (Arc::clone(self), Arc::clone(&shared));
            thread::spawn(move || {
                for caller in shared.0.incoming().flatten() {
                    // It ends when the caller hangs up, or sends what is no command.
                    let _ = daemon.attend(caller, door, &shared.1);
                }
            });
        }
        Ok(())
    }

    fn attend(&self, stream: UnixStream, door: Door, places: &Places) -> io::Result<()> {
        let mut caller = Caller::new(stream, places)?;
        loop {
            let outcome = match wire::receive_within::<Command>(caller.next_message(), MAX_MESSAGE)?
            {
                command if command.door() == Door::Administration && door == Door::Launch => {
                    Err(Failure::environment("keys are changed only through admin.sock"))
                }
                Command::Invoke { package, order, tenant } => self
                    .functions
                    .invoke(&package, order, tenant)
                    .map(|answer| wire::encode(&answer)),
                Command::IntroduceForReceipt => {
                    self.receipts.introduce().map(|peer| wire::encode(&peer.as_bytes()))
                }
                Command::Receipt(hello) => {
                    self.receipts.sign(hello).map(|receipt| wire::encode(&receipt))
                }
                Command::Serving => Ok(wire::encode(&Serving {
                    function_enclaves: self.functions.size(),
                    ..self.serving.clone()
                })),
                Command::Report if door == Door::Launch => {
                    let _alone = self.reporting.lock();
                    control::execute(&self.machine, Command::Report)
                }
                command => control::execute(&self.machine, command),
            };
            if let Err(failure) = &outcome {
                tracing::warn!("a request failed: {failure}");
            }
            wire::send(caller.next_message(), &outcome)?;
        }
    }
}
