//! Why folders and variables cannot be packed.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use failure::{Code, Coded};
use tree::MAX_NAME;
use tree::packed::MAX_VARIABLE;

use super::MAX_DEPTH;

/// Why a folder or a variable cannot be packed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FilesError {
    /// A file or folder could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable {
        /// Which.
        path: PathBuf,
        /// Why.
        cause: io::Error,
    },
    /// What was given as a folder is not one.
    #[error("{} is not a folder; name the folder that holds it", .0.display())]
    NotAFolder(PathBuf),
    /// A FIFO, a socket or a device.
    #[error("{} is a FIFO, a socket or a device, which cannot be packed; move it out of the folder", .0.display())]
    Special(PathBuf),
    /// A link that the program could not follow.
    #[error("the link {} is absolute or leads out of the packed folder, so the program could not follow it; replace it with a copy, or with a relative link that stays inside", .0.display())]
    LinkLeaves(PathBuf),
    /// A file is not what it was when its folder was added.
    #[error("{} changed while it was being packed; try again when nothing writes to it", .0.display())]
    Changed(PathBuf),
    /// The program's path for a folder cannot be used.
    #[error(
        "a program cannot see a folder at {0:?}; give a path such as /data, with no `..` and no name over {MAX_NAME} bytes"
    )]
    BadGuestPath(String),
    /// Two folders have one path in the program.
    #[error("two folders would be at {0:?} in the program; give each a path of its own")]
    GuestPathTaken(String),
    /// A variable cannot be given to a program. This holds its name, up to any `=`.
    #[error("the variable {0:?} cannot be set; it needs a name without `=`, no NUL, and at most {kib} KiB in all", kib = MAX_VARIABLE >> 10)]
    BadVariable(String),
    /// A volume's name cannot be used.
    #[error("a volume's name has from 1 to 255 bytes")]
    BadVolumeName,
    /// A path is past a limit.
    #[error("{} is more than {MAX_DEPTH} names deep, or has a name over {MAX_NAME} bytes; shorten its path", .0.display())]
    PathTooLong(PathBuf),
    /// There are more of something than a package or a volume holds.
    #[error("a package or a volume holds at most {most} {what}; pack fewer")]
    TooMany {
        /// The limit.
        most: usize,
        /// What it counts.
        what: &'static str,
    },
    /// The whole is past its limit.
    #[error(
        "the files and variables take more than the limit of 1 GiB; pack fewer, and put large data in a volume"
    )]
    TooLarge,
}

impl Coded for FilesError {
    fn code(&self) -> Code {
        match self {
            Self::Unreadable { cause, .. } => match cause.kind() {
                ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename => {
                    Code::BadPath
                }
                _ => Code::Io,
            },
            Self::Changed(_) => Code::Io,
            Self::NotAFolder(_) | Self::Special(_) | Self::LinkLeaves(_) => Code::BadPath,
            Self::BadGuestPath(_)
            | Self::GuestPathTaken(_)
            | Self::BadVariable(_)
            | Self::BadVolumeName => Code::Usage,
            Self::PathTooLong(_) | Self::TooMany { .. } | Self::TooLarge => Code::TooLarge,
        }
    }
}
