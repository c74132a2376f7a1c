//! Receipts: "this measurement gave this result for this nonce", checked with no server.
//!
//! A manufacturer certifies one key for each machine and major epoch. Only the machine's
//! receipt enclave gets it, and signs with it once from each [`Slot`].

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod certificate;
#[allow(unsafe_code)]
mod curve;
mod scheme;
#[cfg(test)]
mod tests;
mod verifier;

use format::{Unreadable, Version};
use protocol::Bytes;
use protocol::wire::Codec;
use serde::{Deserialize, Serialize};
use sgx_isa::{AttributesFlags, Report};
use unlock::Purpose;

pub use certificate::{Certificate, Warrant};
pub use scheme::{Digest, Signature, SigningKey, Slot, Subkeys, VerifyingKey};
pub use verifier::{Expected, Rejection, Verifier};

/// ISVPRODID of the receipt enclave. Being its own, it gives no share in the keystore's seal key.
pub const PRODUCT: u16 = 3;
/// φ of a receipt key.
pub const KEY_PURPOSE: Purpose = Purpose(*b"bellerophon receipt signing key1");

/// The caller's MRENCLAVE, if it was loaded as `pack` has it and so runs the code that was measured.
///
/// MRENCLAVE leaves the attributes out, and a host can sign any pages with others. With DEBUG it
/// writes their memory. Without MODE64BIT the same bytes are other instructions.
pub fn measurement(caller: &Report) -> Option<Bytes<32>> {
    const X87_SSE_AVX: u64 = 0b111;
    let as_packed = caller.attributes.flags == AttributesFlags::INIT | AttributesFlags::MODE64BIT
        && caller.attributes.xfrm == X87_SSE_AVX
        && caller.miscselect.is_empty();
    as_packed.then_some(Bytes(caller.mrenclave))
}

/// What a server gives a machine for one major epoch. The host keeps it.
#[derive(Serialize, Deserialize)]
pub struct IssuedKey {
    /// The public half.
    pub certificate: Certificate,
    /// The receipt enclave that it is for.
    pub enclave: Bytes<32>,
    /// Delivers the secret half, as its κ, until the epoch is erased.
    pub authenticator: Vec<u8>,
}

/// What a host asks of the receipt enclave. The answer is a [`Reading`].
#[derive(Serialize, Deserialize)]
pub struct Order {
    /// That of the [`IssuedKey`].
    pub authenticator: Vec<u8>,
    /// The caller's `unlock::message::Hello`, whose φ is what it wants signed.
    pub hello: Vec<u8>,
}

/// What one slot gave.
#[derive(Clone, Serialize, Deserialize)]
pub struct Reading {
    /// The caller's MRENCLAVE, as the CPU reported it.
    pub measurement: Bytes<32>,
    /// Over [`Digest::pick`] of the caller's φ and that measurement.
    pub signature: Signature,
}

/// The start of a receipt's file, not yet checked. The result follows it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Receipt {
    /// Whose key signed it.
    pub certificate: Certificate,
    /// What that key signed.
    pub reading: Reading,
}

impl IssuedKey {
    /// How the server writes one, and the host stores it.
    pub const WIRE: Codec = Codec(format::RECEIPT_KEY);
}

impl Receipt {
    /// The first bytes of a receipt.
    pub const MAGIC: [u8; 8] = *b"BLRPHRCT";
    const WIRE: Codec = Codec(format::RECEIPT);

    /// All of the file that goes before the result.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&Self::MAGIC[..], &Self::WIRE.encode(self)].concat()
    }

    /// Splits a file into its version, the receipt and the result.
    pub fn read(file: &[u8]) -> Result<(Version, Self, &[u8]), Unreadable> {
        Self::WIRE.decode_prefix(file.strip_prefix(&Self::MAGIC).ok_or(Unreadable::Damaged)?)
    }

    /// As [`Self::read`], without the version or the reason for a failure.
    pub fn parse(file: &[u8]) -> Option<(Self, &[u8])> {
        Self::read(file).ok().map(|(_, receipt, result)| (receipt, result))
    }
}
