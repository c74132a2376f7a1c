//! Moved to `crates/trusted/tpm`.

#![no_std]

pub use moved::*;
