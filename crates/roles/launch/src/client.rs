//! A connection to a host's daemon.

use std::io::{self, BufReader, ErrorKind};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use format::{Unreadable, Version};
use protocol::function::MAX_MESSAGE;
use protocol::wire;
use tpm_device::with_short_path;

use crate::request::{Message, Reply, Request, Socket, WIRE};
use crate::{Error, Host, Problem, Result};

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
        WIRE.at(version).send(self.stream.get_mut(), message)?;
        wire::read_frame(&mut self.stream, MAX_MESSAGE)
    }
}

fn connect(path: &Path) -> io::Result<BufReader<UnixStream>> {
    with_short_path(path, |socket| UnixStream::connect(socket)).map(BufReader::new)
}

impl From<Unreadable> for Error {
    fn from(why: Unreadable) -> Self {
        match why {
            Unreadable::Newer(newer) => Self::Newer(newer),
            Unreadable::Damaged => Self::BadAnswer,
        }
    }
}
