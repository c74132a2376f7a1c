//! Moved to `crates/trusted/wasm`.

#![no_std]

pub use moved::*;
