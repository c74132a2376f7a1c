//! Why a machine did not do what it was asked.

use std::io;
use std::path::PathBuf;

use documents::time::show;
use encryptor::PackageError;
use failure::{Code, Coded};
use launch::Problem;
use protocol::{Refusal, Timestamp};
use provider::Declined;

use crate::{Jump, refusal};

/// The result of anything that a machine does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a machine did not do what it was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence says what it is")]
pub enum Error {
    /// One of the manufacturer's enclaves said no, when this machine's clock said `now`.
    #[error("{}", refusal::explain(refusal, *now).1)]
    Refused { refusal: Refusal, now: Timestamp },
    #[error(transparent)]
    File(#[from] disk::Error),
    #[error(transparent)]
    Document(#[from] documents::Error),
    #[error(transparent)]
    Package(#[from] PackageError),
    #[error(transparent)]
    Launch(#[from] launch::Error),
    #[error(transparent)]
    ClockJump(#[from] Jump),
    #[error("{0}")]
    Tpm(String),
    #[error("the TPM's {} password is missing or wrong", format!("{:?}", .0).to_lowercase())]
    TpmPassword(tpm_device::Hierarchy),
    #[error(
        "that certificate is not of this TPM's endorsement key, on P-256 or P-384, nor of an RSA-2048 one at its handle 0x81010001"
    )]
    OtherCertificate,

    #[error("cannot lock {}: its daemon, or another command, is using it", .0.display())]
    Locked(PathBuf),
    #[error("this manufacturer's CPUs are emulated")]
    NeedsFuses,
    #[error("this manufacturer's CPUs are real, so its machines cannot use an emulated one")]
    EmulatedCpu,
    #[error("this manufacturer's CPUs are real, so its machines go by the system's clock alone")]
    TestClock,
    #[error("{} has no provisioning enclave", .0.display())]
    NotEnclaves(PathBuf),
    #[error("cannot use {}: {cause}", path.display())]
    BadEnclave { path: PathBuf, cause: image::Error },
    #[error("another manufacturer signed {}; use the enclaves that go with this manufacturer's file", .0.display())]
    OtherAuthor(PathBuf),
    #[error("cannot start the {name} enclave: {cause}")]
    EnclaveMissing { name: String, cause: Box<Self> },
    #[error("the {0} enclave in this host's folder is not the manufacturer's")]
    ForeignEnclave(String),
    #[error("one of the manufacturer's enclaves was stopped by {0}")]
    EnclaveFaulted(platform::Fault),
    #[error("one of the manufacturer's enclaves ended before it answered; try again")]
    EnclaveEnded,
    #[error("one of the manufacturer's enclaves did not answer within {} s", .0.as_secs())]
    EnclaveSilent(std::time::Duration),
    #[error("an enclave spoke out of turn")]
    OutOfTurn,
    #[error("that command is larger than the limit of {} KiB", limit >> 10)]
    TooLarge { limit: usize },

    #[error("Intel's AESM service at {} gives no quote: {cause}", socket.display())]
    NoQuote { socket: PathBuf, cause: aesm::Error },
    #[error("the server gives no key: {why}")]
    Rejected { code: Code, why: String },
    #[error(
        "these enclaves are too old to enrol by quote; have the manufacturer sign this release's"
    )]
    EnclavesCannotQuote,
    #[error("the endorsement key in {} is damaged; run `bellerophon host init` again", .0.display())]
    DamagedEnrolment(PathBuf),
    #[error("host.toml names no server")]
    NoServer,
    #[error("this machine has no provider: it lacks {}", .0.display())]
    NoMembership(PathBuf),
    #[error("cannot reach the provisioning server at {address}: {cause}. Check that it is running")]
    ServerUnreachable { address: String, cause: io::Error },
    #[error("cannot reach the provider's signer at {address}: {cause}. Check that it is running")]
    SignerUnreachable { address: String, cause: io::Error },
    #[error("the provider does not approve this machine: {}", match .0 {
        Declined::Unknown => "it is not in the inventory, or its token is out of date",
        Declined::OtherIdentity => "it has another provider or role in the inventory",
    })]
    NotInInventory(Declined),
    #[error("this machine has erased its keys up to {}, past the epoch that ends at {}", show(*horizon), show(*end))]
    ErasedAhead { horizon: Timestamp, end: Timestamp },
    #[error("the firmware changed, so this machine needs new keys, but {0}")]
    AfterFirmwareChange(Box<Self>),
    #[error("cannot re-encrypt {path:?}: {cause}")]
    NotRenewed { path: PathBuf, cause: Box<Self> },
    #[error(
        "{first}{}{}",
        if *count > 1 { format!(" (and {} more)", count - 1) } else { String::new() },
        deadline.map(|at| format!(". Mend that by {}, when its key is erased", show(at))).unwrap_or_default()
    )]
    StoredAtRisk { first: Box<Self>, count: usize, deadline: Option<Timestamp> },
    #[error(
        "the clock of the server at {server} says {}, and this machine's says {}. A key from it would erase live keys, so none was fetched; correct the wrong clock",
        show(*theirs), show(*ours)
    )]
    ServerAhead { server: String, theirs: Timestamp, ours: Timestamp },
    #[error("the provisioning server at {0} took too long to answer")]
    TooSlow(String),
    #[error("its key is gone; have it packed again")]
    KeyGone,
    #[error(
        "a package can move only to a machine of its own provider and firmware level, and not to a balancer"
    )]
    CannotMove,

    #[error("that is not a function package of at most 16 MiB")]
    NotAFunction,
    #[error("the package is for the enclave {0}, which this host does not have")]
    UnknownEnclave(String),
    #[error(
        "the package is for the enclave {0}, which a security update has replaced; pack it again with this host's manufacturer file"
    )]
    ReplacedEnclave(String),
    #[error(
        "the package is for the first release's function enclave, which keeps nothing warm; pack it again without --keep-warm"
    )]
    CannotKeepWarm,
    #[error("this CPU's enclaves cannot check a TDX guest; `bellerophon doctor` says more")]
    NoTdx,
    #[error(
        "this was made with --post-quantum, and the program asks for its key by P-256 alone; build it with this release's SDK"
    )]
    OldReader,
    #[error("the function failed: its enclave ran out of memory or stopped")]
    FunctionStopped,
    #[error("this machine has no receipt key for now")]
    NoReceiptKey,
    #[error("the receipt enclave has changed, and needs a new key")]
    StaleReceiptKey,
    #[error(
        "a receipt is only for an enclave that attests itself on this CPU, with the attributes that packing gives it"
    )]
    NoReceiptForCaller,

    #[error("cannot listen on {address}: {cause}. Change `{setting}` in host.toml")]
    CannotListen { address: String, setting: &'static str, cause: io::Error },
    #[error("cannot {doing} {}: {cause}", path.display())]
    Socket { doing: String, path: PathBuf, cause: io::Error },
    #[error(
        "the daemon may open {limit} files, and needs at least {needed}; raise `ulimit -n` or LimitNOFILE"
    )]
    TooFewDescriptors { limit: usize, needed: usize },
    #[error("its caller has gone")]
    CallerGone,
    #[error("host.toml names the group {0:?}, which does not exist")]
    UnknownGroup(String),
    #[error("keys are changed only through admin.sock")]
    AdminOnly,
    #[error("that needs the daemon")]
    NeedsDaemon,
    #[error("{0}")]
    System(io::Error),
}

impl Error {
    /// The enclave's refusal that this is, if it is one.
    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused { refusal, .. } | Self::Launch(launch::Error::Refused(refusal, _)) => {
                Some(refusal)
            }
            _ => None,
        }
    }

    /// The form in which it is kept, and sent to a caller.
    pub fn to_problem(&self) -> Problem {
        Problem::new(self, self.refusal().cloned())
    }

    pub(crate) fn tpm(cause: impl ToString) -> Self {
        Self::Tpm(cause.to_string())
    }
}

impl From<platform::Error> for Error {
    fn from(error: platform::Error) -> Self {
        Self::Launch(error.into())
    }
}

impl Coded for Error {
    fn code(&self) -> Code {
        match self {
            Self::Refused { refusal, now } => refusal::explain(refusal, *now).0,
            Self::File(error) => error.code(),
            Self::Document(error) => error.code(),
            Self::Package(error) => error.code(),
            Self::Launch(error) => error.code(),
            Self::AfterFirmwareChange(cause) | Self::NotRenewed { cause, .. } => cause.code(),
            Self::StoredAtRisk { first, .. } => first.code(),
            Self::ServerAhead { .. } => Code::ClockMismatch,
            Self::ClockJump(_) => Code::ClockJump,
            Self::Tpm(_) | Self::TpmPassword(_) => Code::Tpm,
            Self::OtherCertificate => Code::WrongKind,
            Self::Locked(_) => Code::Busy,
            Self::NeedsFuses => Code::NeedsFuses,
            Self::EmulatedCpu | Self::TestClock => Code::WrongSilicon,
            Self::NotEnclaves(_) => Code::NotEnclaves,
            Self::BadEnclave { .. } => Code::Malformed,
            Self::OtherAuthor(_) => Code::OtherManufacturer,
            Self::EnclaveMissing { cause, .. } if cause.code() == Code::NewerVersion => {
                cause.code()
            }
            Self::EnclaveMissing { .. } => Code::EnclaveMissing,
            Self::ForeignEnclave(_) => Code::ForeignEnclave,
            Self::EnclaveFaulted(_) | Self::EnclaveEnded | Self::OutOfTurn => Code::EnclaveStopped,
            Self::EnclaveSilent(_) => Code::EnclaveStopped,
            Self::TooLarge { .. } => Code::TooLarge,
            Self::NoServer | Self::UnknownGroup(_) => Code::Usage,
            Self::NoQuote { .. } => Code::NoQuote,
            Self::Rejected { code, .. } => *code,
            Self::EnclavesCannotQuote => Code::Usage,
            Self::DamagedEnrolment(_) => Code::Malformed,
            Self::NoMembership(_) => Code::NoMembership,
            Self::ServerUnreachable { .. } | Self::TooSlow(_) => Code::ServerUnavailable,
            Self::SignerUnreachable { .. } => Code::SignerUnavailable,
            Self::NotInInventory(_) => Code::NotInInventory,
            Self::ErasedAhead { .. } => Code::ErasedAhead,
            Self::KeyGone => Code::Lapsed,
            Self::CannotMove => Code::OtherMachine,
            Self::NotAFunction => Code::NotAFunction,
            Self::UnknownEnclave(_) => Code::UnknownEnclave,
            Self::ReplacedEnclave(_) => Code::ReplacedEnclave,
            Self::NoTdx => Code::Cpu,
            Self::OldReader => Code::NotPostQuantum,
            Self::CannotKeepWarm => Code::Malformed,
            Self::FunctionStopped => Code::FunctionFailed,
            Self::NoReceiptKey | Self::StaleReceiptKey => Code::NoReceiptKey,
            Self::NoReceiptForCaller => Code::Policy,
            Self::CannotListen { .. } | Self::Socket { .. } => Code::CannotListen,
            Self::TooFewDescriptors { .. } | Self::CallerGone => Code::Environment,
            Self::AdminOnly => Code::NotPermitted,
            Self::NeedsDaemon => Code::DaemonNotRunning,
            Self::System(_) => Code::Environment,
        }
    }
}
