//! Moved to `crates/trusted/unlock`.

#![no_std]

pub use moved::*;
