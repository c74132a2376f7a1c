//! TLS 1.3 to a server whose key is in this enclave's measured pages, or has a pass from one there.

use std::io::{self, Cursor, Read, Write};

use format::Unreadable;
use protocol::enclave::{Call, Host};
use protocol::provisioning::{
    CERTIFYING_KEY, Denial, EXPORTER_LABEL, Hello, Offer, Pass, SERVER_KEY, Terms, WIRE,
    WITH_RSA_KEY,
};
use protocol::quoting::{self, Answer, Claim};
use protocol::wire::{self, Codec};
use protocol::{Bytes, Refusal};
use runtime::Outside;
use rustls::{ClientConnection, Error, NamedGroup, StreamOwned};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tpm::RsaKey;

/// A connection whose handshake is complete.
pub struct Server {
    stream: StreamOwned<ClientConnection, HostSocket>,
    /// What its pass allows. The holder of the measured key needs none.
    pub terms: Option<Terms>,
}

impl Server {
    pub fn connect() -> Result<Self, Refusal> {
        let mut connection = pinned_tls::client(key_of).map_err(|_| Refusal::UntrustedServer)?;
        let mut socket = HostSocket::default();
        while connection.is_handshaking() {
            connection.complete_io(&mut socket).map_err(|error| match error.downcast() {
                Ok(Error::InvalidCertificate(_)) => Refusal::UntrustedServer,
                Ok(other) => broken(other),
                Err(other) => broken(other),
            })?;
        }
        let presented = connection.peer_certificates().and_then(<[_]>::first);
        let terms = pass(presented.ok_or(Refusal::UntrustedServer)?).map(|pass| pass.terms);
        Ok(Self { stream: StreamOwned::new(connection, socket), terms })
    }

    /// What ties a SCRAM proof to this connection.
    pub fn binding(&self) -> Result<[u8; 32], Refusal> {
        self.stream.conn.export_keying_material([0; 32], EXPORTER_LABEL, None).map_err(broken)
    }

    /// Whether the handshake used ML-KEM, as every server does that certifies second keys.
    pub fn is_hybrid(&self) -> bool {
        let group = self.stream.conn.negotiated_key_exchange_group();
        group.is_some_and(|it| it.name() == NamedGroup::secp256r1MLKEM768)
    }

    /// Checks that its pass lets it serve `hello`.
    pub fn check_covers(&self, hello: &Hello) -> Result<(), Refusal> {
        let covers = self.terms.as_ref().is_none_or(|it| it.cover(hello.provider, hello.major));
        covers.then_some(()).ok_or(Refusal::Denied(Denial::NotDelegated))
    }

    /// Sends one message, and takes the answer.
    pub fn ask<T: DeserializeOwned>(&mut self, message: &impl Serialize) -> Result<T, Refusal> {
        self.ask_in(WIRE, message)
    }

    /// As [`Self::ask`], in the version of `codec`.
    pub fn ask_in<T: DeserializeOwned>(
        &mut self,
        codec: Codec,
        message: &impl Serialize,
    ) -> Result<T, Refusal> {
        let frame = self.exchange(codec, message)?;
        self.granted(codec.decode(&frame).map_err(broken)?.1)
    }

    /// Sends SCRAM's proof, and takes the offer with any RSA key that must vouch for its TPM.
    pub fn ask_for_offer(&mut self, proof: &str) -> Result<(Offer, Option<RsaKey>), Refusal> {
        let frame = self.exchange(WIRE, &proof)?;
        match WIRE.decode(&frame) {
            Ok((_, answer)) => self.granted(answer).map(|offer| (offer, None)),
            Err(Unreadable::Newer(_)) => {
                let (offer, key) = self.granted(WITH_RSA_KEY.decode(&frame).map_err(broken)?.1)?;
                Ok((offer, Some(key)))
            }
            Err(why) => Err(broken(why)),
        }
    }

    /// Sends a signed claim, and takes the answer.
    pub fn claim(&mut self, claim: &Claim, signature: Bytes<64>) -> Result<Answer, Refusal> {
        self.ask_in(quoting::WIRE, &(claim, signature))
    }

    fn exchange(&mut self, codec: Codec, message: &impl Serialize) -> Result<Vec<u8>, Refusal> {
        codec.send(&mut self.stream, message).map_err(broken)?;
        wire::read_frame(&mut self.stream, wire::MAX_FRAME).map_err(broken)
    }

    fn granted<T>(&self, answer: Result<T, Denial>) -> Result<T, Refusal> {
        answer.map_err(|denial| match (denial, &self.terms) {
            // Hosts check their clocks by this time, so a pass must not vouch for one past its end.
            (Denial::WrongEpoch { now }, Some(terms)) if now >= terms.end() => {
                Refusal::Denied(Denial::NotDelegated)
            }
            _ => Refusal::Denied(denial),
        })
    }
}

/// The key that a server which presents these bytes must hold.
fn key_of(presented: &[u8]) -> Option<Vec<u8>> {
    let Some(Pass { terms, signature }) = pass(presented) else {
        return Some(sdk::secret(SERVER_KEY)?.expose().into());
    };
    pinned_tls::is_signed(sdk::secret(CERTIFYING_KEY)?.expose(), &terms.to_sign(), &signature.0)
        .then(|| terms.key.0.0.into())
}

fn pass(presented: &[u8]) -> Option<Pass> {
    Pass::WIRE.decode(presented).ok().map(|(_, pass)| pass)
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
