//! A program's line to its volumes and its state, which the host keeps.
//!
//! Each write on a connection to [`ADDRESS`] is one request, and fails if the request does. Its
//! answer is read to the stream's end. The host may answer anything: all but the paths is
//! authenticated, and a path may hide no other file. It may also lose what it was to store.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use sealed::volume::Source;

/// Where the host listens.
pub const ADDRESS: &str = "storage.bellerophon.invalid:1";
/// Asks for each mount: [`VOLUME`] or [`STATE`], its path and a NUL. Its place there is its number.
pub const LIST: u8 = 1;
/// With a volume's number: asks for its authenticator.
pub const AUTHENTICATOR: u8 = 2;
/// With a volume's number and an offset of eight bytes: asks for its payload from there on.
pub const READ: u8 = 3;
/// Asks for the state's root, which is empty if there is none yet.
pub const ROOT: u8 = 4;
/// With a block's name: asks for it.
pub const GET: u8 = 5;
/// With a block's name and its bytes: stores it, durably.
pub const PUT: u8 = 6;
/// With a count of four bytes, that many blocks' names and a root: replaces the root, durably,
/// and then drops every other block.
pub const COMMIT: u8 = 7;

/// Marks a volume in the answer to [`LIST`].
pub const VOLUME: u8 = b'v';
/// Marks the state there.
pub const STATE: u8 = b's';
/// The most volumes in one run.
pub const MAX_VOLUMES: usize = 64;

/// The host's copy of one volume.
pub struct Payload(TcpStream, u8);

/// Makes a request, and reads an answer of at most `limit` bytes.
pub(crate) fn ask(request: &[&[u8]], limit: usize) -> io::Result<Vec<u8>> {
    let mut answer = Vec::with_capacity(limit.min(128 << 10));
    send(request)?.take(limit as u64 + 1).read_to_end(&mut answer).map_err(io::Error::other)?;
    if answer.len() > limit { Err(ErrorKind::InvalidData.into()) } else { Ok(answer) }
}

/// The host chooses an error's kind, and must not pass one off as a file that is not found.
pub(crate) fn send(request: &[&[u8]]) -> io::Result<TcpStream> {
    let sent = super::connect(ADDRESS)
        .and_then(|mut host| host.write_all(&request.concat()).map(|()| host));
    sent.map_err(io::Error::other)
}

impl Payload {
    pub(crate) fn open(number: u8) -> io::Result<Self> {
        Ok(Self(super::connect(ADDRESS).map_err(io::Error::other)?, number))
    }
}

impl Source for Payload {
    fn fetch(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.0.write_all(&[&[READ, self.1][..], &offset.to_le_bytes()].concat())?;
        self.0.read_exact(into)
    }
}
