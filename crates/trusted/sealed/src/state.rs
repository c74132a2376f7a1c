//! An app's state: blocks that never change, under one root that is replaced whole.
//!
//! Each block has a random key of its own, which only the root holds. So no block fits in another's
//! place, and a root stands for exactly one commit.

use std::io::{self, Read, Write};

use unlock::hash;
use zeroize::Zeroizing;

use crate::app::VersionKey;
use crate::{Opener, Sealer, head, random};

/// The first bytes of a root.
pub const MAGIC: [u8; 8] = *b"BLRPHSTA";

/// The key of one block.
pub type BlockKey = [u8; 32];

/// A root that has yet to be opened.
pub struct Root<'a> {
    /// The app's version that wrote it.
    pub version: u16,
    salt: [u8; 32],
    sealed: &'a [u8],
}

impl<'a> Root<'a> {
    /// Encrypts the list of a state's files and their blocks' keys.
    pub fn seal(app: &VersionKey, outline: &[u8]) -> io::Result<Vec<u8>> {
        let (mark, salt) = (head::latest_mark(MAGIC, format::STATE), random()?);
        seal(
            &root_key(app, &salt),
            [&mark[..], &app.version().to_le_bytes(), &salt].concat(),
            outline,
        )
    }

    /// Splits what [`Self::seal`] made.
    pub fn parse(mut bytes: &'a [u8]) -> io::Result<Self> {
        head::read_version(&mut bytes, MAGIC, format::STATE)?;
        let version = u16::from_le_bytes(head::take(&mut bytes)?);
        Ok(Self { version, salt: head::take(&mut bytes)?, sealed: bytes })
    }

    /// Decrypts it, with the key of its version.
    pub fn open(&self, app: &VersionKey) -> io::Result<Zeroizing<Vec<u8>>> {
        open_block(&root_key(app, &self.salt), self.sealed)
    }
}

/// Encrypts a block under a new key.
pub fn seal_block(plain: &[u8]) -> io::Result<(BlockKey, Vec<u8>)> {
    let key = random()?;
    Ok((key, seal(&key, Vec::new(), plain)?))
}

/// Decrypts the whole of a block.
pub fn open_block(key: &BlockKey, sealed: &[u8]) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut plain = Zeroizing::new(Vec::with_capacity(sealed.len()));
    Opener::new(key, sealed).read_to_end(&mut plain).map(|_| plain)
}

/// What the host calls a block.
pub fn block_name(key: &BlockKey) -> [u8; 32] {
    hash("bellerophon block name", &[key])
}

fn root_key(app: &VersionKey, salt: &[u8; 32]) -> Zeroizing<[u8; 32]> {
    hash("bellerophon state key", &[app.expose(), salt]).into()
}

fn seal(key: &[u8; 32], start: Vec<u8>, plain: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = Sealer::new(key, start);
    stream.write_all(plain)?;
    stream.finish()
}
