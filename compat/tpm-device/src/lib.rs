//! Moved to `crates/system/tpm-device`.

#![no_std]

pub use moved::*;
