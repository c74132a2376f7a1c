//! Moved to `crates/trusted/protocol`.

#![no_std]

pub use moved::*;
