//! The public files that pass between manufacturer, provider, machine and developer.

#![forbid(unsafe_code)]

mod card;
mod compat;
mod enrolment;
mod manufacturer;
mod provider;
pub mod time;

use std::path::PathBuf;

use failure::{Code, Coded};
use protocol::Bytes;

pub use card::Card;
pub use disk::Document;
pub use enrolment::Enrolment;
#[doc(hidden)]
pub use manufacturer::ManufacturerFile;
pub use manufacturer::Published;
pub use provider::{Membership, ProviderFile};

/// What every command says when it deals with an emulated manufacturer.
pub const EMULATED_NOTICE: &str = "emulated CPU: the host can read the enclave and its secrets";

/// Why a document cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence says what its fields are")]
pub enum Error {
    #[error(transparent)]
    File(#[from] disk::Error),
    #[error("the HIBE parameters in {} are damaged; get the file again", .0.display())]
    DamagedParameters(PathBuf),
    #[error(
        "the card is from another manufacturer ({card}, not {expected}); use the manufacturer file that goes with it"
    )]
    OtherManufacturer { card: Bytes<32>, expected: Bytes<32> },
    #[error("the card's minor period does not fit the manufacturer's major period")]
    BadPeriod,
}

impl Coded for Error {
    fn code(&self) -> Code {
        match self {
            Self::File(error) => error.code(),
            Self::DamagedParameters(_) => Code::Malformed,
            Self::OtherManufacturer { .. } => Code::OtherManufacturer,
            Self::BadPeriod => Code::BadPeriod,
        }
    }
}
