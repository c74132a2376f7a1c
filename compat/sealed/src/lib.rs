//! Moved to `crates/trusted/sealed`.

#![no_std]

pub use moved::*;
