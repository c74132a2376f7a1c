//! Why the server did not start.

use std::io;

use failure::{Code, Coded};

/// Why the server did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence says what its fields are")]
pub enum Error {
    #[error(transparent)]
    Manufacturer(#[from] manufacturer::Error),
    #[error(transparent)]
    Clock(disk::Error),
    #[error(
        "this manufacturer's CPUs are real, and their keys are issued only by the system's clock"
    )]
    UnsuitableClock,
    #[error("{0}")]
    Tls(String),
    #[error("cannot listen on {address}: {cause}")]
    CannotListen { address: String, cause: io::Error },
    #[error(transparent)]
    System(io::Error),
}

impl Coded for Error {
    fn code(&self) -> Code {
        match self {
            Self::Manufacturer(error) => error.code(),
            Self::Clock(error) => error.code(),
            Self::UnsuitableClock => Code::WrongSilicon,
            Self::Tls(_) => Code::BadKey,
            Self::CannotListen { .. } => Code::CannotListen,
            Self::System(_) => Code::Environment,
        }
    }
}
