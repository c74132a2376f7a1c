//! A connection to a host's daemon.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use format::{Unreadable, Version};
use protocol::function::MAX_MESSAGE;
use protocol::wire;
use tpm_device::with_short_path;

use crate::request::{Message, Reply, Request, STILL_WORKING, Socket, WIRE};
use crate::{Error, Host, Problem, Result};

/// A daemon that is at work says so every few seconds.
const SILENCE: Duration = Duration::from_secs(15);
/// One of version 1 does not.
const SILENCE_IN_VERSION_1: Duration = Duration::from_secs(600);
/// For a whole request, however alive the daemon is.
const ANSWER_TIME: Duration = Duration::from_secs(3600);
const TICK: Duration = Duration::from_secs(1);

/// A connection to a host's daemon. Nothing that it says is trusted: enclaves check each other.
pub struct Client {
    path: PathBuf,
    stream: BufReader<UnixStream>,
    /// Settled by the first answer.
    version: Option<Version>,
}

impl Client {
    /// Connects to one of the sockets, if the daemon is running.
    pub fn at(host: &Host, socket: Socket) -> Result<Option<Self>> {
        let path = host.socket_path(socket);
        match connect(&path) {
            Ok(stream) => Ok(Some(Self { path, stream, version: None })),
            Err(cause) => match cause.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => Ok(None),
                ErrorKind::PermissionDenied => Err(Error::NotPermitted { path, socket }),
                _ => Err(Error::Unreachable { path, cause }),
            },
        }
    }

    /// Has the daemon carry out `request`.
    pub fn ask<R: Request>(&mut self, request: R) -> Result<R::Reply> {
        Ok(R::Reply::decode(&self.exchange(&request.into())?)?)
    }

    /// Sends any request, and gives its reply as it was encoded.
    pub(crate) fn exchange(&mut self, message: &Message) -> Result<Vec<u8>> {
        let latest = WIRE.0.latest;
        let (version, frame) = match self.version {
            Some(version) => (version, self.send(message, version)),
            None => match self.send(message, latest) {
                // The first release's daemon hangs up on any other version than its own.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    self.stream = connect(&self.path).map_err(|_| Error::NoAnswer(error))?;
                    (Version(1), self.send(message, Version(1)))
                }
                frame => (latest, frame),
            },
        };
        let outcome = <Result<Vec<u8>, Problem>>::decode(&frame.map_err(Error::NoAnswer)?)?;
        self.version = Some(version);
        Ok(outcome?)
    }

    /// As [`Self::ask`], for a caller that reads replies as the first release did.
    #[doc(hidden)]
    pub fn ask_in_version_1(&mut self, message: &Message) -> Result<Vec<u8>> {
        self.version = Some(Version(1));
        self.exchange(message)
    }

    fn send(&mut self, message: &Message, version: Version) -> io::Result<Vec<u8>> {
        let silence = if version == Version(1) { SILENCE_IN_VERSION_1 } else { SILENCE };
        let socket = self.stream.get_ref();
        socket.set_read_timeout(Some(silence))?;
        socket.set_write_timeout(Some(TICK))?;
        self.converse(&WIRE.at(version).frame(message), silence).map_err(|error| {
            // Or a late answer would pass for that of the next request.
            let _ = self.stream.get_ref().shutdown(Shutdown::Both);
            patience::explain(error, silence)
        })
    }

    fn converse(&mut self, mut unsent: &[u8], silence: Duration) -> io::Result<Vec<u8>> {
        let (started, mut heard) = (Instant::now(), Instant::now());
        while started.elapsed() < ANSWER_TIME {
            if unsent.is_empty() {
                match wire::read_frame(&mut self.stream, MAX_MESSAGE)? {
                    frame if frame.is_empty() => continue,
                    frame => return Ok(frame),
                }
            }
            match self.stream.get_mut().write(unsent) {
                Ok(count) => (unsent, heard) = (&unsent[count..], Instant::now()),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if self.take_pulse()? => heard = Instant::now(),
                Err(error) if heard.elapsed() >= silence => return Err(error),
                Err(_) => {}
            }
        }
        Err(patience::timed_out(ANSWER_TIME))
    }

    /// Whether a daemon that has no place for our long request yet has said that it is alive.
    fn take_pulse(&mut self) -> io::Result<bool> {
        self.stream.get_ref().set_nonblocking(true)?;
        let pulsed = self.stream.fill_buf().is_ok_and(|heard| heard.starts_with(&STILL_WORKING));
        self.stream.get_ref().set_nonblocking(false)?;
        if pulsed {
            self.stream.consume(STILL_WORKING.len());
        }
        Ok(pulsed)
    }
}

fn connect(path: &Path) -> io::Result<BufReader<UnixStream>> {
    with_short_path(path, |socket| patience::connect(socket, SILENCE)).map(BufReader::new)
}

impl From<Unreadable> for Error {
    fn from(why: Unreadable) -> Self {
        match why {
            Unreadable::Newer(newer) => Self::Newer(newer),
            Unreadable::Damaged => Self::BadAnswer,
        }
    }
}
