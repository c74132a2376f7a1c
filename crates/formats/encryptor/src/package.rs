//! A package: an authenticator, then the payload that it unlocks.

use std::fmt;
use std::io::{self, Write};

use format::Unreadable;
use image::{Error, SignedImage};
use protocol::authenticator::{Authenticator, Header};
use sealed::head;

/// What an authenticator unlocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PayloadKind {
    /// A [`SignedImage`].
    Program,
    /// An encrypted WebAssembly workload.
    Function,
    /// A sealed input.
    Input,
}

impl fmt::Display for PayloadKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Program => "a program's package",
            Self::Function => "a function package",
            Self::Input => "a sealed input",
        })
    }
}

/// A package's two parts. The first can be replaced without touching the second.
pub struct Package<'a> {
    /// The encoded authenticator.
    pub authenticator: &'a [u8],
    /// What the authenticator claims. Only an enclave can check it.
    pub header: Header,
    /// What it unlocks.
    pub payload: &'a [u8],
}

impl<'a> Package<'a> {
    /// The first bytes of a package.
    pub const MAGIC: [u8; 8] = head::MAGIC;
    /// The longest package.
    pub const MAX_SIZE: u64 = image::MAX_MEASURED_SIZE + (1 << 20);
    /// The most bytes before the payload.
    pub const MAX_HEAD: u64 = 16 + head::MAX_AUTHENTICATOR as u64;
    /// The longest function package.
    pub const MAX_FUNCTION: u64 = protocol::function::MAX_MODULE as u64 + 2 * Self::MAX_HEAD;

    /// Splits `bytes`. They may be just the start of the file, if the payload is not needed.
    pub fn parse(bytes: &'a [u8]) -> io::Result<Self> {
        let mut payload = bytes;
        let length = head::read(&mut payload)?.len();
        let authenticator = &bytes[..bytes.len() - payload.len()];
        let authenticator = &authenticator[authenticator.len() - length..];
        match Authenticator::read(authenticator) {
            Ok((_, parsed)) => Ok(Self { authenticator, header: parsed.header, payload }),
            Err(Unreadable::Damaged) => Err(io::Error::other("its authenticator does not parse")),
            Err(newer) => Err(io::Error::other(newer)),
        }
    }

    /// What the payload says it is.
    pub fn kind(&self) -> Option<PayloadKind> {
        match *self.payload.first_chunk()? {
            SignedImage::MAGIC => Some(PayloadKind::Program),
            sealed::WORKLOAD => Some(PayloadKind::Function),
            sealed::INPUT => Some(PayloadKind::Input),
            _ => None,
        }
    }

    /// The enclave in the payload.
    pub fn enclave(&self) -> Result<SignedImage<'a>, Error> {
        SignedImage::parse(self.payload)
    }

    /// Writes all that goes before the payload.
    pub fn write_head(out: &mut dyn Write, authenticator: &[u8]) -> io::Result<()> {
        head::write(out, authenticator)
    }
}
