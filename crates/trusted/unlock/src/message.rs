//! The two messages of local attestation, and what the host supplies to start it.

use sgx_isa::{Attributes, AttributesFlags, Miscselect, Report, Sigstruct, Targetinfo};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The first byte of an exchange that rests on ECDH alone. Every released enclave answers it.
pub const VERSION: u8 = 1;
/// The first byte of one that also rests on the CPU's report key.
pub const POST_QUANTUM_VERSION: u8 = format::ATTESTATION.latest.0;

/// An uncompressed P-256 point.
pub type Point = [u8; 65];

/// The enclave that a report is made for. A wrong one only makes a report that nobody accepts.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Peer {
    mrenclave: [u8; 32],
    attributes: [u8; 16],
    miscselect: [u8; 4],
}

/// From the host to the enclave that wants a key. The host may lie in both fields.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Introduction {
    /// The decryption enclave. The reply's report shows whether it really was the manufacturer's.
    pub peer: Peer,
    /// [`request_digest`] of the authenticator that the host will present. The hello's report
    /// covers this, so the decryption enclave refuses it with any other.
    pub request: [u8; 32],
}

/// From the enclave that wants a key to the decryption enclave.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Hello {
    /// [`VERSION`] or [`POST_QUANTUM_VERSION`].
    pub version: u8,
    /// The caller's ephemeral key.
    pub public: Point,
    /// What the caller wants the key for (φ).
    pub purpose: [u8; 32],
    /// The caller's REPORT, over the fields above and the request.
    pub report: [u8; Report::UNPADDED_SIZE],
}

/// The decryption enclave's answer to a [`Hello`].
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Reply {
    /// The version of the [`Hello`] that it answers.
    pub version: u8,
    /// The decryption enclave's ephemeral key.
    pub public: Point,
    /// The payload key (κ), under the key that both ends derive.
    pub sealed_key: [u8; 32],
    /// Its AES-GCM tag.
    pub tag: [u8; 16],
    /// The decryption enclave's REPORT, over the whole exchange. In version 2 its MAC is zeros.
    pub report: [u8; Report::UNPADDED_SIZE],
}

/// Stands for an authenticator in the transcript.
pub fn request_digest(authenticator: &[u8]) -> [u8; 32] {
    crate::hash("bellerophon request", &[authenticator])
}

/// The version in which to ask for the key in `authenticator`.
///
/// Whatever opens an authenticator of version 2 also answers that. The host can change this byte,
/// but then nothing opens it.
pub fn version_for(authenticator: &[u8]) -> u8 {
    if authenticator.first() == Some(&1) { VERSION } else { POST_QUANTUM_VERSION }
}

impl Peer {
    /// The enclave that `sigstruct` signs, once it is initialised.
    pub fn signed_by(sigstruct: &Sigstruct) -> Self {
        let flags = sigstruct.attributes.flags | AttributesFlags::INIT;
        let attributes = [flags.bits(), sigstruct.attributes.xfrm].map(u64::to_le_bytes);
        Self {
            mrenclave: sigstruct.enclavehash,
            attributes: zerocopy::transmute!(attributes),
            miscselect: sigstruct.miscselect.bits().to_le_bytes(),
        }
    }
}

impl From<&Peer> for Targetinfo {
    fn from(peer: &Peer) -> Self {
        Self {
            measurement: peer.mrenclave,
            attributes: Attributes::try_copy_from(&peer.attributes).unwrap_or_default(),
            miscselect: Miscselect::from_bits_truncate(u32::from_le_bytes(peer.miscselect)),
            ..Self::default()
        }
    }
}
