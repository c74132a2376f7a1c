//! Why something could not be packed, sealed, opened or verified.

use std::path::PathBuf;
use std::{fmt, io};

use documents::time::show;
use encryptor::{FilesError, PackageError};
use failure::{Code, Coded};
use format::Newer;
use protocol::{Bytes, Firmware, Target, Timestamp};
use receipt::Rejection;

use crate::KeyFlaw;

/// The result of a developer's step.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something could not be packed, sealed, opened or verified.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence says what its fields are")]
pub enum Error {
    #[error(transparent)]
    File(#[from] disk::Error),
    #[error(transparent)]
    Document(#[from] documents::Error),
    #[error(transparent)]
    Package(#[from] PackageError),
    #[error("cannot read or write a stream: {0}")]
    Stream(io::Error),
    #[error("the input or result was {0}")]
    Newer(Newer),

    #[error("cannot use {} as a signing key: {}", .0.display(), .1)]
    BadKey(PathBuf, KeyFlaw),
    #[error(transparent)]
    Signing(surname::Error),
    #[error(
        "this manufacturer's CPUs are real, and SGX hardware checks only RSA signatures, so it \
         would never launch a package with a hash-based one; use an RSA key"
    )]
    HashKeyOnHardware,
    #[error("that package was not made with this signing key")]
    WrongKey,
    #[error("{} is not an RSA public key of 3072 bits with exponent 3, in PEM or DER", .0.display())]
    BadPublicKey(PathBuf),
    #[error("the signing command failed: {0}")]
    SignerFailed(String),
    #[error("the signing command printed no signature of 384 bytes, raw or in hex or Base64")]
    NotASignature,
    #[error(
        "the signing command's signature does not verify; it must sign the bytes that it reads, by \
         PKCS #1 v1.5 with SHA-256, under that public key"
    )]
    WrongSignature,
    #[error("an app's key alone cannot sign")]
    NoSigner,
    #[error("the app has another signer than this key")]
    OtherSigner,
    #[error("that package is not of this app")]
    OtherApp,
    #[error("only a package of an app has a version and volumes")]
    NoApp,
    #[error("the oldest version that a package takes cannot be above its own")]
    FloorAboveVersion,
    #[error("one file is for 1 to 1024 machines, all of one manufacturer")]
    NotAFleet,
    #[error("the disclosure is not this package's, or the package is older than disclosures")]
    OtherDisclosure,
    #[error("the package is not that program, or another version of Bellerophon packed it")]
    OtherProgram,

    #[error("the {named_by} names the provider {provider}, not the pinned one")]
    OtherProvider { named_by: NamedBy, provider: Bytes<32> },
    #[error("the {named_by} names firmware level {}, below the minimum of {minimum}", firmware.0)]
    OldFirmware { named_by: NamedBy, firmware: Firmware, minimum: u32 },
    #[error("the card names {named}, not {pinned}")]
    OtherTarget { named: Target, pinned: Target },
    #[error(
        "the manufacturer did not certify the card's second key for that machine: the card was \
         changed or damaged; get it again"
    )]
    UncertifiedKey,
    #[error("{}", no_second_key(.0))]
    NoSecondKey(Target),
    #[error(
        "the first release's code would fetch this key, by P-256 alone; build the program with this \
         release's SDK and pack it again, or for a function get the manufacturer's present file"
    )]
    OldReader,
    #[error("the expiry {} has passed: it is {}", show(*expires), show(*now))]
    ExpiryPassed { expires: Timestamp, now: Timestamp },
    #[error("the manufacturer's parameters are too shallow for the card's minor period")]
    ShallowParameters,
    #[error("the manufacturer's file names no function enclave")]
    NoFunctionEnclave,
    #[error("the function enclave in that file is not the manufacturer's; get the file from them")]
    ForeignFunctionEnclave,

    #[error("cannot pack the program: {0}")]
    Program(#[from] image::Error),
    #[error("cannot pack the module: {0}")]
    Module(String),
    #[error("the module's memory starts at {kib} KiB, which is more than its heap")]
    HeapTooSmall { kib: u64 },
    #[error(transparent)]
    Files(#[from] FilesError),
    #[error(transparent)]
    Guest(#[from] guest::Error),
    #[error("a secret's name has from 1 to 255 bytes")]
    BadSecretName,
    #[error("two secrets are named {0:?}")]
    DuplicateSecret(String),
    #[error(transparent)]
    TooManySecrets(image::Error),

    #[error("the package is for another manufacturer than that file's")]
    OtherManufacturer,
    #[error("the package's image is not signed as it was packed; use your own copy of the package")]
    ResignedImage,
    #[error(
        "the package is for another function enclave than that manufacturer file's; \
         use the file that you packed it with, or pack it again"
    )]
    OtherFunctionEnclave,
    #[error("a call has at most 4 MiB of input, and 64 KiB of arguments")]
    CallTooLarge,

    #[error("that is not a sealed input: {0}")]
    NotAnInput(io::Error),
    #[error("that is not a sealed result: {0}")]
    NotAResult(io::Error),
    #[error(
        "the result does not open: it was cut or changed, or answers another package, input or nonce"
    )]
    ForgedResult,

    #[error("{} is a damaged receipt", .0.display())]
    DamagedReceipt(PathBuf),
    #[error("the receipt is refused: {0}")]
    ReceiptRejected(Rejection),
    #[error(
        "the receipt is refused: {}, from {} to {}",
        Rejection::OtherEpoch, show(*from), show(*until)
    )]
    OtherEpoch { from: Timestamp, until: Timestamp },
    #[error(
        "the receipt is refused: it is from {target} at firmware level {}, and the {named_by} \
         names another machine, provider or level",
        firmware.0
    )]
    OtherMachine { target: Target, firmware: Firmware, named_by: NamedBy },
}

/// The file that names a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is named for its file")]
pub enum NamedBy {
    Card,
    Package,
    Receipt,
}

impl Coded for Error {
    fn code(&self) -> Code {
        match self {
            Self::File(error) => error.code(),
            Self::Document(error) => error.code(),
            Self::Package(error) => error.code(),
            Self::Signing(error) => error.code(),
            Self::Program(error) => error.code(),
            Self::Stream(_) => Code::Io,
            Self::Newer(_) => Code::NewerVersion,
            Self::BadKey(..) | Self::BadPublicKey(_) | Self::NotASignature => Code::BadKey,
            Self::SignerFailed(_) => Code::Environment,
            Self::WrongSignature | Self::OtherDisclosure | Self::UncertifiedKey => Code::Forged,
            Self::NoSecondKey(_) | Self::OldReader => Code::NotPostQuantum,
            Self::OtherSigner => Code::WrongKey,
            Self::OtherApp => Code::OtherApp,
            Self::OtherProgram => Code::OtherProgram,
            Self::NoSigner | Self::NoApp | Self::FloorAboveVersion | Self::NotAFleet => Code::Usage,
            Self::HashKeyOnHardware => Code::WrongSilicon,
            Self::WrongKey => Code::WrongKey,
            Self::OtherProvider { .. } => Code::OtherProvider,
            Self::OldFirmware { .. } => Code::OtherFirmware,
            Self::ExpiryPassed { .. } => Code::ExpiryPassed,
            Self::ShallowParameters => Code::BadPeriod,
            Self::NoFunctionEnclave => Code::NoFunctionEnclave,
            Self::ForeignFunctionEnclave | Self::ResignedImage => Code::Policy,
            Self::Files(error) => error.code(),
            Self::Guest(error) => error.code(),
            Self::Module(_) | Self::HeapTooSmall { .. } => Code::BadProgram,
            Self::BadSecretName | Self::DuplicateSecret(_) => Code::Usage,
            Self::TooManySecrets(_) | Self::CallTooLarge => Code::TooLarge,
            Self::OtherManufacturer | Self::ReceiptRejected(Rejection::OtherManufacturer) => {
                Code::OtherManufacturer
            }
            Self::OtherFunctionEnclave | Self::ReceiptRejected(Rejection::OtherProgram) => {
                Code::OtherProgram
            }
            Self::NotAnInput(_) | Self::NotAResult(_) | Self::DamagedReceipt(_) => Code::Malformed,
            Self::OtherEpoch { .. } => Code::OtherEpoch,
            Self::ForgedResult | Self::ReceiptRejected(_) => Code::Forged,
            Self::OtherMachine { .. } | Self::OtherTarget { .. } => Code::OtherMachine,
        }
    }
}

fn no_second_key(target: &Target) -> &'static str {
    match target {
        Target::Machine(_) => {
            "the card has no second, post-quantum key; ask the provider for a card from an upgraded machine"
        }
        _ => "only a single machine has a second, post-quantum key; name each machine's own card",
    }
}

/// A key's file fails in the same way, whatever its scheme.
impl From<surname::Error> for Error {
    fn from(error: surname::Error) -> Self {
        match error {
            surname::Error::File(error) => Self::File(error),
            other => Self::Signing(other),
        }
    }
}

/// Recovers the [`Error::ForgedResult`] that reading an opened result can give.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Stream)
    }
}

impl fmt::Display for NamedBy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Card => "card",
            Self::Package => "package",
            Self::Receipt => "receipt",
        })
    }
}
