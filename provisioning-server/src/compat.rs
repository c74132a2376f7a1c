//! The first release's interface, whose errors have no type.

#![allow(missing_docs)]

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clock::{Clock, SystemClock};
use disk::{Access, Document};
use failure::Failure;
use fuses::{Fuses, RootKey};
use image::SigningKey;
use manufacturer::{Folder, Settings, danger};
use protocol::enclave::Description;
use protocol::scram::Verifier;
use protocol::{CpuId, Firmware, Manufacturer, PublicKey, Schedule, Silicon, Svn};
use serde::{Deserialize, Serialize};
use tpm::EndorsementKey;

pub use manufacturer::{Scope, TpmChange};

type Result<T> = std::result::Result<T, Failure>;

pub fn serve(dir: &Path) -> Result<()> {
    Ok(crate::run(dir, Arc::new(SystemClock))?)
}

pub fn tls_config(keys: &Keys) -> Result<Arc<rustls::ServerConfig>> {
    Ok(crate::tls(&keys.0)?)
}

pub fn forbid_core_dumps() -> Result<()> {
    Ok(manufacturer::forbid_core_dumps()?)
}

pub fn read_certificate(path: &Path) -> Result<Vec<u8>> {
    Ok(manufacturer::read_certificate(path)?)
}

pub struct Roots(manufacturer::Roots);

impl Roots {
    pub fn read(roots: &[PathBuf], intermediates: &[PathBuf]) -> Result<Self> {
        Ok(Self(manufacturer::Roots::read(roots, intermediates)?))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: String,
    pub admin_listen: String,
    pub database: String,
    pub tpm: PathBuf,
    pub max_connections: u32,
    pub requests_per_minute: u32,
}

impl Config {
    pub const FILE: &str = Settings::FILE;

    pub fn overridden(&self) -> Result<Self> {
        Ok(Self::of(self.settings().overridden()?))
    }

    fn of(settings: Settings) -> Self {
        let Settings {
            listen,
            admin_listen,
            database,
            tpm,
            max_connections,
            requests_per_minute,
            ..
        } = settings;
        Self { listen, admin_listen, database, tpm, max_connections, requests_per_minute }
    }

    fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        settings.listen = self.listen.clone();
        settings.admin_listen = self.admin_listen.clone();
        settings.database = self.database.clone();
        settings.tpm = self.tpm.clone();
        settings.max_connections = self.max_connections;
        settings.requests_per_minute = self.requests_per_minute;
        settings
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::of(Settings::default())
    }
}

impl Document for Config {
    const KIND: &str = Settings::KIND;
    const ABOUT: &str = Settings::ABOUT;
    const ACCESS: Access = Settings::ACCESS;
}

pub struct Factory {
    pub dir: PathBuf,
    pub manufacturer: Manufacturer,
    opened: Folder,
}

impl Factory {
    pub const MANUFACTURER: &str = Folder::PUBLIC_FILE;

    pub fn create(
        dir: &Path,
        silicon: Silicon,
        schedule: Schedule,
        config: Config,
    ) -> Result<Self> {
        Ok(Self::of(Folder::create(dir, silicon, schedule, config.settings())?))
    }

    pub fn restore(dir: &Path, bundle: &Path, recovery_key: &Path, config: Config) -> Result<Self> {
        Ok(Self::of(Folder::restore(dir, bundle, recovery_key, config.settings())?))
    }

    pub fn open(dir: &Path) -> Result<Self> {
        Ok(Self::of(Folder::open(dir)?))
    }

    pub fn keys(&self) -> Result<Keys> {
        Ok(Keys(self.folder().keys()?))
    }

    pub fn export(&self, keys: &Keys, bundle: &Path, recovery_key: &Path) -> Result<()> {
        Ok(self.folder().export(&keys.0, bundle, recovery_key)?)
    }

    pub async fn registry(&self) -> Result<Registry> {
        Ok(Registry(self.folder().registry().await?))
    }

    pub fn make_cpu(&self, cpusvn: [u8; 16]) -> Result<(CpuId, Fuses)> {
        Ok(self.folder().make_cpu(cpusvn)?)
    }

    fn of(opened: Folder) -> Self {
        Self { dir: opened.dir.clone(), manufacturer: opened.manufacturer.clone(), opened }
    }

    /// The caller may have changed the public fields.
    fn folder(&self) -> Folder {
        let mut folder = self.opened.clone();
        (folder.dir, folder.manufacturer) = (self.dir.clone(), self.manufacturer.clone());
        folder
    }
}

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Keys(manufacturer::Keys);

impl Keys {
    pub fn is_master(&self) -> bool {
        self.0.is_master()
    }

    pub fn enclave_signer(&self) -> Result<SigningKey> {
        Ok(self.0.enclave_signer()?)
    }

    pub fn function_signer(&self) -> Result<SigningKey> {
        Ok(self.0.function_signer()?)
    }

    pub fn enrolment_public_key(&self) -> Result<PublicKey> {
        Ok(self.0.enrolment_public_key()?)
    }

    pub fn delegate(&self, manufacturer: &Manufacturer, scope: &Scope) -> Result<Self> {
        Ok(Self(self.0.delegate(manufacturer, scope)?))
    }
}

pub struct Enrolled {
    pub machine: Description,
    pub endorsement_key: EndorsementKey,
    pub verifier: Verifier,
}

impl Enrolled {
    pub fn read(path: &Path, keys: &Keys, roots: Option<&Roots>) -> Result<Self> {
        let policy = danger::tpm_policy_unchecked(roots.map(|roots| &roots.0));
        let parts = manufacturer::Enrolled::read(path, &keys.0, policy, SystemClock.now())?;
        let why = manufacturer::Uncertified::OtherKey;
        let (machine, endorsement_key, verifier) = parts
            .into_parts()
            .ok_or(manufacturer::Error::UncertifiedTpm { path: path.into(), why })?;
        Ok(Self { machine, endorsement_key, verifier })
    }
}

pub struct Registry(manufacturer::Registry);

impl Registry {
    pub async fn record_root_key(&self, keys: &Keys, cpu: CpuId, root: &RootKey) -> Result<()> {
        Ok(self.0.record_root_key(&keys.0, cpu, root).await?)
    }

    pub async fn enrol(
        &self,
        keys: &Keys,
        machines: impl Iterator<Item = Result<Enrolled>>,
        change: TpmChange,
    ) -> Result<u64> {
        fn unchecked(enrolled: Result<Enrolled>) -> Result<manufacturer::Enrolled> {
            enrolled
                .map(|it| danger::enrolled_unchecked(it.machine, it.endorsement_key, it.verifier))
        }
        self.0.enrol(&keys.0, machines.map(unchecked), change).await
    }

    pub async fn revoke(&self, cpu: CpuId) -> Result<()> {
        Ok(self.0.revoke(cpu).await.map(drop)?)
    }

    pub async fn set_level(&self, svn: Svn, level: Firmware, reassign: bool) -> Result<()> {
        Ok(self.0.set_level(svn, level, reassign).await?)
    }

    pub async fn retire(&self, level: Firmware) -> Result<()> {
        Ok(self.0.retire(level).await.map(drop)?)
    }
}
