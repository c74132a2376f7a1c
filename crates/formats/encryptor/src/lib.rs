//! Encrypts an enclave program behind a stub, and the package format.

#![forbid(unsafe_code)]

mod audit;
mod encrypt;
mod extras;
mod file;
mod files;
mod head;
mod layout;
mod package;
mod volume;

pub use audit::Audit;
pub use encrypt::{Encrypted, MAX_SECRET_BYTES, Options, check_secrets, encrypt, encrypt_with};
pub use extras::{Annex, Extras, for_development};
pub use file::{Contents, PackageError, PackageFile, Payload, Versions};
pub use files::{Files, FilesError, guest_path};
pub use head::Head;
pub use package::{Package, PayloadKind};
pub use volume::{Contents as VolumeContents, Failure as VolumeFailure};
