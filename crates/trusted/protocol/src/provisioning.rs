//! What passes inside TLS between the provisioning enclave and the server.
//!
//! ```text
//! enclave                          server
//!   Hello (SCRAM client-first)  ->
//!                               <- SCRAM server-first
//!   SCRAM client-final          ->
//!                               <- Offer (SCRAM server-final)
//!   the provider's signature    ->
//!                               <- hibe::Tree, and a receipt key
//! ```
//!
//! Each of the server's messages is a `Result` whose error is a [`Denial`].
//!
//! A server that agrees on TLS's hybrid group also certifies second keys. The enclave then sends
//! its own with the signature, and the last answer has the certificate too.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use sgx_isa::{Keyname, Keyrequest};
use tpm::EndorsementKey;
use zeroize::Zeroizing;

use crate::scram::Verifier;
use crate::{
    Bytes, CpuId, Firmware, Identity, Major, Manufacturer, ManufacturerId, PoolName, Provider,
    PublicKey, Svn, Target, Timestamp, wire,
};

/// How every message of the exchange is written, but those below.
pub const WIRE: wire::Codec = WITH_RSA_KEY.at(format::Version(1));
/// How an [`Offer`] is written when a [`tpm::RsaKey`] follows it, which must vouch for its
/// endorsement key. An enclave that would not check that cannot read it.
pub const WITH_RSA_KEY: wire::Codec = wire::Codec(format::PROVISIONING);
/// How an approval is written when a second key follows it, and so the answer to that.
pub const WITH_SECOND_KEY: wire::Codec = wire::Codec(format::PROVISIONING);
/// An epoch that no server issues. Asking for it changes nothing, and its denial has the server's clock.
pub const NEVER_ISSUED: Major = Major(u32::MAX);
/// The exporter label of the `tls-exporter` channel binding (RFC 9266).
pub const EXPORTER_LABEL: &[u8] = b"EXPORTER-Channel-Binding";
/// The name of the server's key in the provisioning enclave's measured configuration.
pub const SERVER_KEY: &str = "server-key";
/// The name there of the key that signs each [`Pass`].
pub const CERTIFYING_KEY: &str = "certifying-key";
/// Stretching slows down guesses at a password. This one is 128 random bits.
pub const SCRAM_ITERATIONS: u32 = 1;

/// The manufacturer's word that a TLS key is a server's, for some providers and major epochs.
///
/// The server presents it in the handshake, in place of the bare key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pass {
    /// What is signed.
    pub terms: Terms,
    /// By the manufacturer's certifying key, over [`Terms::to_sign`].
    pub signature: Bytes<64>,
}

/// What a [`Pass`] allows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    /// The only manufacturer that the server may offer.
    pub manufacturer: ManufacturerId,
    /// The server's TLS key.
    pub key: PublicKey,
    /// The providers whose machines it may serve.
    pub providers: Vec<Provider>,
    /// The major epochs that it may be asked for. They never hold [`NEVER_ISSUED`].
    pub epochs: Range<u32>,
}

impl Pass {
    /// How it is presented.
    pub const WIRE: wire::Codec = wire::Codec(format::SERVER_PASS);
}

impl Terms {
    /// The message for ECDSA with SHA-256.
    pub fn to_sign(&self) -> Vec<u8> {
        wire::encode(&("bellerophon server pass", self))
    }

    /// Whether the server may serve a machine of `provider` in `major`.
    pub fn cover(&self, provider: Provider, major: Major) -> bool {
        self.providers.contains(&provider) && self.epochs.contains(&major.0)
    }

    /// The first second after the last epoch.
    pub fn end(&self) -> Timestamp {
        self.manufacturer.schedule.start(Major(self.epochs.end))
    }
}

/// The enclave's request.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hello {
    /// The CPU, which is also SCRAM's user.
    pub cpu: CpuId,
    /// The versions whose provisioning key it will prove.
    pub svn: Svn,
    /// The owner that it claims.
    pub provider: Provider,
    /// The pool that it is a balancer for, if it is one.
    pub pool: Option<PoolName>,
    /// The major epoch that it wants a key for.
    pub major: Major,
    /// MRENCLAVE of its receipt enclave, as the host gives it.
    pub receipt_enclave: Option<Bytes<32>>,
    /// SCRAM's client-first message.
    pub scram: String,
}

/// What the server tells a CPU that has proved itself.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    /// SCRAM's server-final message.
    pub scram: String,
    /// The public parameters, which the enclave must not take from its host.
    pub manufacturer: Manufacturer,
    /// The TPM that was enrolled with this CPU.
    pub endorsement_key: EndorsementKey,
    /// The level of the versions that it proved.
    pub firmware: Firmware,
    /// The server's clock.
    pub now: Timestamp,
}

/// What a provider signs: that in this exchange this CPU may have this key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Statement {
    /// From the TLS exporter, so that not even a server can carry it to another connection.
    pub nonce: [u8; 32],
    /// The CPU, which a pool's identity does not name.
    pub cpu: CpuId,
    /// The identity that the key is to be issued to.
    pub identity: Identity,
    /// The major epoch that the key is for.
    pub major: Major,
}

/// Why the server gives no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Denial {
    /// A message does not parse, or the provider's period does not fit the manufacturer's.
    Malformed,
    /// The CPU is not enrolled, or its proof is wrong. The server does not say which.
    NotProved,
    /// The CPU is revoked.
    Revoked,
    /// The firmware has no level.
    UnknownFirmware,
    /// The firmware's level is retired.
    RetiredFirmware,
    /// The provider's signature is missing, or is not for this statement.
    NotApproved,
    /// The epoch is over, or is not about to start.
    WrongEpoch {
        /// The server's clock.
        now: Timestamp,
    },
    /// The CPU has asked too often.
    TooOften,
    /// This server holds no key for that provider, firmware and epoch.
    NotDelegated,
    /// The server cannot reach its registry.
    NoRegistry,
    /// The server failed in another way.
    Unavailable,
}

impl Offer {
    /// Whether its time is one at which `major` is issued. The enclave erases by that time.
    pub fn is_timely(&self, major: Major) -> bool {
        let schedule = self.manufacturer.schedule;
        (schedule.issued_from(major)..schedule.end(major)).contains(&self.now)
    }
}

impl Statement {
    /// What must be signed for `hello` to be granted. Both ends work it out for themselves.
    pub fn new(hello: &Hello, offer: &Offer, binding: &[u8; 32]) -> Self {
        let identity = Identity {
            manufacturer: offer.manufacturer.id(),
            provider: hello.provider,
            firmware: offer.firmware,
            target: hello.pool.clone().map_or(Target::Machine(hello.cpu), Target::Pool),
        };
        let nonce = unlock::hash("bellerophon approval nonce", &[binding]);
        Self { nonce, cpu: hello.cpu, identity, major: hello.major }
    }

    /// The message for ECDSA with SHA-256.
    pub fn to_sign(&self) -> Vec<u8> {
        wire::encode(&("bellerophon provider approval", self))
    }
}

/// A key that only this CPU, with these versions or later ones, gives the provisioning enclave.
pub struct ProvisioningKey(Zeroizing<[u8; 16]>);

impl ProvisioningKey {
    /// Versions that every firmware can ask for. Their key names the CPU and proves nothing.
    pub const NAMING: Svn = Svn { cpu: Bytes([0; 16]), enclave: 0 };

    /// The EGETKEY request for the key of `svn`.
    pub fn request(svn: Svn) -> Keyrequest {
        let keyname = Keyname::Provision as u16;
        Keyrequest { keyname, cpusvn: svn.cpu.0, isvsvn: svn.enclave, ..Keyrequest::default() }
    }

    /// Wraps EGETKEY's result, to be wiped on drop.
    pub fn new(key: [u8; 16]) -> Self {
        Self(key.into())
    }

    /// The CPU's name, if this is the key of [`Self::NAMING`].
    pub fn cpu_id(&self) -> CpuId {
        let hash = unlock::hash("bellerophon cpu", &[&*self.0]);
        CpuId(Bytes(hash.first_chunk().copied().unwrap_or_default()))
    }

    /// What a server needs, to check that `cpu` holds this key.
    pub fn verifier(&self, cpu: CpuId) -> Verifier {
        Verifier::new(&*self.password(), &cpu.0.0, SCRAM_ITERATIONS)
    }

    /// The password with which SCRAM proves this key, without showing it.
    pub fn password(&self) -> Zeroizing<[u8; 32]> {
        unlock::hash("bellerophon scram password", &[&*self.0]).into()
    }

    /// The P-256 scalar that signs a [`crate::quoting::Claim`].
    pub fn claim_key(&self) -> Zeroizing<[u8; 32]> {
        unlock::hash("bellerophon claim key", &[&*self.0]).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Both sides derive the key from this request, so they would agree on a wrong one too.
    #[test]
    fn the_provisioning_key_is_that_of_the_claimed_versions() {
        let request = ProvisioningKey::request(Svn { cpu: Bytes([3; 16]), enclave: 4 });
        assert_eq!((request.keyname, request.cpusvn, request.isvsvn), (1, [3; 16], 4));
    }
}
