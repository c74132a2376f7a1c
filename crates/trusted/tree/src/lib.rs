//! A tree of files in memory, and the form in which a package holds one.
//!
//! [`Packed`] is what the developer packed. A [`View`] reads it by absolute paths. A [`Tree`]
//! starts from it and can be changed, within a budget. It may also hold the names of a volume's
//! files, and a state, which is the only part that can outlive the program.

#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod budget;
mod contents;
mod names;
mod nodes;
pub mod packed;
mod path;
mod state;
mod view;
pub mod volume;

use std::io::{self, ErrorKind};

pub use nodes::{Id, Kind, Listed, Medium, Stat, Tree};
pub use packed::Packed;
pub use path::{At, MAX_NAME, MAX_PATH};
pub use state::{BLOCK, Block, Outline, Unsaved};
pub use view::View;

/// Why the tree refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// Nothing has that name.
    NotFound,
    /// Something has that name already.
    Exists,
    /// It must be a folder.
    NotFolder,
    /// It must not be a folder.
    IsFolder,
    /// The folder must be empty.
    NotEmpty,
    /// The path is absolute, or leads out of the folder where it starts.
    Outside,
    /// The path passes too many links.
    Loop,
    /// The path, or a name in it, is too long.
    TooLong,
    /// The request makes no sense, as a NUL in a path or a folder inside itself.
    Invalid,
    /// The budget, or the heap, is spent.
    NoSpace,
    /// It is in a volume.
    ReadOnly,
    /// A name cannot move into or out of a state, and nothing in one has two.
    OtherMedium,
}

type Result<T = ()> = std::result::Result<T, Error>;

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::NotFound => ErrorKind::NotFound.into(),
            Error::Exists => ErrorKind::AlreadyExists.into(),
            Error::NotFolder => ErrorKind::NotADirectory.into(),
            Error::IsFolder => ErrorKind::IsADirectory.into(),
            Error::NotEmpty => ErrorKind::DirectoryNotEmpty.into(),
            Error::Outside => {
                Self::new(ErrorKind::PermissionDenied, "the path leads out of its packed folder")
            }
            Error::Loop => Self::other("too many levels of symbolic links"),
            Error::TooLong => ErrorKind::InvalidFilename.into(),
            Error::Invalid => ErrorKind::InvalidInput.into(),
            Error::NoSpace => ErrorKind::StorageFull.into(),
            Error::ReadOnly => ErrorKind::ReadOnlyFilesystem.into(),
            Error::OtherMedium => ErrorKind::CrossesDevices.into(),
        }
    }
}
