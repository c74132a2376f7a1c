//! Moved to `crates/formats/image`.

#![no_std]

pub use moved::*;
