//! The developer's signing key, and the keys that derive from it.
//!
//! A package's key comes from its id, and an input's from its salt, so there is nothing more to keep.

use std::path::Path;

use disk::Access;
use encryptor::PackageFile;
use image::{Author, SigningKey};
use protocol::Bytes;
use sealed::{Envelope, PackageKey};
use surname::{HashKey, Strength};
use unlock::PayloadKey;
use zeroize::Zeroizing;

use crate::{Error, Result, StoredKey, random};

/// The random half of a package's id.
const SALT: usize = 16;

/// The holder of a signing key. It names the author of each package, and opens their results.
pub struct Developer {
    pub(crate) author: Author,
}

/// How a key signs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheme {
    /// For any CPU.
    #[default]
    Rsa,
    /// Signs 1,024 packages, for emulated CPUs alone. Its file counts them: never copy it.
    Hash,
    /// As [`Self::Hash`], and meant to stand up to a quantum computer.
    HashPq,
}

impl Developer {
    /// Makes an RSA key that lives in memory alone. Once it is dropped, no result of its packages opens.
    pub fn generate() -> Self {
        Self { author: Author::Rsa(SigningKey::generate()) }
    }

    /// Makes a key in a new file. An existing file is never replaced.
    pub fn create(path: &Path, scheme: Scheme) -> Result<Self> {
        let author = match scheme {
            Scheme::Hash => Author::Hash(HashKey::generate(path, Strength::Classical)?),
            Scheme::HashPq => Author::Hash(HashKey::generate(path, Strength::PostQuantum)?),
            Scheme::Rsa => {
                let key = SigningKey::generate();
                disk::create(path, Access::Private, key.to_pem().as_bytes())?;
                Author::Rsa(key)
            }
        };
        Ok(Self { author })
    }

    /// Reads a key from [`Self::create`], or an RSA key of 3072 bits with exponent 3.
    ///
    /// [`StoredKey`] also takes one with a passphrase, or from memory.
    pub fn load(path: &Path) -> Result<Self> {
        StoredKey::load(path)?.open(None)
    }

    /// How the key signs.
    pub fn scheme(&self) -> Scheme {
        Scheme::of(self.hash_key().map(HashKey::strength))
    }

    /// MRSIGNER of this developer's programs.
    pub fn mrsigner(&self) -> [u8; 32] {
        self.author.mrsigner()
    }

    /// How many more programs the key can sign, if it has a limit.
    pub fn signatures_left(&self) -> Result<Option<u32>> {
        Ok(self.hash_key().map(HashKey::signatures_left).transpose()?)
    }

    /// Fails unless this key made the package's id. Sealing and opening both start with this check.
    pub fn check_own(&self, package: &PackageFile) -> Result<()> {
        self.package_key(&package.contents()?.package.header.package).map(drop)
    }

    /// A new id, and its key. The id is random bytes, and a tag by which this key knows them again.
    pub(crate) fn new_package(&self) -> (Bytes<32>, PackageKey) {
        let id = self.package_id(&random()[..SALT]);
        (id, self.derive_package_key(&id))
    }

    pub(crate) fn package_key(&self, id: &Bytes<32>) -> Result<PackageKey> {
        if self.package_id(&id.0[..SALT]) != *id {
            return Err(Error::WrongKey);
        }
        Ok(self.derive_package_key(id))
    }

    /// The payload key of a sealed input, which opens its result too.
    pub(crate) fn input_key(&self, input: &Envelope) -> PayloadKey {
        PayloadKey::new(unlock::hash("bellerophon input kappa", &[&self.secret(), &input.salt]))
    }

    fn package_id(&self, salt: &[u8]) -> Bytes<32> {
        let mut id = unlock::hash("bellerophon package id", &[&self.secret(), salt]);
        id[..SALT].copy_from_slice(salt);
        Bytes(id)
    }

    fn derive_package_key(&self, id: &Bytes<32>) -> PackageKey {
        PackageKey::new(unlock::hash("bellerophon package key", &[&self.secret(), &id.0]))
    }

    fn secret(&self) -> Zeroizing<Vec<u8>> {
        Zeroizing::new(match &self.author {
            Author::Rsa(key) => key.to_pem().as_bytes().into(),
            Author::Hash(key) => key.expose().into(),
        })
    }

    fn hash_key(&self) -> Option<&HashKey> {
        if let Author::Hash(key) = &self.author { Some(key) } else { None }
    }
}

impl Scheme {
    /// `rsa`, `hash` or `hash-pq`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rsa => "rsa",
            Self::Hash => "hash",
            Self::HashPq => "hash-pq",
        }
    }

    pub(crate) fn of(strength: Option<Strength>) -> Self {
        match strength {
            None => Self::Rsa,
            Some(Strength::Classical) => Self::Hash,
            Some(Strength::PostQuantum) => Self::HashPq,
        }
    }
}
