//! Moved to `crates/system/platform`.

#![no_std]

pub use moved::*;
