//! A stored package's authenticators for epochs whose keys have not arrived.
//!
//! Each is one that the host could have had made at any time, and none opens after the package's
//! expiry. So a reserve gives a thief nothing that the package did not.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use disk::Access;
use format::Unreadable;
use launch::Host;
use protocol::wire::Codec;
use protocol::{Major, Timestamp};

use super::file::StoredFile;
use crate::Result;

const FOLDER: &str = "reserves";
const WIRE: Codec = Codec(format::RESERVE);
/// Far more than the epochs of any reserve need.
const MAX_SIZE: u64 = 4 << 20;
/// An outage of up to this many epochs ends with every package open at once.
const UNBROKEN: u32 = 8;

/// The authenticators of one package, by epoch. Its file is named for the package and its expiry.
pub struct Reserve {
    path: PathBuf,
    authenticators: BTreeMap<Major, Vec<u8>>,
}

impl Reserve {
    pub fn load(host: &Host, package: &StoredFile) -> Result<Self> {
        let path = host.join(FOLDER).join(format!("{}-{}", package.header.expires.0, package.id));
        Self::read(path)
    }

    fn read(path: PathBuf) -> Result<Self> {
        let bytes = if path.exists() { disk::read(&path, MAX_SIZE)? } else { Vec::new() };
        let authenticators = match WIRE.decode(&bytes) {
            Ok((_, authenticators)) => authenticators,
            Err(Unreadable::Newer(newer)) => return Err(disk::Error::Newer { path, newer }.into()),
            // It is made again, if the package's key is still there.
            Err(Unreadable::Damaged) => BTreeMap::new(),
        };
        Ok(Self { path, authenticators })
    }

    pub fn get(&self, major: Major) -> Option<&[u8]> {
        self.authenticators.get(&major).map(Vec::as_slice)
    }

    pub fn epochs(&self) -> impl Iterator<Item = Major> {
        self.authenticators.keys().copied()
    }

    /// Adds `made`, durably, and forgets the epochs before `held`.
    pub fn extend(&mut self, made: Vec<(Major, Vec<u8>)>, held: Major) -> Result<()> {
        if made.is_empty() {
            return Ok(());
        }
        // Erasure and renewal each load a reserve, and neither may drop what the other has added.
        static WRITING: Mutex<()> = Mutex::new(());
        let _writing = WRITING.lock();
        self.authenticators.extend(Self::read(self.path.clone())?.authenticators);
        self.authenticators.retain(|major, _| *major >= held);
        self.authenticators.extend(made);
        disk::create_dir(self.path.parent().expect("it is in the folder"), Access::Public)?;
        let bytes = WIRE.encode(&self.authenticators);
        Ok(disk::write(&self.path, Access::Public, |out| out.write_all(&bytes))?)
    }
}

/// The epochs from `first` to `last` that a reserve covers: each of the first few, and then ever
/// fewer. So its size is logarithmic, and a package waits at most as long again as the outage lasted.
pub fn epochs(first: Major, last: Major) -> impl Iterator<Item = Major> {
    let doubling = std::iter::successors(Some(UNBROKEN), |step| step.checked_mul(2));
    let all = (0..UNBROKEN).chain(doubling).map_while(move |step| first.0.checked_add(step));
    all.map(Major).take_while(move |major| *major < last).chain((first <= last).then_some(last))
}

/// Removes the reserves of what expired by `horizon`.
pub fn sweep(host: &Host, horizon: Timestamp) {
    let dir = host.join(FOLDER);
    disk::sweep(&dir.join("*"));
    for entry in dir.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let expires = name.to_str().and_then(|name| name.split_once('-')?.0.parse().ok());
        if expires.is_some_and(|expires| Timestamp(expires) <= horizon) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_jobs_that_loaded_one_reserve_both_keep_what_they_add() {
        let dir = tempfile::tempdir().unwrap();
        let load = || Reserve::read(dir.path().join("reserve")).unwrap();
        for (mut reserve, epoch) in [(load(), 2), (load(), 3)] {
            reserve.extend(vec![(Major(epoch), vec![0])], Major(1)).unwrap();
        }
        assert_eq!(Vec::from_iter(load().epochs()), [Major(2), Major(3)]);
    }

    #[test]
    fn a_reserve_covers_the_next_epochs_then_ever_fewer_and_always_the_last() {
        let of = |first, last| Vec::from_iter(epochs(Major(first), Major(last)).map(|it| it.0));
        assert_eq!(of(10, 60), [10, 11, 12, 13, 14, 15, 16, 17, 18, 26, 42, 60]);
        assert_eq!((of(10, 11), of(10, 10), of(10, 9)), (vec![10, 11], vec![10], vec![]));
        assert_eq!(of(0, u32::MAX).len(), 38);
    }
}
