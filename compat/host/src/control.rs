//! The daemon's sockets, from the caller's side.

use std::io::{self, BufReader, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use files::{Failure, Result};
use protocol::function::{MAX_MESSAGE, Order};
use protocol::{CpuId, Major, wire};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tpm_device::{Limits, with_short_path};
use zerocopy::IntoBytes;

use crate::{Folder, Machine, Trust};

/// The daemon's two sockets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Door {
    Launch,
    /// Takes every command.
    Administration,
}

/// What can be asked of a machine.
#[derive(Clone, Serialize, Deserialize)]
pub enum Command {
    /// [`Machine::introduce`], as bytes.
    Introduce,
    /// [`Machine::unlock`].
    Unlock {
        /// The package's.
        authenticator: Vec<u8>,
        /// The stub's.
        hello: Vec<u8>,
    },
    /// [`Machine::reencrypt`].
    Reencrypt(Vec<u8>, Major),
    /// [`Machine::balance`].
    Balance(Vec<u8>, CpuId),
    /// Calls a function. Only the daemon does this.
    Invoke {
        /// The whole package.
        package: Vec<u8>,
        /// The call.
        order: Order,
        /// Whose it is.
        tenant: Option<String>,
    },
    /// Gives the daemon's [`Serving`].
    Serving,
    /// [`Machine::report`].
    Report,
    /// [`Machine::provision`].
    Provision,
    /// [`Machine::start_over`].
    StartOver,
    /// [`Machine::rotate`].
    Rotate(Trust),
    /// [`Machine::keep_current`], with no delay.
    KeepCurrent,
    /// Gives the TPM's `Limits`.
    TpmLimits,
    /// Gives the receipt enclave's `Peer`, as bytes. Only the daemon does this.
    IntroduceForReceipt,
    /// Gives the receipt for a program's hello. Only the daemon does this.
    Receipt(Vec<u8>),
}

/// What a daemon offers beside launches.
#[derive(Clone, Serialize, Deserialize)]
pub struct Serving {
    /// The address of its HTTP endpoint.
    pub http: Option<String>,
    /// The address of its metrics.
    pub metrics: Option<String>,
    /// How many function enclaves are loaded.
    pub function_enclaves: usize,
}

impl Door {
    pub fn path(self, folder: &Folder) -> PathBuf {
        folder.join(if self == Self::Launch { "daemon.sock" } else { "admin.sock" })
    }
}

impl Command {
    /// Whatever can erase keys or wear the TPM is administration.
    pub(crate) fn door(&self) -> Door {
        match self {
            Self::Provision | Self::StartOver | Self::Rotate(_) | Self::KeepCurrent => {
                Door::Administration
            }
            _ => Door::Launch,
        }
    }
}

/// A connection to a machine's daemon.
pub struct Daemon(BufReader<UnixStream>);

impl Daemon {
    /// Connects, if the daemon is running.
    pub fn find(folder: &Folder) -> Result<Option<Self>> {
        // An administrator need not be in the launch group.
        Self::at(folder, Door::Launch)
            .or_else(|failure| Self::at(folder, Door::Administration).map_err(|_| failure))
    }

    fn at(folder: &Folder, door: Door) -> Result<Option<Self>> {
        let (path, key) =
            (door.path(folder), if door == Door::Launch { "launch" } else { "admin" });
        let why = match with_short_path(&path, |socket| UnixStream::connect(socket)) {
            Ok(stream) => return Ok(Some(Self(BufReader::new(stream)))),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => return Ok(None),
                ErrorKind::PermissionDenied => {
                    format!("this user is not in host.toml's `{key}_group`")
                }
                _ => error.to_string(),
            },
        };
        Err(Failure::environment(format!("cannot connect to {}: {why}", path.display())))
    }

    /// Connects.
    pub fn connect(folder: &Folder) -> Result<Self> {
        Self::find(folder)?.ok_or_else(|| {
            let dir = folder.dir.display();
            Failure::environment(format!(
                "the daemon of {dir} is not running. Start it with `bellerophon host serve --host {dir}`, \
                 or `bellerophon sandbox start`"
            ))
        })
    }

    /// Has the daemon carry out `command`.
    pub fn ask<T: DeserializeOwned>(&mut self, command: &Command) -> Result<T> {
        let answer: io::Result<Result<Vec<u8>>> = wire::send(self.0.get_mut(), command)
            .and_then(|()| wire::receive_within(&mut self.0, MAX_MESSAGE));
        let stopped = |error| {
            Failure::environment(format!("the daemon did not answer ({error}); see its log"))
        };
        decode(&answer.map_err(stopped)??)
    }
}

/// Carries out `command` through the daemon, or in this process if none is running.
pub fn ask<T: DeserializeOwned>(folder: &Folder, command: Command) -> Result<T> {
    let daemon = match command.door() {
        Door::Launch => Daemon::find(folder)?,
        door => Daemon::at(folder, door)?,
    };
    match daemon {
        Some(mut daemon) => daemon.ask(&command),
        None => decode(&execute(&Machine::open(folder.clone())?, command)?),
    }
}

pub(crate) fn execute(machine: &Machine, command: Command) -> Result<Vec<u8>> {
    Ok(match command {
        Command::Introduce => wire::encode(&machine.introduce()?.as_bytes()),
        Command::Unlock { authenticator, hello } => {
            wire::encode(&machine.unlock(authenticator, hello)?)
        }
        Command::Reencrypt(authenticator, to) => {
            wire::encode(&machine.reencrypt(authenticator, to)?)
        }
        Command::Balance(authenticator, to) => wire::encode(&machine.balance(authenticator, to)?),
        Command::Invoke { .. }
        | Command::Serving
        | Command::IntroduceForReceipt
        | Command::Receipt(_) => {
            return Err(Failure::environment("that needs the daemon"));
        }
        Command::TpmLimits => {
            wire::encode(&machine.carrier.with_tpm(Limits::read).map_err(Failure::environment)?)
        }
        Command::Report => wire::encode(&machine.report()?),
        Command::Provision => wire::encode(&machine.provision()?),
        Command::StartOver => wire::encode(&machine.start_over()?),
        Command::Rotate(trust) => wire::encode(&machine.rotate(trust)?),
        Command::KeepCurrent => wire::encode(&machine.keep_current(0)?),
    })
}

fn decode<T: DeserializeOwned>(answer: &[u8]) -> Result<T> {
    wire::decode(answer)
        .ok_or_else(|| Failure::environment("the daemon is of another version; restart it"))
}
