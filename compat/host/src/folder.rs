use std::path::{Path, PathBuf};
use std::sync::Arc;

use launch::{Config, Host};
use platform::Driver;
use protocol::Silicon;
use protocol::enclave::File;

use crate::Result;

#[derive(Clone)]
pub struct Folder {
    pub dir: PathBuf,
    pub config: Config,
}

impl Folder {
    pub const CONFIG: &str = Host::CONFIG;
    pub const MANUFACTURER: &str = Host::MANUFACTURER;
    pub const ENROLMENT: &str = Host::ENROLMENT;
    pub const MEMBERSHIP: &str = Host::MEMBERSHIP;
    pub const CARD: &str = Host::CARD;
    pub const ENCLAVES: &str = Host::ENCLAVES;
    pub const KEYSTORE: &str = Host::KEYSTORE;
    pub const PACKAGES: &str = Host::PACKAGES;
    pub const CLOCK: &str = Host::CLOCK;

    pub fn open(dir: &Path) -> Result<Self> {
        let Host { dir, config } = Host::open(dir)?;
        Ok(Self { dir, config })
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.join(name)
    }

    pub fn silicon(&self) -> Silicon {
        self.host().silicon()
    }

    pub fn cpu(&self) -> Result<Arc<dyn Driver>> {
        Ok(self.host().cpu()?)
    }

    pub fn enclave_path(enclaves: &Path, name: &str) -> PathBuf {
        image::stored::path(enclaves, name)
    }

    pub fn function_enclave(mrenclave: &[u8; 32]) -> String {
        image::stored::function_name(mrenclave)
    }

    pub fn enclave(&self, name: &str) -> Result<Vec<u8>> {
        Ok(daemon::folder::enclave(&self.host(), name)?)
    }

    pub fn check_keystore_has_room(&self) -> Result<()> {
        Ok(daemon::folder::check_keystore_has_room(&self.host())?)
    }

    pub fn keystore_path(&self, file: File) -> PathBuf {
        daemon::folder::keystore_path(&self.host(), file)
    }

    pub(crate) fn host(&self) -> Host {
        Host { dir: self.dir.clone(), config: self.config.clone() }
    }
}
