//! Moved to `crates/trusted/hases`.

#![no_std]

pub use moved::*;
