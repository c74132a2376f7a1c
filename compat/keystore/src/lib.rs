//! Moved to `crates/trusted/keystore`.

#![no_std]

pub use moved::*;
