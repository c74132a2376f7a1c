//! A host's folder, and the CPU and TPM that its configuration names.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encryptor::Package;
use files::{Access, Document, Failure, Result};
use image::SignedImage;
use platform::Driver;
use platform::emulator::{Emulator, Fuses};
use platform::kernel::Kernel;
use protocol::Silicon;
use protocol::enclave::File;
use serde::{Deserialize, Serialize};

use crate::{Isolation, explain};

/// The operator's settings. Relative paths start at the host's folder.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The provisioning server's addresses.
    pub servers: Vec<String>,
    /// The TPM's device, or swtpm's socket.
    pub tpm: PathBuf,
    /// The fuses of an emulated CPU. Without this, the CPU is the real one.
    pub emulated_cpu: Option<PathBuf>,
    /// The group, by name or number, that may launch. The daemon's own user and root always may.
    pub launch_group: Option<String>,
    /// The group that may provision and rotate.
    pub admin_group: Option<String>,
    /// Where to serve health, readiness and metrics, or nothing for nowhere.
    #[serde(default)]
    pub metrics: String,
    /// How functions are served.
    #[serde(default)]
    pub functions: Functions,
}

/// The settings of the function enclaves.
#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Functions {
    /// The address of the HTTP endpoint, or nothing for none.
    pub http: String,
    /// Whose calls may share an enclave.
    pub isolation: Isolation,
    /// The most fuel that a package may ask for.
    pub fuel: u64,
}

impl Default for Functions {
    fn default() -> Self {
        Self {
            http: "127.0.0.1:7446".into(),
            isolation: Isolation::Shared,
            fuel: protocol::function::DEFAULT_FUEL,
        }
    }
}

/// An emulated CPU, as a file.
#[derive(Serialize, Deserialize)]
pub struct FusesFile(pub Fuses);

impl Document for Config {
    const KIND: &str = "host";
    const ABOUT: &str = "This machine's settings. Relative paths start at this folder.";
}

impl Document for FusesFile {
    const KIND: &str = "fuses";
    const ABOUT: &str = "An emulated CPU. Keep it outside the host's folder: a real host cannot read or restore fuses.";
    const ACCESS: Access = Access::Private;
}

/// An initialised host's folder.
#[derive(Clone)]
pub struct Folder {
    /// Where it is.
    pub dir: PathBuf,
    /// Its settings.
    pub config: Config,
}

impl Folder {
    /// The settings.
    pub const CONFIG: &str = "host.toml";
    /// The manufacturer's public file.
    pub const MANUFACTURER: &str = "manufacturer.toml";
    /// What `host init` leaves for the manufacturer and the provider.
    pub const ENROLMENT: &str = "enrolment.toml";
    /// What the provider gives in return.
    pub const MEMBERSHIP: &str = "membership.toml";
    /// What developers pack for, once the machine is provisioned.
    pub const CARD: &str = "card.toml";
    /// The manufacturer's signed enclaves.
    pub const ENCLAVES: &str = "enclaves";
    /// The keystore's files.
    pub const KEYSTORE: &str = "keystore";
    /// Packages that the daemon re-encrypts until they expire.
    pub const PACKAGES: &str = "packages";
    /// The last time that the machine had reason to believe.
    pub const CLOCK: &str = "clock.toml";

    pub(crate) const FUNCTION_PREFIX: &str = "function-";

    /// Reads the settings in `dir`.
    pub fn open(dir: &Path) -> Result<Self> {
        let config = dir.join(Self::CONFIG);
        if config.try_exists().is_ok_and(|exists| !exists) {
            return Err(Failure::usage(format!(
                "{} is not a host's folder: it has no {}. Make one with `bellerophon host init`, or \
                 `bellerophon sandbox up`",
                dir.display(),
                Self::CONFIG
            )));
        }
        Ok(Self { dir: dir.into(), config: Config::load(&config)? })
    }

    /// A path in the folder.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.join(name)
    }

    /// Whether the CPU is real.
    pub fn silicon(&self) -> Silicon {
        if self.config.emulated_cpu.is_some() { Silicon::Emulated } else { Silicon::Hardware }
    }

    /// The CPU.
    pub fn cpu(&self) -> Result<Arc<dyn Driver>> {
        Ok(match &self.config.emulated_cpu {
            Some(fuses) => Arc::new(Emulator::new(FusesFile::load(&self.join(fuses))?.0)),
            None => Arc::new(Kernel::open().map_err(explain::platform)?),
        })
    }

    /// Where the signed enclave `name` lies within `enclaves`.
    pub fn enclave_path(enclaves: &Path, name: &str) -> PathBuf {
        enclaves.join(format!("{name}.enclave"))
    }

    /// The name of one build of the function enclave. Each has its own, so an upgrade keeps the
    /// builds that stored packages are for.
    pub fn function_enclave(mrenclave: &[u8; 32]) -> String {
        format!("{}{}", Self::FUNCTION_PREFIX, hex::encode(mrenclave))
    }

    /// The stored form of one of the manufacturer's enclaves.
    pub fn enclave(&self, name: &str) -> Result<Vec<u8>> {
        let path = Self::enclave_path(&self.join(Self::ENCLAVES), name);
        files::read_marked(&path, &SignedImage::MAGIC, Package::MAX_SIZE)
    }

    /// Hands `work` the enclave `name`, parsed.
    pub(crate) fn with_enclave<T>(
        &self,
        name: &str,
        work: impl FnOnce(&SignedImage) -> Result<T>,
    ) -> Result<T> {
        let broken = |why: &dyn Display| {
            Failure::environment(format!(
                "cannot start the {name} enclave: {why}. `bellerophon host init` installs it"
            ))
        };
        let stored = self.enclave(name).map_err(|failure| broken(&failure))?;
        work(&SignedImage::parse(&stored).map_err(|error| broken(&error))?)
    }

    /// A change to the keystore writes to the TPM before the disk, so each try on a bad disk would wear it.
    pub fn check_keystore_has_room(&self) -> Result<()> {
        files::create_dir(&self.join(Self::KEYSTORE), Access::Private)?;
        files::check_room(&self.join(Self::KEYSTORE), protocol::wire::MAX_FRAME)
    }

    /// Where one of the keystore's files lies.
    pub fn keystore_path(&self, file: File) -> PathBuf {
        self.join(Self::KEYSTORE).join(match file {
            File::Anchor => "anchor",
            File::Keys(false) => "keys-0",
            File::Keys(true) => "keys-1",
            File::ReceiptKey(false) => "receipt-0",
            File::ReceiptKey(true) => "receipt-1",
        })
    }
}
