//! The manufacturer's service, which gives each machine its keys.
//!
//! It serves a folder that `bellerophon-manufacturer` made.

#![forbid(unsafe_code)]

mod compat;
mod error;
mod service;

#[doc(hidden)]
pub use compat::*;
pub use error::Error;
pub use service::{run, tls};
