//! A manufacturer's private folder, or a server's.

use std::path::{Path, PathBuf};

use disk::{Access, Document, FileKind};
use documents::Published;
use protocol::{Major, Manufacturer, Schedule, Silicon};

use crate::keys::bundle;
use crate::keys::vault::{FILE as VAULT, Vault};
use crate::{Error, Keys, Registry, Result, Settings, database};

/// A manufacturer's private folder, or that of a server with a delegation.
#[derive(Clone)]
#[non_exhaustive]
pub struct Folder {
    /// The path that it was opened by.
    pub dir: PathBuf,
    /// The public parameters.
    pub manufacturer: Manufacturer,
    /// Where its TPM and its registry are, and how its server listens.
    pub settings: Settings,
}

impl Folder {
    /// The file in it that developers and hosts are given.
    pub const PUBLIC_FILE: &str = "manufacturer.toml";

    /// Makes a new manufacturer in `dir`, with its keys under the TPM that `settings` name.
    pub fn create(
        dir: &Path,
        silicon: Silicon,
        schedule: Schedule,
        settings: Settings,
    ) -> Result<Self> {
        let (manufacturer, keys) = Keys::generate(silicon, schedule)?;
        if !dir.join(VAULT).exists() {
            disk::create_dir(dir, Access::Private)?;
            database::create_file(&settings.database, dir)?;
        }
        Self::install(dir, manufacturer, &keys, settings)
    }

    /// Puts a backup or delegation under this machine's TPM.
    ///
    /// In a folder that holds a delegation of the same manufacturer, it replaces just that, and
    /// no copy of the old one opens afterwards.
    pub fn restore(
        dir: &Path,
        bundle: &Path,
        recovery_key: &Path,
        settings: Settings,
    ) -> Result<Self> {
        let (manufacturer, keys) = bundle::read(bundle, recovery_key)?;
        let path = dir.join(VAULT);
        if !path.exists() {
            return Self::install(dir, manufacturer, &keys, settings);
        }
        let folder = Self::open(dir)?;
        if folder.manufacturer != manufacturer || keys.is_master() || folder.keys()?.is_master() {
            return Err(Error::WouldReplaceKeys(dir.into()));
        }
        Vault::to_write(&folder)?.replace(&keys)?;
        Ok(folder)
    }

    /// Opens the folder `dir`. The environment's settings override its own.
    pub fn open(dir: &Path) -> Result<Self> {
        let settings = Settings::load(&dir.join(Settings::FILE))?.overridden()?;
        Ok(Self {
            dir: dir.into(),
            manufacturer: Published::load(&dir.join(Self::PUBLIC_FILE))?.manufacturer,
            settings,
        })
    }

    /// The secrets, from the TPM.
    pub fn keys(&self) -> Result<Keys> {
        Vault::to_read(self)?.keys()
    }

    /// Erases a strict delegation's keys for the epochs before `present`, from every copy of this
    /// folder, and says whether it had any. It also finishes an erasure that was cut off.
    pub fn erase_before(&self, present: Major) -> Result<bool> {
        let vault = Vault::to_write(self)?;
        let mut keys = vault.keys()?;
        let had_any = keys.forget_before(present);
        if had_any { vault.replace(&keys) } else { vault.erase_retired() }?;
        Ok(had_any)
    }

    /// Vouches for all that `registry` holds, and makes this master strict. Returns how many
    /// entries had no voucher.
    ///
    /// An entry that a thief has planted is vouched for like any other.
    pub async fn vouch(&self, registry: &Registry) -> Result<u64> {
        let keys = self.keys()?;
        let count = registry.vouch(&keys).await?;
        if !keys.is_strict() {
            Vault::to_write(self)?.refill(&keys.into_strict())?;
        }
        Ok(count)
    }

    /// Writes `keys`, with the public parameters, for [`Self::restore`].
    ///
    /// The recovery key is made unless its file exists.
    pub fn export(&self, keys: &Keys, bundle: &Path, recovery_key: &Path) -> Result<()> {
        if disk::read_start(bundle, 8)
            .is_ok_and(|start| FileKind::of(&start) == Some(FileKind::Vault))
        {
            return Err(Error::WouldReplaceVault(bundle.into()));
        }
        bundle::write(bundle, recovery_key, &self.manufacturer, keys)
    }

    /// Connects to the registry, and brings its schema up to date if it is behind.
    pub async fn registry(&self) -> Result<Registry> {
        Registry::connect(&self.settings.database, &self.dir, &self.manufacturer).await
    }

    /// The vault is written last, so a folder without one can be tried again.
    fn install(
        dir: &Path,
        manufacturer: Manufacturer,
        keys: &Keys,
        settings: Settings,
    ) -> Result<Self> {
        let path = dir.join(VAULT);
        if path.exists() {
            return Err(disk::Error::Exists(path).into());
        }
        disk::create_dir(dir, Access::Private)?;
        let folder = Self { dir: dir.into(), manufacturer, settings };
        let file = Vault::first_file(&folder, keys)?;
        folder.settings.save(&dir.join(Settings::FILE))?;
        Published::new(folder.manufacturer.clone(), Vec::new())
            .save(&dir.join(Self::PUBLIC_FILE))?;
        disk::create(&path, Access::Private, &file)?;
        Ok(folder)
    }

    pub(crate) fn tpm(&self) -> PathBuf {
        self.dir.join(&self.settings.tpm)
    }
}
