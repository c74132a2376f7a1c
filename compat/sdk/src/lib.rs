//! Moved to `crates/trusted/sdk`.

#![no_std]

pub use moved::*;
