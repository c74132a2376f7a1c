//! Why a file could not be read or written.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use failure::{Code, Coded};
use format::Newer;

use crate::FileKind;

/// The result of reading or writing a file.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence says what its fields are")]
pub enum Error {
    #[error("cannot {verb} {}: {cause}", path.display())]
    Io { verb: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "{} is {}larger than the limit of {limit} bytes",
        path.display(),
        found.as_ref().map(|found| format!("{found}, ")).unwrap_or_default()
    )]
    TooLarge { path: PathBuf, found: Option<FileKind>, limit: u64 },
    #[error(
        "{} is {}not {wanted}",
        path.display(),
        found.as_ref().map(|found| format!("{found}, ")).unwrap_or_default()
    )]
    WrongKind { path: PathBuf, found: Option<FileKind>, wanted: String },
    #[error("{} is not valid as {wanted}: {why}", path.display())]
    Invalid { path: PathBuf, wanted: FileKind, why: String },
    #[error("{} was {newer}", path.display())]
    Newer { path: PathBuf, newer: Newer },
    #[error("{} already exists, and is kept", .0.display())]
    Exists(PathBuf),
    #[error("the output would replace {}, which {why}; name another file", path.display())]
    WouldReplace { path: PathBuf, why: &'static str },
    #[error("{} is another user's; run this as user {uid}", dir.display())]
    OtherOwner { dir: PathBuf, uid: u32 },
}

impl Error {
    /// For `map_err`: `path` could not be read, written or whatever else `verb` says.
    pub fn io(verb: &'static str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { verb, path: path.into(), cause }
    }

    /// `path`, which starts with `bytes`, is not what was `wanted`.
    pub fn wrong_kind(path: &Path, bytes: &[u8], wanted: impl ToString) -> Self {
        Self::WrongKind {
            path: path.into(),
            found: FileKind::of(bytes),
            wanted: wanted.to_string(),
        }
    }
}

impl Coded for Error {
    fn code(&self) -> Code {
        use ErrorKind::*;
        match self {
            Self::Io { cause, .. } => match cause.kind() {
                NotFound | IsADirectory | NotADirectory | InvalidFilename | InvalidInput
                | AlreadyExists => Code::BadPath,
                _ => Code::Io,
            },
            Self::TooLarge { .. } => Code::TooLarge,
            Self::WrongKind { .. } => Code::WrongKind,
            Self::Invalid { .. } => Code::Malformed,
            Self::Newer { .. } => Code::NewerVersion,
            Self::Exists(_) | Self::WouldReplace { .. } => Code::AlreadyExists,
            Self::OtherOwner { .. } => Code::OtherOwner,
        }
    }
}
