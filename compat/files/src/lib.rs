//! The first release's files and failures. New programs use `bellerophon-disk`,
//! `bellerophon-documents` and `bellerophon-clock`, whose errors have types.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "each item is documented in its successor")]

mod card;
mod document;
pub mod time;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use disk::FileKind;

pub use card::Card;
pub use disk::{Access, Secret, sweep, why_not_a_document};
pub use document::Document;
pub use documents::{EMULATED_NOTICE, Enrolment, ManufacturerFile, Membership, ProviderFile};
pub use failure::{Failure, Kind};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

pub fn describe(bytes: &[u8]) -> Option<String> {
    FileKind::of(bytes).filter(|kind| *kind != FileKind::Empty).map(|kind| kind.to_string())
}

pub fn wrong_kind(path: &Path, bytes: &[u8], wanted: &str) -> Failure {
    disk::Error::wrong_kind(path, bytes, wanted).into()
}

pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    Ok(disk::read(path, limit)?)
}

pub fn read_marked(path: &Path, mark: &[u8], limit: u64) -> Result<Vec<u8>> {
    Ok(disk::read_marked(path, mark, limit)?)
}

pub fn read_start(path: &Path, length: u64) -> Result<Vec<u8>> {
    Ok(disk::read_start(path, length)?)
}

pub fn write(
    path: &Path,
    access: Access,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    disk::write(path, access, fill).map_err(passed_on)
}

pub fn write_file(
    path: &Path,
    access: Access,
    fill: impl FnOnce(&File) -> io::Result<()>,
) -> Result<()> {
    let new = disk::Replacement::begin(path, access)?;
    new.with_file(fill).and_then(|()| new.commit()).map_err(passed_on)
}

pub fn write_new(path: &Path, access: Access, bytes: &[u8]) -> Result<bool> {
    Ok(disk::write_new(path, access, bytes)?)
}

pub fn create_dir(path: &Path, access: Access) -> Result<()> {
    Ok(disk::create_dir(path, access)?)
}

pub fn check_owner(dir: &Path) -> Result<()> {
    Ok(disk::check_owner(dir)?)
}

pub fn check_room(dir: &Path, size: usize) -> Result<()> {
    Ok(disk::check_room(dir, size)?)
}

/// The [`Failure`] that a caller's `fill` put inside its error, if it did.
fn passed_on(error: disk::Error) -> Failure {
    let own = match &error {
        disk::Error::Io { cause, .. } => cause.get_ref().and_then(|it| it.downcast_ref()).cloned(),
        _ => None,
    };
    own.unwrap_or_else(|| error.into())
}
