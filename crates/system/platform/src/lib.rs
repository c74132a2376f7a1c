//! Loads and runs SGX enclaves, through Linux or on an emulated CPU.
//!
//! One loader drives either through [`Driver`], which is shaped like the
//! kernel's interface. The [`runner`] serves a program's calls to its host.

#![allow(unsafe_code)]

pub mod emulator;
mod huge_pages;
pub mod kernel;
mod loader;
mod memory;
pub mod runner;

use std::io;

use failure::{Code, Coded};
use sgx_isa::{ErrorCode, SecinfoFlags, Secs, Sigstruct};

pub use huge_pages::HugePages;
pub use loader::Enclave;

/// A CPU that can hold enclaves.
pub trait Driver: Send + Sync {
    /// ECREATE. The driver chooses the base address.
    fn create(&self, secs: Secs) -> Result<Box<dyn Device>, Error>;
}

/// One enclave, from ECREATE until it is dropped. Offsets count from its base.
pub trait Device: Send + Sync {
    /// The enclave's address in this process.
    fn base(&self) -> u64;
    /// EADD, and EEXTEND if the pages are measured.
    fn add_pages(&mut self, pages: Pages) -> Result<(), Error>;
    /// Permits the PROVISIONKEY attribute.
    fn allow_provisioning(&mut self) -> Result<(), Error>;
    /// EINIT. Only a hash-based signature has a `token`, and only the emulated CPU takes one.
    fn init(&mut self, sigstruct: &Sigstruct, token: &[u8]) -> Result<(), Error>;
    /// EMODPR: takes away every permission that is not in `keep`.
    fn restrict(&self, offset: u64, size: u64, keep: SecinfoFlags) -> Result<(), Error>;
    /// EENTER on the TCS at `tcs`. Returns at the next EEXIT or exception.
    ///
    /// # Safety
    ///
    /// An enclave can read and write all of this process. The caller trusts it
    /// not to, and passes only pointers that are valid for what it does with them.
    unsafe fn enter(&self, tcs: u64, registers: Registers) -> Result<Registers, Fault>;
}

/// RDI, RSI, RDX, R8 and R9, which cross the enclave's boundary both ways.
pub type Registers = [u64; 5];

/// A request to add pages.
#[derive(Clone, Copy)]
pub struct Pages<'a> {
    /// Where the first page goes.
    pub offset: u64,
    /// The length in bytes.
    pub size: u64,
    /// The pages' type and permissions.
    pub flags: SecinfoFlags,
    /// `size` bytes, or `None` for zeros. Measured pages must have some.
    pub content: Option<&'a [u8]>,
    /// Whether MRENCLAVE covers the content.
    pub measure: bool,
}

/// Why an enclave could not be built or changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// EINIT refused. Linux does not pass the CPU's reason on.
    #[error("the CPU refused the enclave: {}", match .0 {
        Some(ErrorCode::InvalidMeasurement) => "its pages are not the ones that were signed",
        Some(ErrorCode::InvalidAttribute) => "its attributes are not the ones that were signed",
        Some(_) => "its signature is not valid",
        None => "its signature does not match its pages or attributes",
    })]
    Refused(Option<ErrorCode>),
    /// The request breaks a rule of SGX.
    #[error("the CPU refused the enclave: {0}")]
    Invalid(&'static str),
    /// A device is absent or forbidden.
    #[error("{0}")]
    Unavailable(String),
    /// The operating system failed.
    #[error("cannot {action}: {source}")]
    System {
        /// What was being done.
        action: &'static str,
        /// What the system said.
        source: io::Error,
    },
}

impl Coded for Error {
    fn code(&self) -> Code {
        match self {
            Self::Refused(_) | Self::Invalid(_) => Code::Forged,
            Self::Unavailable(_) | Self::System { .. } => Code::Cpu,
        }
    }
}

impl Error {
    fn last_os(action: &'static str) -> Self {
        Self::System { action, source: io::Error::last_os_error() }
    }
}

/// Why an entry did not end with EEXIT.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// EENTER itself faulted.
    #[error("the thread cannot be entered: it is busy, has faulted, or is no thread")]
    Entry,
    /// #UD: an instruction that enclaves may not use, or a deliberate trap.
    #[error("an illegal instruction, such as a system call or a trap")]
    IllegalInstruction,
    /// #PF or #GP.
    #[error("a forbidden memory access, such as a stray pointer or a stack overflow")]
    Memory,
    /// Any other exception.
    #[error("a CPU exception")]
    Other,
}
