//! Moved to `crates/trusted/receipt`.

#![no_std]

pub use moved::*;
