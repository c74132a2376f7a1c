//! Moved to `crates/trusted/hibe`.

#![no_std]

pub use moved::*;
