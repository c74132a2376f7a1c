//! TLS 1.3 to the one server whose key is in this enclave's measured pages.

use std::io::{self, Cursor, Read, Write};

use protocol::enclave::{Call, Host};
use protocol::provisioning::{Denial, EXPORTER_LABEL, WIRE};
use protocol::{Refusal, wire};
use runtime::Outside;
use rustls::{ClientConnection, Error, StreamOwned};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A connection whose handshake is complete.
pub struct Server(StreamOwned<ClientConnection, HostSocket>);

impl Server {
    pub fn connect(key: &[u8]) -> Result<Self, Refusal> {
        let mut connection = pinned_tls::client(key).map_err(|_| Refusal::UntrustedServer)?;
        let mut socket = HostSocket::default();
        while connection.is_handshaking() {
            connection.complete_io(&mut socket).map_err(|error| match error.downcast() {
                Ok(Error::InvalidCertificate(_)) => Refusal::UntrustedServer,
                Ok(other) => broken(other),
                Err(other) => broken(other),
            })?;
        }
        Ok(Self(StreamOwned::new(connection, socket)))
    }

    /// What ties a SCRAM proof to this connection.
    pub fn binding(&self) -> Result<[u8; 32], Refusal> {
        self.0.conn.export_keying_material([0; 32], EXPORTER_LABEL, None).map_err(broken)
    }

    /// Sends one message, and takes the answer.
    pub fn ask<T: DeserializeOwned>(&mut self, message: &impl Serialize) -> Result<T, Refusal> {
        WIRE.send(&mut self.0, message).map_err(broken)?;
        let (_, answer): (_, Result<T, Denial>) =
            WIRE.receive(&mut self.0, wire::MAX_FRAME).map_err(broken)?;
        answer.map_err(Refusal::Denied)
    }
}

fn broken(error: impl ToString) -> Refusal {
    Refusal::Connection(error.to_string())
}

/// The host's socket, with what it has delivered and TLS has not yet read.
#[derive(Default)]
struct HostSocket(Cursor<Vec<u8>>);

impl Read for HostSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.position() == self.0.get_ref().len() as u64 {
            self.0 =
                Cursor::new(Outside.call(Call::Receive).map_err(|_| io::ErrorKind::NotConnected)?);
        }
        self.0.read(buffer)
    }
}

impl Write for HostSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Outside.call(Call::Send(bytes.into())).map_err(|_| io::ErrorKind::NotConnected)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
