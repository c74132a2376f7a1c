//! The folder in which a host keeps a program's state: a `root`, and a file for each block.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use disk::Access;
use hex::FromHex;

use crate::{Error, Result};

const ROOT: &str = "root";

pub type Name = [u8; 32];

pub struct StateFolder {
    path: PathBuf,
    /// Locked, since two programs would remove each other's blocks.
    folder: File,
    blocks: HashSet<Name>,
}

impl StateFolder {
    /// Makes it if it is not there. It changes nothing in one that is.
    pub fn open(path: &Path) -> Result<Self> {
        disk::create_dir(path, Access::Private)?;
        let unread = disk::Error::io("read", path);
        let folder = File::open(path).map_err(&unread)?;
        folder.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::StateInUse(path.into()),
            TryLockError::Error(cause) => unread(cause).into(),
        })?;
        let (mut blocks, mut has_others) = (HashSet::new(), false);
        for entry in path.read_dir().map_err(&unread)? {
            let name = entry.map_err(&unread)?.file_name();
            match Name::from_hex(name.as_encoded_bytes()) {
                Ok(block) => drop(blocks.insert(block)),
                Err(_) if name == "lost+found" || name.as_encoded_bytes().starts_with(b".") => {}
                Err(_) => has_others = true,
            }
        }
        // A new state gets its root before any block. To the program, no root means a new one.
        match path.join(ROOT).metadata() {
            Ok(root) if root.len() == 0 => Err(Error::NoStateRoot(path.into())),
            Err(_) if !blocks.is_empty() => Err(Error::NoStateRoot(path.into())),
            Err(_) if has_others => Err(Error::NotAState(path.into())),
            _ => Ok(Self { path: path.into(), folder, blocks }),
        }
    }

    /// Empty if there is none yet.
    pub fn root(&self) -> Result<Vec<u8>> {
        let path = self.path.join(ROOT);
        match path.try_exists().map_err(disk::Error::io("read", &path))? {
            true => Ok(disk::read(&path, 2 << 30)?),
            false => Ok(Vec::new()),
        }
    }

    pub fn get(&self, block: &Name) -> Result<Vec<u8>> {
        Ok(disk::read(&self.path_of(block), 1 << 20)?)
    }

    /// No root names it yet, so one that is cut off does no harm.
    pub fn put(&mut self, block: &Name, bytes: &[u8]) -> Result<()> {
        let path = self.path_of(block);
        self.blocks.insert(*block);
        let written = File::create(&path)
            .and_then(|mut it| it.write_all(bytes).and_then(|()| it.sync_data()));
        Ok(written.map_err(disk::Error::io("write", &path))?)
    }

    pub fn commit(&mut self, blocks: &[Name], root: &[u8]) -> Result<()> {
        // The blocks' names must be on the disk before the root that needs them.
        self.folder.sync_all().map_err(disk::Error::io("write", &self.path))?;
        disk::write(&self.path.join(ROOT), Access::Private, |out| out.write_all(root))?;
        let before = std::mem::replace(&mut self.blocks, blocks.iter().copied().collect());
        for unused in before.difference(&self.blocks) {
            // The next run finds any that is left.
            let _ = fs::remove_file(self.path_of(unused));
        }
        Ok(())
    }

    fn path_of(&self, block: &Name) -> PathBuf {
        self.path.join(hex::encode(block))
    }
}
