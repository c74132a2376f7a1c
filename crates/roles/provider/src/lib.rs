//! A provider's key, its inventory of machines, and its signer.

#![forbid(unsafe_code)]

mod compat;
mod signer;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use disk::{Access, Document, Secret};
use documents::{Membership, ProviderFile, time};
use failure::{Code, Coded};
use p256::ecdsa::SigningKey;
use p256::elliptic_curve::Generate;
use protocol::{Bytes, CpuId, Period, PoolName, Provider, PublicKey};
use serde::{Deserialize, Serialize};

#[doc(hidden)]
pub use compat::{Office, serve};
pub use signer::{Declined, Until, ask, probe};

/// Why a provider's folder cannot be used or changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence says what it is")]
pub enum Error {
    #[error(transparent)]
    File(#[from] disk::Error),
    #[error("the key in {} is damaged", .0.display())]
    DamagedKey(PathBuf),
    #[error("CPU {0} is not in the inventory")]
    UnknownCpu(CpuId),
}

impl Coded for Error {
    fn code(&self) -> Code {
        match self {
            Self::File(error) => error.code(),
            Self::DamagedKey(_) => Code::Malformed,
            Self::UnknownCpu(_) => Code::UnknownCpu,
        }
    }
}

/// A provider's private folder: its key, and the machines that it owns.
pub struct Inventory {
    dir: PathBuf,
    key: SigningKey,
    minor: Period,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyFile {
    #[serde(with = "time::period")]
    minor: Period,
    signing_key: Secret,
}

/// One machine of the inventory, in a file named after its CPU.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    pool: Option<PoolName>,
    token: Secret,
}

impl Document for KeyFile {
    const KIND: &str = "provider key";
    const ABOUT: &str =
        "A provider's signing key. Whoever has it can make machines that pass as this provider's.";
    const ACCESS: Access = Access::Private;
}

impl Document for Entry {
    const KIND: &str = "inventory";
    const ABOUT: &str = "A machine that this provider owns.";
    const ACCESS: Access = Access::Private;
}

const KEY_FILE: &str = "provider-key.toml";
const INVENTORY: &str = "inventory";

impl Inventory {
    /// The public file in its folder.
    pub const PUBLIC_FILE: &str = "provider.toml";

    /// Makes a provider in `dir`.
    pub fn create(dir: &Path, minor: Period) -> Result<Self, Error> {
        disk::create_dir(dir, Access::Private)?;
        disk::create_dir(&dir.join(INVENTORY), Access::Private)?;
        let signing_key = Secret::new(SigningKey::generate().to_bytes().to_vec());
        KeyFile { minor, signing_key }.create(&dir.join(KEY_FILE))?;
        let inventory = Self::open(dir)?;
        ProviderFile { key: inventory.provider().key, minor }.save(&dir.join(Self::PUBLIC_FILE))?;
        Ok(inventory)
    }

    /// Opens the provider in `dir`.
    pub fn open(dir: &Path) -> Result<Self, Error> {
        let path = dir.join(KEY_FILE);
        let KeyFile { minor, signing_key } = KeyFile::load(&path)?;
        let key =
            SigningKey::from_slice(signing_key.expose()).map_err(|_| Error::DamagedKey(path))?;
        Ok(Self { dir: dir.into(), key, minor })
    }

    /// Its part of every identity.
    pub fn provider(&self) -> Provider {
        let point = self.key.verifying_key().to_sec1_point(true);
        let key =
            PublicKey(Bytes(point.as_bytes().try_into().expect("a compressed point has 33 bytes")));
        Provider { key, minor: self.minor }
    }

    /// Gives `cpu` its one role, as a machine or a member of `pool`, and a new token.
    ///
    /// The entry changes only once `deliver` has taken the membership.
    pub fn add<E: From<Error>>(
        &self,
        cpu: CpuId,
        pool: Option<PoolName>,
        signer: String,
        deliver: impl FnOnce(&Membership) -> Result<(), E>,
    ) -> Result<(), E> {
        let Provider { key, minor } = self.provider();
        let membership =
            Membership { provider_key: key, minor, pool, signer, token: Secret::generate() };
        deliver(&membership)?;
        let entry = Entry { pool: membership.pool, token: membership.token };
        Ok(entry.save(&self.entry_path(cpu)).map_err(Error::File)?)
    }

    /// Stops approving `cpu`. It keeps the keys that it has until they run out.
    pub fn remove(&self, cpu: CpuId) -> Result<(), Error> {
        let path = self.entry_path(cpu);
        let removed = fs::remove_file(&path);
        let durable = removed.and_then(|()| fs::File::open(self.dir.join(INVENTORY))?.sync_all());
        durable.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::UnknownCpu(cpu),
            _ => disk::Error::io("remove", &path)(error).into(),
        })
    }

    fn entry_path(&self, cpu: CpuId) -> PathBuf {
        self.dir.join(INVENTORY).join(format!("{cpu}.toml"))
    }
}
