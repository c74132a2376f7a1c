//! HASES, after Nouma and Yavuz: one-time signatures whose signer never computes a public key.
//!
//! An issuer's [`MasterKey`] gives each device a [`Signer`]. An `Oracle` that holds the master
//! key gives a `Verifier` the public commitment for each signature. Without its default
//! feature this crate is just the signer, which needs neither `std` nor an allocator.
//!
//! ```
//! use bellerophon_hases::{Error, MasterKey, Mode, Oracle, SignerId, Verifier};
//!
//! let (master, id) = (MasterKey::new([7; 32]), SignerId(*b"boiler room, 2nd"));
//! let mut signer = master.signer(Mode::Hybrid, id);
//! let mut oracle = Oracle::new(&master);
//! let mut verifier = Verifier::new(oracle.key(), Mode::Hybrid, id, 0);
//!
//! let mut flash = None;
//! let signature = signer.sign(&["21.5", "21.6"], |state| flash.replace(*state).is_none())?;
//! let reply = oracle.reply(&verifier.request(&signature)?)?;
//! assert_eq!(verifier.verify(&["21.5", "21.6"], &signature, &reply)?, 0);
//! # Ok::<(), Error>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

#[cfg(feature = "oracle")]
extern crate alloc;

mod hash;
mod keys;
mod la;
#[cfg(feature = "oracle")]
mod oracle;
mod pq;
mod signer;
#[cfg(test)]
mod tests;
#[cfg(feature = "oracle")]
mod verifier;

use core::fmt;

pub use keys::{MasterKey, Mode, SignerId};
#[cfg(feature = "oracle")]
pub use oracle::{Oracle, OracleKey, Request};
pub use signer::{Signature, Signer, State};
#[cfg(feature = "oracle")]
pub use verifier::Verifier;

/// How many signatures one signer makes, which the paper calls J.
pub const SIGNATURES: u64 = 1 << 20;
/// The first byte of a stored key or state, a request and a reply.
const VERSION: u8 = 1;

/// Why signing, asking the oracle or verifying failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The bytes are not of that format and version.
    Malformed,
    /// The batch is empty, or has several messages in [`Mode::Pq`].
    BatchSize,
    /// The index is [`SIGNATURES`] or more.
    Exhausted,
    /// The signer's new state was not stored.
    NotStored,
    /// The verifier has accepted this index or a later one.
    Replayed,
    /// The reply is not the oracle's to this request.
    BadReply,
    /// The signature does not verify.
    Forged,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Malformed => "it is damaged, or of another kind, mode or version",
            Self::BatchSize => "a batch has at least one message, and exactly one in PQ mode",
            Self::Exhausted => "a signer has only 1,048,576 signatures; enrol it under a new id",
            Self::NotStored => "the signer's state could not be stored, so nothing was signed",
            Self::Replayed => "its index is not new: it was replayed or reordered",
            Self::BadReply => "the reply is not the oracle's; check the oracle's key",
            Self::Forged => "the signature does not verify",
        })
    }
}

impl core::error::Error for Error {}

fn require(holds: bool, otherwise: Error) -> Result<(), Error> {
    holds.then_some(()).ok_or(otherwise)
}
