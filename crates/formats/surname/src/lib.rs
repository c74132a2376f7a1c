//! Surnaming, after Boneh and Gueron: everything that one author authorises gets the same name,
//! and nobody else can get that name for anything new. It needs no certificate.
//!
//! ```
//! use bellerophon_surname::{RsaKey, Surnaming};
//!
//! let key = RsaKey::generate();
//! let token = key.sign(b"an enclave")?;
//! assert_eq!(RsaKey::surname(b"an enclave", &token), Some(key.id()));
//! assert_ne!(RsaKey::surname(b"another", &token), Some(key.id()));
//! # Ok::<(), bellerophon_surname::Error>(())
//! ```

#![forbid(unsafe_code)]

mod compat;
mod hash_key;
mod qvrsa;
#[doc(hidden)]
pub mod winternitz;

use std::path::PathBuf;

use failure::{Code, Coded, Failure};

pub use hash_key::{HashKey, Strength};
pub use qvrsa::{PKCS1_PAD, RsaId, RsaKey, RsaToken};

/// An author's key in one scheme.
pub trait Surnaming {
    /// What travels with a message.
    type Token;
    /// An author's name.
    type Id: Eq;

    /// The name of all that this key authorises.
    fn id(&self) -> Self::Id;

    /// Makes the token of `message`. Each key's own `sign` does so with a typed error.
    fn authorize(&self, message: &[u8]) -> Result<Self::Token, Failure>;

    /// Names the author. A bad token gives no name or another one, so compare it or derive keys from it.
    fn surname(message: &[u8], token: &Self::Token) -> Option<Self::Id>;
}

/// Why a key cannot be read, or does not sign.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence says what it is")]
pub enum Error {
    #[error(transparent)]
    File(#[from] disk::Error),
    #[error("a hash key must be a regular file, since it counts its signatures")]
    NotAFile,
    #[error("the secret in {} does not have 64 hex digits", .0.display())]
    BadSecret(PathBuf),
    #[error("{} has a hard link, which would use its leaves again; remove the link", .0.display())]
    HardLink(PathBuf),
    #[error("{} now holds another key; try again", .0.display())]
    Replaced(PathBuf),
    #[error(
        "{} has made all its 1,024 signatures; make a new key, which is a new author, and keep this one to open results",
        .0.display()
    )]
    UsedUp(PathBuf),
    #[error("cannot lock {}: {}", .0.display(), .1)]
    CannotLock(PathBuf, std::io::Error),
    #[error("RSA made no signature: {0}")]
    Rsa(String),
}

impl Coded for Error {
    fn code(&self) -> Code {
        match self {
            Self::File(error) => error.code(),
            Self::NotAFile | Self::BadSecret(_) => Code::BadKey,
            Self::HardLink(_) | Self::Replaced(_) | Self::UsedUp(_) => Code::KeyUnusable,
            Self::CannotLock(..) => Code::Io,
            Self::Rsa(_) => Code::Environment,
        }
    }
}
