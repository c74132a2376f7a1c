//! Many TCP connections on one stream, so that an idle one holds no thread of the enclave.
//!
//! The program writes [`listen`] on a connection to [`ADDRESS`], and then both sides write frames.
//! Neither sends more than [`WINDOW`] bytes of a connection that the other has not credited.
//! The host ends the stream once it has sent [`Frame::Stop`] and the last connection has closed.
//!
//! The host is the network: it may invent, change or drop anything, and TLS stops that.

/// Where the host listens.
pub const ADDRESS: &str = "gateway.bellerophon.invalid:1";
/// The first byte of [`listen`].
pub const VERSION: u8 = 1;
/// The most bytes in flight, for each connection and direction.
pub const WINDOW: usize = 32 << 10;

/// One message, about the connection of that number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// From the host: a client has connected.
    Open(u32),
    /// Bytes from the client, or for it.
    Data(u32, &'a [u8]),
    /// That many more bytes may be sent.
    Credit(u32, usize),
    /// From the host: the client will send no more. From the program: it has done with the client.
    End(u32),
    /// From the host: the connection has broken.
    Reset(u32),
    /// From the host: no more clients will come, so finish with those that there are.
    Stop,
}

/// Bytes that are no frame.
#[derive(Debug)]
pub struct Malformed;

/// Asks the host to listen at `address`, and to keep at most that many `connections` open.
pub fn listen(address: &str, connections: u32) -> Vec<u8> {
    [&[VERSION][..], &connections.to_le_bytes(), address.as_bytes()].concat()
}

impl<'a> Frame<'a> {
    /// Appends it to `out`.
    pub fn put(self, out: &mut Vec<u8>) {
        let (kind, connection, number, data) = match self {
            Self::Open(connection) => (1, connection, 0, &[][..]),
            Self::Data(connection, data) => (2, connection, data.len(), data),
            Self::Credit(connection, bytes) => (3, connection, bytes, &[][..]),
            Self::End(connection) => (4, connection, 0, &[][..]),
            Self::Reset(connection) => (5, connection, 0, &[][..]),
            Self::Stop => (6, 0, 0, &[][..]),
        };
        out.push(kind);
        out.extend([connection, number as u32].map(u32::to_le_bytes).as_flattened());
        out.extend(data);
    }

    /// Takes the first frame off `bytes`, if all of it is there.
    pub fn take(bytes: &mut &'a [u8]) -> Result<Option<Self>, Malformed> {
        let Some((&[kind, a, b, c, d, e, f, g, h], mut rest)) = bytes.split_first_chunk() else {
            return Ok(None);
        };
        let connection = u32::from_le_bytes([a, b, c, d]);
        let frame = match (kind, u32::from_le_bytes([e, f, g, h]) as usize) {
            (1, 0) => Self::Open(connection),
            (2, length @ ..=WINDOW) => match rest.split_off(..length) {
                Some(data) => Self::Data(connection, data),
                None => return Ok(None),
            },
            (3, bytes @ ..=WINDOW) => Self::Credit(connection, bytes),
            (4, 0) => Self::End(connection),
            (5, 0) => Self::Reset(connection),
            (6, 0) => Self::Stop,
            _ => return Err(Malformed),
        };
        *bytes = rest;
        Ok(Some(frame))
    }
}
