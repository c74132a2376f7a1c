//! Moved to `crates/formats/surname`.

#![no_std]

pub use moved::*;
