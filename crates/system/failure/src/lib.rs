//! The stable code and the exit status of every failure.
//!
//! Each library has an error type of its own, to match on. All of them are [`Coded`], so that a
//! program can report any one in the same way.

#![forbid(unsafe_code)]

mod code;
mod discretion;
mod untyped;

use serde::{Deserialize, Serialize};

pub use code::Code;
pub use discretion::conceal;
#[doc(hidden)]
pub use untyped::Failure;

/// An error with a stable code.
pub trait Coded: std::error::Error {
    /// What went wrong, in a form that no release changes.
    fn code(&self) -> Code;
}

/// Whose fault a failure is. Each kind's number is its exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The enclave program failed.
    Program = 1,
    /// Bad usage, or a malformed file.
    Usage = 2,
    /// A check of identity, measurement, signature, policy or time failed.
    Refused = 3,
    /// A device, the TPM, the daemon or the server failed.
    Environment = 4,
}
