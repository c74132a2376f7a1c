//! Surnaming, after Boneh and Gueron: everything that one author authorises gets the same name,
//! and nobody else can get that name for anything new. It needs no certificate.
//!
//! ```
//! use bellerophon_surname::{RsaKey, Surnaming};
//!
//! let key = RsaKey::generate();
//! let token = key.authorize(b"an enclave")?;
//! assert_eq!(RsaKey::surname(b"an enclave", &token), Some(key.id()));
//! assert_ne!(RsaKey::surname(b"another", &token), Some(key.id()));
//! # Ok::<(), files::Failure>(())
//! ```

#![forbid(unsafe_code)]

mod hash_key;
mod qvrsa;
#[doc(hidden)]
pub mod winternitz;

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

    /// Makes the token of `message`.
    fn authorize(&self, message: &[u8]) -> files::Result<Self::Token>;

    /// Names the author. A bad token gives no name or another one, so compare it or derive keys from it.
    fn surname(message: &[u8], token: &Self::Token) -> Option<Self::Id>;
}
