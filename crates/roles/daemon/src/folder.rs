//! The files in a host's folder that only its daemon uses.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use disk::{Access, Document};
use documents::Membership;
use encryptor::Package;
use format::Unreadable;
use image::SignedImage;
use launch::Host;
use protocol::Bytes;
use protocol::enclave::File;
use rustix::fs::{FallocateFlags, fallocate};

use crate::{Error, Result};

/// Room for the largest file of keys, and for both of them to grow to that size.
const BALLAST: u64 = 3 * protocol::wire::MAX_FRAME as u64;
const BALLAST_STEP: usize = 64 << 10;

/// Where one of the keystore's files lies.
pub fn keystore_path(host: &Host, file: File) -> PathBuf {
    host.join(Host::KEYSTORE).join(match file {
        File::Anchor => "anchor",
        File::Keys(false) => "keys-0",
        File::Keys(true) => "keys-1",
        File::ReceiptKey(false) => "receipt-0",
        File::ReceiptKey(true) => "receipt-1",
    })
}

/// A change to the keystore writes to the TPM before the disk, so each try on a bad disk would wear it.
pub fn check_keystore_has_room(host: &Host) -> Result<()> {
    disk::create_dir(&host.join(Host::KEYSTORE), Access::Private)?;
    Ok(disk::check_room(&host.join(Host::KEYSTORE), protocol::wire::MAX_FRAME)?)
}

/// Makes a change to the keystore. If the disk is full, it gets the room that was kept for it.
pub(crate) fn with_room<T>(host: &Host, change: impl FnOnce() -> Result<T>) -> Result<T> {
    let ballast = host.join(Host::KEYSTORE).join("ballast");
    let room = check_keystore_has_room(host).or_else(|full| {
        tracing::warn!("{full}");
        std::fs::remove_file(&ballast).map_err(|_| full)?;
        check_keystore_has_room(host)
    });
    let outcome = room.and_then(|()| change());
    // As much of it as there is room for.
    if let Ok(file) = OpenOptions::new().create(true).append(true).mode(0o600).open(ballast) {
        let mut steps = (file.metadata().map_or(0, |it| it.len())..BALLAST).step_by(BALLAST_STEP);
        let _ = steps
            .try_for_each(|at| fallocate(&file, FallocateFlags::empty(), at, BALLAST_STEP as u64));
    }
    outcome
}

/// The stored form of one of the manufacturer's enclaves.
pub fn enclave(host: &Host, name: &str) -> Result<Vec<u8>> {
    read_enclave(&enclave_path(host, name))
}

/// MRENCLAVE of the receipt enclave, if one is installed.
pub fn receipt_enclave(host: &Host) -> Option<Bytes<32>> {
    with_enclave(host, "receipt", |signed| Ok(Bytes(signed.sigstruct.enclavehash))).ok()
}

pub(crate) fn enclave_path(host: &Host, name: &str) -> PathBuf {
    image::stored::path(&host.join(Host::ENCLAVES), name)
}

/// Hands `work` the enclave `name`, parsed.
pub(crate) fn with_enclave<T>(
    host: &Host,
    name: &str,
    work: impl FnOnce(&SignedImage) -> Result<T>,
) -> Result<T> {
    let missing = |cause| Error::EnclaveMissing { name: name.into(), cause: Box::new(cause) };
    let path = enclave_path(host, name);
    let stored = read_enclave(&path).map_err(missing)?;
    work(&parse_enclave(&path, &stored).map_err(missing)?)
}

pub(crate) fn read_enclave(path: &Path) -> Result<Vec<u8>> {
    Ok(disk::read_marked(path, &SignedImage::MAGIC, Package::MAX_SIZE)?)
}

pub(crate) fn parse_enclave<'a>(path: &Path, stored: &'a [u8]) -> Result<SignedImage<'a>> {
    if let Err(Unreadable::Newer(newer)) = SignedImage::version(stored) {
        return Err(disk::Error::Newer { path: path.into(), newer }.into());
    }
    SignedImage::parse(stored).map_err(|cause| Error::BadEnclave { path: path.into(), cause })
}

pub(crate) fn membership(host: &Host) -> Result<Membership> {
    let path = host.join(Host::MEMBERSHIP);
    if path.exists() { Ok(Membership::load(&path)?) } else { Err(Error::NoMembership(path)) }
}

/// An enclave takes a file that it cannot read for no keystore, and provisioning would replace it.
pub(crate) fn check_keystore_versions(host: &Host) -> Result<()> {
    let formats = [
        (File::Anchor, format::ANCHOR),
        (File::Keys(false), format::KEYSTORE),
        (File::Keys(true), format::KEYSTORE),
    ];
    for (file, format) in formats {
        let path = keystore_path(host, file);
        let start = disk::read_start(&path, 1).unwrap_or_default();
        if let Err(Unreadable::Newer(newer)) = format.split(&start) {
            return Err(disk::Error::Newer { path, newer }.into());
        }
    }
    Ok(())
}
