//! A hash-based key, whose file counts the leaves that it has used.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use disk::{Access, Document, FileKind, Secret};
use failure::Failure;
use serde::{Deserialize, Serialize};

use crate::winternitz::{self, Classical, LEAVES, PostQuantum, Signer, Tree};
use crate::{Error, Surnaming};

/// What a hash-based key stands up to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strength {
    /// 128 bits against an ordinary computer.
    Classical,
    /// 128 bits against a quantum one too.
    PostQuantum,
}

/// A key that authorises 1,024 messages, each only once its file says so.
pub struct HashKey {
    path: PathBuf,
    file: KeyFile,
    tree: Box<dyn Signer + Send + Sync>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyFile {
    strength: Strength,
    secret: Secret,
    used: u32,
}

impl Document for KeyFile {
    const KIND: &str = "hash key";
    const ABOUT: &str = "Signs 1,024 times. NEVER copy, edit or restore this file: a leaf that is used twice allows forgery.";
    const ACCESS: Access = Access::Private;
}

impl Strength {
    /// The bytes in a token.
    pub fn token_len(self) -> usize {
        match self {
            Self::Classical => winternitz::token_len::<Classical>(),
            Self::PostQuantum => winternitz::token_len::<PostQuantum>(),
        }
    }

    /// The strength whose tokens have `length` bytes.
    pub fn with_token_len(length: usize) -> Option<Self> {
        [Self::Classical, Self::PostQuantum].into_iter().find(|it| it.token_len() == length)
    }
}

impl HashKey {
    /// The kind of file that holds one.
    pub fn file_kind() -> FileKind {
        FileKind::document::<KeyFile>()
    }

    /// Makes a key in a new file.
    pub fn generate(path: &Path, strength: Strength) -> Result<Self, Error> {
        KeyFile { strength, secret: Secret::generate(), used: 0 }.create(path)?;
        Self::load(path)
    }

    /// Reads a key and builds its tree, which takes about a tenth of a second.
    pub fn load(path: &Path) -> Result<Self, Error> {
        if path.metadata().is_ok_and(|file| !file.is_file()) {
            return Err(Error::NotAFile);
        }
        let file = KeyFile::load(path)?;
        let secret = file.secret.expose();
        if secret.len() != 32 {
            return Err(Error::BadSecret(path.into()));
        }
        let tree: Box<dyn Signer + Send + Sync> = match file.strength {
            Strength::Classical => Box::new(Tree::<Classical>::new(secret)),
            Strength::PostQuantum => Box::new(Tree::<PostQuantum>::new(secret)),
        };
        Ok(Self { path: path.into(), file, tree })
    }

    /// Whether it is meant to stand up to a quantum computer.
    pub fn strength(&self) -> Strength {
        self.file.strength
    }

    /// The secret itself, to derive other keys from.
    pub fn expose(&self) -> &[u8] {
        self.file.secret.expose()
    }

    /// How many more messages it can authorise, by its file.
    pub fn signatures_left(&self) -> Result<u32, Error> {
        Ok(LEAVES.saturating_sub(KeyFile::load(&self.path)?.used))
    }

    /// Makes the token of `message`, with a leaf that is never used again.
    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(self.tree.token(self.take_leaf()?, message))
    }

    /// Returns only once the disk says that the leaf is used.
    fn take_leaf(&self) -> Result<u32, Error> {
        let cannot = |cause| Error::CannotLock(self.path.clone(), cause);
        // Saving replaces the file. So a link to it would keep the old count, and its folder has the lock.
        let path = self.path.canonicalize().map_err(cannot)?;
        let folder = File::open(path.parent().unwrap_or(&path)).map_err(cannot)?;
        folder.lock().map_err(cannot)?;
        if path.metadata().map_err(cannot)?.nlink() != 1 {
            return Err(Error::HardLink(self.path.clone()));
        }
        let mut file = KeyFile::load(&path)?;
        if (file.strength, file.secret.expose()) != (self.strength(), self.expose()) {
            return Err(Error::Replaced(self.path.clone()));
        }
        let leaf = file.used;
        if leaf >= LEAVES {
            return Err(Error::UsedUp(self.path.clone()));
        }
        file.used += 1;
        disk::sweep(&path);
        file.save(&path)?;
        Ok(leaf)
    }
}

impl Surnaming for HashKey {
    type Token = Vec<u8>;
    type Id = Vec<u8>;

    fn id(&self) -> Vec<u8> {
        self.tree.id()
    }

    fn authorize(&self, message: &[u8]) -> Result<Vec<u8>, Failure> {
        Ok(self.sign(message)?)
    }

    fn surname(message: &[u8], token: &Vec<u8>) -> Option<Vec<u8>> {
        match Strength::with_token_len(token.len())? {
            Strength::Classical => winternitz::surname::<Classical>(message, token),
            Strength::PostQuantum => winternitz::surname::<PostQuantum>(message, token),
        }
    }
}
