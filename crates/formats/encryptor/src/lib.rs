//! Encrypts an enclave program behind a stub, and the package format.

#![forbid(unsafe_code)]

mod encrypt;
mod extras;
mod file;
mod files;
mod package;

pub use encrypt::{Encrypted, MAX_SECRET_BYTES, Options, check_secrets, encrypt, encrypt_with};
pub use extras::{Annex, Extras, for_development};
pub use file::{Contents, PackageError, PackageFile, Payload, Versions};
pub use files::{Files, FilesError};
pub use package::{Package, PayloadKind};
