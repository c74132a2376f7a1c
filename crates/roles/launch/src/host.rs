//! A host's folder, and the CPU and the daemon that go with it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use disk::Document;
use documents::Card;
use encryptor::{Head, PackageFile};
use fuses::FusesFile;
use platform::Driver;
use platform::emulator::Emulator;
use platform::kernel::Kernel;
use protocol::authenticator::Header;
use protocol::{CpuId, Identity, Silicon, Target};

use crate::request::Socket;
use crate::steps::{self, Stub};
use crate::{Client, Config, Error, Program, Result, Services};

/// A machine that launches packages, as its folder describes it.
#[derive(Clone)]
pub struct Host {
    /// The folder.
    pub dir: PathBuf,
    /// What its `host.toml` says.
    pub config: Config,
}

impl Host {
    /// The operator's settings.
    pub const CONFIG: &str = "host.toml";
    /// The manufacturer's public file.
    pub const MANUFACTURER: &str = "manufacturer.toml";
    /// What setting a host up leaves for the manufacturer and the provider.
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
    /// The TPM's passwords and template, if it has any.
    pub const TPM: &str = "tpm.toml";

    /// Reads the settings in `dir`.
    pub fn open(dir: &Path) -> Result<Self> {
        let config = dir.join(Self::CONFIG);
        if config.try_exists().is_ok_and(|exists| !exists) {
            return Err(Error::NotAHost(dir.into()));
        }
        Ok(Self { dir: dir.into(), config: Config::load(&config)? })
    }

    /// Loads a program's package, and has its stub get the key and decrypt it.
    ///
    /// The program holds nothing of `package`, which can then be dropped.
    pub fn launch(&self, package: &PackageFile) -> Result<Program> {
        self.launch_on(&*self.cpu()?, package)
    }

    /// As [`Self::launch`], on a CPU that the caller holds.
    #[doc(hidden)]
    pub fn launch_on(&self, cpu: &dyn Driver, package: &PackageFile) -> Result<Program> {
        let ((_, signed), head) = (package.program()?, package.head()?);
        let (_, authenticator) = head.get(self.place_in(&head));
        let (enclave, peer) = steps::load_and_prepare(self, cpu, &signed, authenticator)?;
        Stub(&enclave).unlock_from(peer, &mut self.connect()?, authenticator)?;
        let services = (signed.sigstruct.isvprodid != 0).then(Services::default);
        Ok(Program { enclave, host: self.clone(), name: package.path().into(), services })
    }

    /// Which authenticator is this machine's. If none is, the nearest, whose refusal says why.
    pub fn place_in(&self, head: &Head) -> usize {
        let card = (head.headers().len() > 1).then(|| Card::load(&self.join(Self::CARD)));
        let Some(Ok(card)) = card else { return 0 };
        let distance = |Header { identity, .. }: &Header| {
            let is_target =
                identity.target == card.target() || identity.target == Target::AnyMachine;
            (!is_target, identity.provider != card.provider(), identity.firmware != card.firmware)
        };
        let nearest = head.headers().enumerate().min_by_key(|(_, header)| distance(header));
        nearest.map_or(0, |(place, _)| place)
    }

    /// Opens a stored file at its payload, and gives this machine's authenticator.
    ///
    /// The daemon may replace the file at any time, so both must come from one descriptor.
    pub(crate) fn open_at_payload(&self, path: &Path) -> Result<(File, Vec<u8>)> {
        let unread = disk::Error::io("read", path);
        let mut file = disk::open_steady(path).map_err(&unread)?;
        let head = Head::read(&mut file).map_err(&unread)?;
        let _ = file.unlock();
        Ok((file, head.get(self.place_in(&head)).1.into()))
    }

    /// The card of this machine, which has keys for `identity`. Only its file has the second key.
    pub fn card(&self, identity: &Identity, cpu: CpuId) -> Card {
        let (bare, written) = (Card::new(identity, cpu), Card::load(&self.join(Self::CARD)).ok());
        written.filter(|it| it.clone().with_second_key(None) == bare).unwrap_or(bare)
    }

    /// Connects to the daemon.
    pub fn connect(&self) -> Result<Client> {
        self.find_daemon()?.ok_or_else(|| Error::DaemonNotRunning(self.dir.clone()))
    }

    /// Connects to the daemon, if it is running.
    pub fn find_daemon(&self) -> Result<Option<Client>> {
        // An administrator need not be in the launch group.
        Client::at(self, Socket::Launch)
            .or_else(|error| Client::at(self, Socket::Admin).map_err(|_| error))
    }

    /// A path in the folder.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.join(name)
    }

    /// Where the daemon listens.
    pub fn socket_path(&self, socket: Socket) -> PathBuf {
        self.join(match socket {
            Socket::Launch => "daemon.sock",
            Socket::Admin => "admin.sock",
        })
    }

    /// Whether the CPU is real.
    pub fn silicon(&self) -> Silicon {
        if self.config.emulated_cpu.is_some() { Silicon::Emulated } else { Silicon::Hardware }
    }

    /// Linux's SGX driver, or the emulated CPU that the settings name.
    pub fn cpu(&self) -> Result<Arc<dyn Driver>> {
        Ok(match &self.config.emulated_cpu {
            Some(fuses) => Arc::new(Emulator::new(FusesFile::load(&self.join(fuses))?.0)),
            None => Arc::new(Kernel::open()?),
        })
    }
}
