//! The developer's signing key, and the keys that derive from it.
//!
//! A package's key comes from its id, and an input's from its salt, so there is nothing more to keep.
//! With an app they derive from its secret instead, and the signing key only signs.

use std::path::Path;

use disk::Access;
use encryptor::{Contents, PackageFile, Payload};
use image::{Author, SigningKey};
use protocol::Bytes;
use sealed::{Envelope, PackageKey};
use surname::{HashKey, Strength};
use unlock::PayloadKey;
use zeroize::Zeroizing;

use crate::signer::Signer;
use crate::{AppKey, Error, ExternalKey, Result, StoredKey, random};

/// The random half of a package's id.
const SALT: usize = 16;

/// The holder of a signing key. It names the author of each package, and opens their results.
pub struct Developer {
    pub(crate) signer: Signer,
    pub(crate) app: Option<AppKey>,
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
        Self::new(Author::Rsa(SigningKey::generate()))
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
        Ok(Self::new(author))
    }

    /// Reads a key from [`Self::create`], or an RSA key of 3072 bits with exponent 3.
    ///
    /// [`StoredKey`] also takes one with a passphrase, or from memory.
    pub fn load(path: &Path) -> Result<Self> {
        StoredKey::load(path)?.open(None)
    }

    /// Makes each package one of `app`, which must be this signer's.
    pub fn with_app(self, app: AppKey) -> Result<Self> {
        let is_own = app.public().signer.0 == self.mrsigner();
        is_own.then(|| Self { app: Some(app), ..self }).ok_or(Error::OtherSigner)
    }

    /// Packs for `app`, and has `sh` run `command` for each signature.
    ///
    /// The command reads the bytes to sign. It prints their PKCS #1 v1.5 signature with SHA-256,
    /// raw or in hex or Base64.
    pub fn signing_with(command: &str, key: ExternalKey, app: AppKey) -> Result<Self> {
        Self { signer: Signer::Command(key, command.into()), app: None }.with_app(app)
    }

    /// Seals, opens and discloses for the packages of `app`. It packs none.
    pub fn of_app(app: AppKey) -> Self {
        Self { signer: Signer::Absent(app.public().signer.0), app: Some(app) }
    }

    /// How the key signs.
    pub fn scheme(&self) -> Scheme {
        Scheme::of(self.hash_key().map(HashKey::strength))
    }

    /// Whether results and disclosures derive from an RSA key, which a quantum computer would find.
    pub fn rests_on_rsa(&self) -> bool {
        self.app.is_none() && self.scheme() == Scheme::Rsa
    }

    /// MRSIGNER of this developer's programs.
    pub fn mrsigner(&self) -> [u8; 32] {
        self.signer.mrsigner()
    }

    /// How many more programs the key can sign, if it has a limit.
    pub fn signatures_left(&self) -> Result<Option<u32>> {
        Ok(self.hash_key().map(HashKey::signatures_left).transpose()?)
    }

    /// Fails unless this key made the package's id. Sealing and opening both start with this check.
    pub fn check_own(&self, package: &PackageFile) -> Result<()> {
        self.own_key(package).map(drop)
    }

    pub(crate) fn own_key(&self, file: &PackageFile) -> Result<PackageKey> {
        let Contents { package, payload, .. } = file.contents()?;
        self.package_key(&package.header.package).map_err(|error| match payload {
            Payload::Program(_) | Payload::Function { .. } => error,
            other => file.is_not(&other, "a package").into(),
        })
    }

    pub(crate) fn new(author: Author) -> Self {
        Self { signer: Signer::Key(author), app: None }
    }

    /// A new id, and its key. The id is random bytes, and a tag by which this key knows them again.
    pub(crate) fn new_package(&self) -> (Bytes<32>, PackageKey) {
        let id = self.package_id(&random()[..SALT]);
        (id, self.derive_package_key(&id))
    }

    pub(crate) fn package_key(&self, id: &Bytes<32>) -> Result<PackageKey> {
        if self.package_id(&id.0[..SALT]) != *id {
            return Err(if self.app.is_some() { Error::OtherApp } else { Error::WrongKey });
        }
        Ok(self.derive_package_key(id))
    }

    /// Opens the result for a sealed input. With no second key, it is also that input's payload key.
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
        Zeroizing::new(match (&self.app, &self.signer) {
            (Some(app), _) => app.secret().into(),
            (_, Signer::Key(Author::Rsa(key))) => key.to_pem().as_bytes().into(),
            (_, Signer::Key(Author::Hash(key))) => key.expose().into(),
            _ => unreachable!("a developer with no key has an app"),
        })
    }

    fn hash_key(&self) -> Option<&HashKey> {
        if let Signer::Key(Author::Hash(key)) = &self.signer { Some(key) } else { None }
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
