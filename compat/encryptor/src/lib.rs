//! Moved to `crates/formats/encryptor`.

#![no_std]

pub use moved::*;
