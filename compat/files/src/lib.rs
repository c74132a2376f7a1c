//! The files that people hand to Bellerophon, and the failures that it reports.

#![forbid(unsafe_code)]

mod document;
mod failure;
mod public;
mod reading;
mod secret;
pub mod time;
mod writing;

pub use document::{Document, describe, why_not_a_document, wrong_kind};
pub use failure::{Failure, Kind, Result};
pub use public::{Card, Enrolment, ManufacturerFile, Membership, ProviderFile};
pub use reading::{read, read_marked, read_start};
pub use secret::Secret;
pub use writing::{
    Access, check_owner, check_room, create_dir, sweep, write, write_file, write_new,
};

/// What every command says when it deals with an emulated manufacturer.
pub const EMULATED_NOTICE: &str = "emulated CPU: the host can read the enclave and its secrets";
