//! A package: an authenticator, then the payload that it unlocks.

use std::fmt;
use std::io::{self, Write};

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
    /// A sealed input, from the developer or a third party.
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
    /// The encoded authenticator: the first, if it is for several machines.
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
    /// The most bytes before the payload, for one machine.
    pub const MAX_HEAD: u64 = 16 + head::MAX_AUTHENTICATOR as u64;
    /// The longest function package.
    pub const MAX_FUNCTION: u64 = protocol::function::MAX_MODULE as u64 + 2 * Self::MAX_HEAD;

    /// Splits `bytes`. They may be just the start of the file, if the payload is not needed.
    pub fn parse(bytes: &'a [u8]) -> io::Result<Self> {
        let mut payload = bytes;
        let all = head::read_all(&mut payload)?;
        let rest: usize = all[1..].iter().map(|other| 4 + other.len()).sum();
        let end = bytes.len() - payload.len() - rest;
        let authenticator = &bytes[end - all[0].len()..end];
        let (_, parsed) = Authenticator::read(authenticator).map_err(crate::head::unreadable)?;
        Ok(Self { authenticator, header: parsed.header, payload })
    }

    /// What the payload says it is, if that is one of these kinds.
    pub fn kind(&self) -> Option<PayloadKind> {
        match *self.payload.first_chunk()? {
            SignedImage::MAGIC => Some(PayloadKind::Program),
            sealed::WORKLOAD => Some(PayloadKind::Function),
            sealed::INPUT | sealed::request::MAGIC => Some(PayloadKind::Input),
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
