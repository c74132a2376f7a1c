//! The version of each stored format and each conversation.
//!
//! Each rises alone. None of them enters a label, a fingerprint or a key, so raising one renames
//! nothing. A writer writes [`Format::latest`], and a reader takes every version up to it.
//!
//! ```
//! use bellerophon_format::{PACKAGE, Unreadable, Version};
//!
//! assert_eq!(PACKAGE.accept(1), Ok(Version(1)));
//! assert!(matches!(PACKAGE.accept(200), Err(Unreadable::Newer(_))));
//! ```

#![no_std]
#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

use core::fmt;

/// The mark and the authenticators that start a package, a volume or a sealed input.
/// Only one for several machines is written as version 2.
pub const PACKAGE: Format = Format::new("package", 2);
/// A package's key, encrypted to one identity. Only one with a second key, or for an app or a guest,
/// is written as version 2.
pub const AUTHENTICATOR: Format = Format::new("authenticator", 2);
/// An enclave's pages with their SIGSTRUCT. Only one with content that is not measured is version 2.
pub const IMAGE: Format = Format::new("enclave image", 2);
/// The table of secrets inside an image.
pub const SECRETS: Format = Format::new("table of secrets", 1);
/// The payload of a function package. Only one that is to be kept warm is version 2.
pub const WORKLOAD: Format = Format::new("function workload", 2);
/// The payload of a sealed input.
pub const INPUT: Format = Format::new("sealed input", 1);
/// The payload of a third party's input.
pub const REQUEST: Format = Format::new("sealed request", 1);
/// The payload of a volume.
pub const VOLUME: Format = Format::new("volume", 1);
/// The payload of a virtual machine's package.
pub const GUEST: Format = Format::new("virtual machine", 1);
/// The root of an app's state, and so its blocks.
pub const STATE: Format = Format::new("state", 1);
/// A sealed result.
pub const RESULT: Format = Format::new("sealed result", 1);
/// A receipt.
pub const RECEIPT: Format = Format::new("receipt", 1);
/// A machine's receipt key for one major epoch, as its host stores it.
pub const RECEIPT_KEY: Format = Format::new("receipt key", 1);
/// The keystore's file that names its TPM.
pub const ANCHOR: Format = Format::new("keystore anchor", 1);
/// The keystore's file of keys.
pub const KEYSTORE: Format = Format::new("keystore", 1);
/// A stored package's authenticators for epochs to come.
pub const RESERVE: Format = Format::new("reserve", 1);
/// A change to a stored package that is under way.
pub const RENEWAL: Format = Format::new("renewal", 1);
/// The encrypted verifier in an enrolment file.
pub const ENROLMENT_RECORD: Format = Format::new("enrolment record", 1);
/// A manufacturer's or a server's keys, under a TPM. Only strict keys are written as version 2.
pub const VAULT: Format = Format::new("key vault", 2);
/// A backup or a delegation, under a recovery key. Only strict keys are written as version 2.
pub const BUNDLE: Format = Format::new("backup or delegation", 2);
/// The manufacturer's signature on one entry of its registry.
pub const VOUCHER: Format = Format::new("voucher", 1);
/// A level's rule for quotes, or the terms on which a provider's machines may send one.
pub const QUOTE_POLICY: Format = Format::new("policy for quotes", 1);
/// A server's signature on a machine's second key.
pub const SECOND_KEY_CERTIFICATE: Format = Format::new("second key's certificate", 1);
/// What a delegated server presents in its TLS handshake.
pub const SERVER_PASS: Format = Format::new("server pass", 1);

/// Between an enclave that wants a key and the decryption enclave. Version 2 does not rest on a curve alone.
pub const ATTESTATION: Format = Format::new("local attestation", 2);
/// Between a host and the manufacturer's enclaves. Only a request about a quote, a second key or a
/// guest, or to open an authenticator ahead, is version 2.
pub const ENCLAVE_CALLS: Format = Format::new("enclave message", 2);
/// Between a virtual machine's agent and its host, and so the decryption enclave.
pub const GUEST_CALLS: Format = Format::new("guest message", 1);
/// Between a function's caller and the function enclave.
pub const FUNCTION_CALLS: Format = Format::new("function call", 1);
/// Between the provisioning enclave and the server. Only an offer with an RSA key, a claim with a
/// quote, an approval with a second key and the answers to those two are version 2.
pub const PROVISIONING: Format = Format::new("provisioning message", 2);
/// Between a host and its provider's signer.
pub const APPROVAL: Format = Format::new("approval message", 1);
/// Between the daemon and its callers. Version 2 gives each failure its code.
pub const CONTROL: Format = Format::new("daemon message", 2);

/// A kind of file or message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    /// What messages call it.
    pub name: &'static str,
    /// The version that this build writes.
    pub latest: Version,
}

/// A version of one format, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u8);

/// Why bytes cannot be read as a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// They are of a version that this build does not know.
    Newer(Newer),
    /// They are of no version, or contradict the one that they name.
    Damaged,
}

/// A version past the latest of this build.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Newer {
    /// The format, with the latest version that this build reads.
    pub format: Format,
    /// The version that the bytes name.
    pub found: u64,
}

impl Format {
    /// A format whose versions run from 1 to `latest`.
    pub const fn new(name: &'static str, latest: u8) -> Self {
        Self { name, latest: Version(latest) }
    }

    /// The version that the number `found` stands for, if this build reads it.
    pub fn accept(self, found: u64) -> Result<Version, Unreadable> {
        match u8::try_from(found).map(Version) {
            Ok(Version(0)) => Err(Unreadable::Damaged),
            Ok(version) if version <= self.latest => Ok(version),
            _ => Err(Unreadable::Newer(Newer { format: self, found })),
        }
    }

    /// Splits off the byte in which `bytes` name their version.
    pub fn split(self, bytes: &[u8]) -> Result<(Version, &[u8]), Unreadable> {
        let (&found, rest) = bytes.split_first().ok_or(Unreadable::Damaged)?;
        Ok((self.accept(found.into())?, rest))
    }
}

impl fmt::Display for Newer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { format: Format { name, latest: Version(latest) }, found } = self;
        write!(
            f,
            "made by a newer Bellerophon ({name}, version {found}; this one reads up to {latest})"
        )
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Newer(newer) => write!(f, "it was {newer}"),
            Self::Damaged => f.write_str("it is damaged"),
        }
    }
}

impl core::error::Error for Unreadable {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_version_up_to_the_latest_is_read_and_no_other() {
        let format = Format::new("example", 2);
        let newer = |found| Err(Unreadable::Newer(Newer { format, found }));
        assert_eq!(
            [0, 1, 2, 3, 257].map(|found| format.accept(found)),
            [Err(Unreadable::Damaged), Ok(Version(1)), Ok(Version(2)), newer(3), newer(257)]
        );
        assert_eq!(format.split(&[1, 7]), Ok((Version(1), &[7][..])));
        assert_eq!(format.split(&[]), Err(Unreadable::Damaged));
    }
}
