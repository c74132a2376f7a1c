//! Moved to `crates/roles/provider`.

#![no_std]

pub use moved::*;
