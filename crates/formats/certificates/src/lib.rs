//! Endorsement certificates: a TPM vendor's word that a key lies in one of its chips.
//!
//! The path is checked here, and not by a verifier for the web, because vendors' authorities have
//! critical policies, P-521 keys, and names that differ from their issuers' in string type.

#![forbid(unsafe_code)]

mod certificate;
mod signature;
mod vendors;

pub use certificate::{Certificate, Key};
pub use vendors::{Untrusted, Vendors};
