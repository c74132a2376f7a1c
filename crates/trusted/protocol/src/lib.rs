//! Identities, epochs, authenticators and messages, with no I/O.
//!
//! A developer encrypts a payload under a key, and puts that key in an [`authenticator`] that only
//! the machines of one [`Identity`] can open, until it expires. Three symbols recur:
//!
//! - κ, the payload key: what an authenticator delivers.
//! - H, the measurement: the MRENCLAVE of the one enclave that may have κ.
//! - φ, the purpose: a hash of what that enclave must want κ for.

#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

pub mod aead;
pub mod authenticator;
pub mod enclave;
pub mod enrolment;
pub mod function;
pub mod guest;
mod identity;
pub mod provisioning;
pub mod quoting;
mod refusal;
pub mod scram;
pub mod second_key;
mod time;
pub mod wire;

pub use identity::{
    Bytes, CpuId, Firmware, Identity, Manufacturer, ManufacturerId, PoolName, Provider, PublicKey,
    Silicon, Svn, Target,
};
pub use refusal::Refusal;
pub use time::{Calendar, Major, Period, Schedule, Timestamp};

/// ISVPRODID of the manufacturer's enclaves.
pub const PRODUCT: u16 = unlock::table::Trust::PRODUCT;

/// Bytes from the system's generator, which is RDRAND in an enclave.
pub fn random<const N: usize>() -> Result<[u8; N], Refusal> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|_| Refusal::Cpu)?;
    Ok(bytes)
}
