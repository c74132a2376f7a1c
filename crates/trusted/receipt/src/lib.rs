//! Receipts: "this measurement gave this result for this nonce", checked with no server.
//!
//! A manufacturer certifies one key for each machine and major epoch. Only the machine's
//! receipt enclave gets it, and signs with it once from each [`Slot`].
//!
//! The key's seed reaches that enclave as the payload key (κ) of an authenticator. A purpose (φ)
//! is the hash by which an enclave says what it asks for: here that key, or a signature.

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

pub use certificate::{Certificate, SecondKeyCertificate, Warrant};
pub use scheme::{Digest, Signature, SigningKey, Slot, Subkeys, VerifyingKey};
pub use verifier::{Expected, Rejection, Verifier};

/// ISVPRODID of the receipt enclave. Being its own, it gives no share in the keystore's seal key.
pub const PRODUCT: u16 = 3;
/// The purpose for which the receipt enclave asks for its key.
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
    /// The public key, with the manufacturer's word for whose it is.
    pub certificate: Certificate,
    /// MRENCLAVE of the receipt enclave that may have the secret key.
    pub enclave: Bytes<32>,
    /// Delivers the secret key's seed to that enclave, until the epoch is erased.
    pub authenticator: Vec<u8>,
}

/// What a host asks of the receipt enclave. The answer is a [`Reading`].
#[derive(Serialize, Deserialize)]
pub struct Order {
    /// The authenticator of the [`IssuedKey`] to sign with. The host may give one of its own
    /// making, but no certificate vouches for the key in that.
    pub authenticator: Vec<u8>,
    /// The caller's `unlock::message::Hello`, whose purpose is what it wants signed. The host may
    /// replay it, and gets only another signature on the same thing.
    pub hello: Vec<u8>,
}

/// The receipt enclave's answer: a signature from one slot, and the enclave that asked for it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Reading {
    /// The caller's MRENCLAVE, as the CPU reported it.
    pub measurement: Bytes<32>,
    /// Signs [`Digest::pick`] of the caller's purpose and that measurement.
    pub signature: Signature,
}

/// The start of a receipt's file, not yet checked. The result follows it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Receipt {
    /// Names the machine and epoch of the key that signed.
    pub certificate: Certificate,
    /// The signature, and the measurement that it covers.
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
