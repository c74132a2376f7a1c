//! The errors that calls give, with WASI's names and numbers.

use std::io::{self, ErrorKind};

pub type Answer<T = ()> = Result<T, Errno>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errno {
    Again = 6,
    Badf = 8,
    Exist = 20,
    Fault = 21,
    Intr = 27,
    Inval = 28,
    Io = 29,
    Isdir = 31,
    Loop = 32,
    Mfile = 33,
    Nametoolong = 37,
    Noent = 44,
    Nospc = 51,
    Notdir = 54,
    Notempty = 55,
    Notsock = 57,
    Notsup = 58,
    Overflow = 61,
    Perm = 63,
    Pipe = 64,
    Rofs = 69,
    Spipe = 70,
    Xdev = 75,
    Notcapable = 76,
}

/// Fails with `errno` unless the condition `holds`.
pub fn require(holds: bool, errno: Errno) -> Answer {
    if holds { Ok(()) } else { Err(errno) }
}

impl From<tree::Error> for Errno {
    fn from(error: tree::Error) -> Self {
        match error {
            tree::Error::NotFound => Self::Noent,
            tree::Error::Exists => Self::Exist,
            tree::Error::NotFolder => Self::Notdir,
            tree::Error::IsFolder => Self::Isdir,
            tree::Error::NotEmpty => Self::Notempty,
            tree::Error::Outside => Self::Perm,
            tree::Error::Loop => Self::Loop,
            tree::Error::TooLong => Self::Nametoolong,
            tree::Error::Invalid => Self::Inval,
            tree::Error::NoSpace => Self::Nospc,
            tree::Error::ReadOnly => Self::Rofs,
            tree::Error::OtherMedium => Self::Xdev,
        }
    }
}

/// The host picks only among the errors that a stream can have.
impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::WouldBlock => Self::Again,
            ErrorKind::Interrupted => Self::Intr,
            ErrorKind::StorageFull => Self::Nospc,
            ErrorKind::BrokenPipe => Self::Pipe,
            _ => Self::Io,
        }
    }
}
