//! Keeps the packages in a host's `packages` folder alive, until each expires.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use disk::Access;
use encryptor::Package;
use failure::Coded;
use launch::Host;
use protocol::enclave::{Request, Status};
use protocol::{Identity, Major, Target, Timestamp};

use crate::enclaves::Reader;
use crate::upkeep::Turn;
use crate::{Error, Result};

pub fn any(host: &Host) -> bool {
    host.join(Host::PACKAGES).read_dir().is_ok_and(|mut entries| entries.next().is_some())
}

/// Re-encrypts each stored package whose next key has arrived, or whose own epoch is over.
/// The error is that of the last one that failed.
pub fn renew_all(turn: &Turn, keys: &Status, now: Timestamp) -> Result<()> {
    let present = turn.enclaves.manufacturer.schedule.major_at(now);
    let to = keys.majors.last().map_or(present, |last| present.max(*last));
    let folder = turn.enclaves.host.join(Host::PACKAGES);
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut outcome = Ok(());
    // Hidden files are ones that are still being written.
    for entry in entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        let path = entry.path();
        // Its key may be erased next, so a passing fault must not be the last word.
        let renew = || renew(turn, &path, keys, to, now);
        match renew().or_else(|_| renew()).or_else(|_| renew()) {
            Ok(false) => {}
            Ok(true) => tracing::info!(package = ?path, "re-encrypted"),
            Err(cause) => {
                let error = Error::NotRenewed { path, cause: cause.into() };
                tracing::warn!(code = %error.code(), "{error}");
                outcome = Err(error);
            }
        }
    }
    outcome
}

fn renew(turn: &Turn, path: &Path, keys: &Status, to: Major, now: Timestamp) -> Result<bool> {
    // Renaming would replace a link, not the package behind it.
    let real = path.is_symlink().then(|| path.canonicalize()).transpose();
    let path = &real.map_err(Error::System)?.unwrap_or(path.into());
    if !path.is_file() {
        return Ok(false);
    }
    let mut head = Vec::new();
    let mut read = || {
        let file = File::open(path)?;
        (&file).take(Package::MAX_HEAD).read_to_end(&mut head)?;
        Ok::<_, io::Error>((file.metadata()?, file))
    };
    let (before, mut file) = read().map_err(Error::System)?;
    let Ok(Package { authenticator, header, payload }) = Package::parse(&head) else {
        return Ok(false);
    };
    let to = to.min(turn.enclaves.manufacturer.schedule.major_at(header.expires.minus(1)));
    if header.major >= to || now >= header.expires || !is_for(&header.identity, &keys.identity) {
        return Ok(false);
    }
    if !keys.majors.contains(&header.major) {
        return Err(Error::KeyGone);
    }

    let request = Request::Reencrypt { authenticator: authenticator.into(), to };
    let renewed = turn.ask(Reader::Reencryption, &request)?;
    let access = if before.mode() & 0o044 == 0 { Access::Private } else { Access::Public };
    disk::write(path, access, |out| {
        Package::write_head(out, &renewed)?;
        io::copy(&mut payload.chain(&mut file), out)?;
        let unchanged = version(&path.metadata()?) == version(&before);
        unchanged.then_some(()).ok_or(io::Error::other("it changed meanwhile"))
    })?;
    Ok(true)
}

fn is_for(package: &Identity, keys: &Identity) -> bool {
    let any_machine = Identity { target: Target::AnyMachine, ..keys.clone() };
    package == keys || *package == any_machine && keys.target.pool().is_none()
}

fn version(file: &Metadata) -> (u64, u64, i64, i64) {
    (file.ino(), file.len(), file.mtime(), file.mtime_nsec())
}
