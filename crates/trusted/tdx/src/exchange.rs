//! One round trip, in which the decryption enclave gives κ to a guest on the same CPU.
//!
//! The guest does not check who answers. It sends no secret, and its measured plan commits to κ.
//! It has no report key, so its second secret is from ML-KEM.

use lattice::Ciphertext;
use unlock::exchange::{Context, Ephemeral, Rejected};
use unlock::message::Point;
use unlock::{PayloadKey, Purpose, hash};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Report;

/// The agent's two key pairs, for one exchange.
pub struct Asker {
    /// On P-256.
    pub curve: Ephemeral,
    /// For ML-KEM-768.
    pub lattice: lattice::SecretKey,
}

/// From the agent to the decryption enclave.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Hello {
    /// Of `format::GUEST_CALLS`.
    pub version: u8,
    /// The agent's ephemeral key.
    pub public: Point,
    /// What it wants κ for (φ).
    pub purpose: [u8; 32],
    /// Over the other fields, and the authenticator.
    pub report: Report,
    /// Its ephemeral key for ML-KEM.
    pub second_key: lattice::PublicKey,
}

/// The answer, which only the holder of the hello's keys can read. So a replayed hello gains nothing.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Reply {
    version: u8,
    public: Point,
    sealed_key: [u8; 32],
    tag: [u8; 16],
    ciphertext: Ciphertext,
}

impl Asker {
    /// Makes both.
    pub fn new() -> Result<Self, Rejected> {
        let lattice = lattice::SecretKey::generate().ok_or(Rejected)?;
        Ok(Self { curve: Ephemeral::new()?, lattice })
    }
}

impl Hello {
    /// For the authenticator whose digest is `request`. `report` has the TDX module report on its data.
    pub fn new<E>(
        ours: &Asker,
        Purpose(purpose): Purpose,
        request: &[u8; 32],
        report: impl FnOnce([u8; 64]) -> Result<Report, E>,
    ) -> Result<Self, E> {
        let (public, second_key) = (ours.curve.public, ours.lattice.public());
        let report = report(report_data([&public, &second_key, &purpose, request]))?;
        Ok(Self { version: format::GUEST_CALLS.latest.0, public, purpose, report, second_key })
    }

    /// Checks all but its report's MAC.
    pub fn check(&self, request: &[u8; 32]) -> Result<(), Rejected> {
        format::GUEST_CALLS.accept(self.version.into()).map_err(|_| Rejected)?;
        let data = report_data([&self.public, &self.second_key, &self.purpose, request]);
        (self.report.data == data && self.report.is_whole()).then_some(()).ok_or(Rejected)
    }

    /// Gives `key` to its sender.
    pub fn answer(&self, ours: Ephemeral, key: &PayloadKey) -> Result<Reply, Rejected> {
        let (ciphertext, secret) = lattice::encapsulate(&self.second_key).ok_or(Rejected)?;
        let (public, transcript) = (ours.public, &self.transcript(&ours.public, &ciphertext));
        let context = Context { transcript, second_secret: Some(&*secret) };
        let (sealed_key, tag) = ours.seal(&self.public, context, key)?;
        Ok(Reply { version: self.version, public, sealed_key, tag, ciphertext })
    }

    /// Takes the key from the answer to it.
    pub fn finish(&self, ours: &Asker, reply: &Reply) -> Result<PayloadKey, Rejected> {
        let secret = ours.lattice.decapsulate(&reply.ciphertext);
        let transcript = &self.transcript(&reply.public, &reply.ciphertext);
        let context = Context { transcript, second_secret: Some(&*secret) };
        ours.curve.open(&reply.public, context, (reply.sealed_key, reply.tag))
    }

    fn transcript(&self, answering: &Point, ciphertext: &Ciphertext) -> [u8; 32] {
        hash("bellerophon guest reply 1", &[&self.report.data, answering, ciphertext])
    }
}

/// Over both keys, φ and the request. The mark keeps a report that a command makes for another use
/// from passing as a hello's.
fn report_data(fields: [&[u8]; 4]) -> [u8; 64] {
    let transcript = hash("bellerophon guest hello 1", &fields);
    zerocopy::transmute!([transcript, *b"bellerophon guest attestation v1"])
}
