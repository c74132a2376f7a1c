//! Provisioning for a machine that proves itself by an Intel DCAP quote, in place of SCRAM.
//!
//! ```text
//! enclave                          server
//!   a Claim, and its signature  ->
//!                               <- Answer
//!   the provider's signature    ->
//!                               <- hibe::Tree, and a receipt key
//! ```
//!
//! The quote vouches for a key, and that key signs each connection. So one quote serves for as long
//! as its firmware, and no server learns anything with which to pose as the CPU. No enclave reads
//! a quote.

use serde::{Deserialize, Serialize};
use tpm::{EndorsementKey, RsaKey};

use crate::PublicKey;
use crate::enclave::Description;
use crate::provisioning::{Hello, Offer};
use crate::wire::{self, Codec};

/// How a [`Claim`] and its [`Answer`] are written.
pub const WIRE: Codec = Codec(format::PROVISIONING);
/// The longest message with [`Evidence`]. A real one has about 5 KiB of quote and 1 to 5 of chain.
pub const MAX_MESSAGE: usize = 32 << 10;
/// Where a quote has its enclave's report, less the key id and the MAC.
pub const REPORT_BODY: std::ops::Range<usize> = 48..432;

/// What the host says of its CPU and TPM. The enclave only passes it on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Evidence {
    /// Of the provisioning enclave's report.
    pub quote: Vec<u8>,
    /// The TPM's key. The enclave sends no approval unless the TPM proves that it holds it.
    pub endorsement_key: EndorsementKey,
    /// The TPM's certificate and its own chain, in joined DER.
    pub certificates: Vec<u8>,
}

/// The enclave's first message.
#[derive(Clone, Serialize, Deserialize)]
pub struct Claim {
    /// What it asks for, with nothing for SCRAM.
    pub hello: Hello,
    /// It derives from the provisioning key, so earlier firmware cannot have it.
    pub key: PublicKey,
    /// What vouches for that key, and for the TPM.
    pub evidence: Evidence,
}

/// The server's answer to a [`Claim`], unless it is a `Denial`.
pub type Answer = Result<(Offer, Option<RsaKey>), Rejection>;

/// Why the server does not take a [`Claim`]. The enclave only passes it on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rejection {
    /// As `--json` prints it.
    pub code: String,
    /// For the operator.
    pub why: String,
}

impl Claim {
    /// The message for ECDSA with SHA-256, on the connection that has this `binding`.
    pub fn to_sign(&self, binding: &[u8; 32]) -> Vec<u8> {
        wire::encode(&("bellerophon claim", binding, self))
    }
}

/// What a quote must be over. Stubs trust this enclave's signer and product, so the mark at the end
/// keeps the report from passing as a part of local attestation.
pub fn report_data(machine: &Description, key: &PublicKey) -> [u8; 64] {
    let hash = unlock::hash("bellerophon quote", &[&wire::encode(&(machine, key))]);
    let parts = [hash, *b"bellerophon enrolment by quote 1"];
    parts.as_flattened().first_chunk().copied().unwrap_or([0; 64])
}
