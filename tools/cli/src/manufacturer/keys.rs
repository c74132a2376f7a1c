//! Making a manufacturer's keys, and moving them.

use std::path::{Path, PathBuf};

use ::manufacturer::{Folder, Keys, Scope, Settings};
use documents::time::{parse_period, show};
use documents::{Card, Document, ProviderFile};
use protocol::{Firmware, Major, Period, Provider, Silicon};

use super::DirOption;
use crate::error::Result;
use crate::host::seen_from;
use crate::ui::{self, Facts};

/// A new folder, and what goes into its `server.toml`.
#[derive(clap::Args)]
struct NewFolder {
    #[command(flatten)]
    folder: DirOption,
    /// The TPM that is to protect the keys: its device, or swtpm's socket [default: /dev/tpmrm0]
    #[arg(long, value_name = "PATH")]
    tpm: Option<PathBuf>,
    /// The address for the server to listen on [default: 127.0.0.1:7443]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// A PostgreSQL URL [default: an SQLite file in the folder]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
}

#[derive(clap::Args)]
pub struct Init {
    #[command(flatten)]
    new: NewFolder,
    /// Its CPUs are emulated, for good. They protect nothing from their hosts
    #[arg(long, required_unless_present = "hardware", conflicts_with = "hardware")]
    emulated: bool,
    /// Its CPUs are SGX hardware, for good
    #[arg(long)]
    hardware: bool,
    /// How often each machine needs a new key
    #[arg(long, value_name = "PERIOD", default_value = "1d", value_parser = parse_period)]
    major: Period,
}

#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    folder: DirOption,
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The key to encrypt it under. It is made if the file does not exist
    #[arg(long, value_name = "FILE")]
    recovery_key: PathBuf,
}

#[derive(clap::Args)]
pub struct Delegate {
    #[command(flatten)]
    export: Export,
    /// A provider's provider.toml, or one of its cards; repeat it for more
    #[arg(long = "provider", value_name = "FILE", required = true)]
    providers: Vec<PathBuf>,
    /// A firmware level; repeat it for more
    #[arg(long, value_name = "N", required = true)]
    firmware: Vec<u32>,
    /// How many major epochs
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    epochs: u32,
    /// The first of them [default: the present one]
    #[arg(long, value_name = "EPOCH")]
    from: Option<u32>,
    /// Give it the manufacturer's own TLS key, which never expires. The first release's enclaves need that
    #[arg(long)]
    share_tls_key: bool,
}

#[derive(clap::Args)]
pub struct Restore {
    /// From `manufacturer backup` or `manufacturer delegate`
    file: PathBuf,
    /// The key that it is encrypted under
    #[arg(long, value_name = "FILE")]
    recovery_key: PathBuf,
    #[command(flatten)]
    new: NewFolder,
}

impl NewFolder {
    fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::default().overridden()?;
        disk::create_dir(&self.folder.dir, disk::Access::Private)?;
        let tpm = self.tpm.clone().map(|tpm| seen_from(&self.folder.dir, tpm)).transpose()?;
        settings.tpm = tpm.unwrap_or(settings.tpm);
        settings.listen = self.listen.clone().unwrap_or(settings.listen);
        settings.database = self.database.clone().unwrap_or(settings.database);
        Ok(settings)
    }
}

impl Init {
    pub fn run(self) -> Result<()> {
        let silicon = if self.emulated { Silicon::Emulated } else { Silicon::Hardware };
        let (dir, settings) = (&self.new.folder.dir, self.new.settings()?);
        describe(&ui::progress("Making keys", || {
            let schedule = protocol::Schedule { origin: crate::now(), major: self.major };
            Folder::create(dir, silicon, schedule, settings)
        })?)
    }
}

impl Export {
    pub fn backup(self) -> Result<()> {
        let folder = self.folder.open()?;
        Ok(folder.export(&folder.keys()?, &self.output, &self.recovery_key)?)
    }
}

impl Delegate {
    pub fn run(self) -> Result<()> {
        let Export { folder, output, recovery_key } = self.export;
        let folder = folder.open()?;
        let schedule = folder.manufacturer.schedule;
        let first = self.from.unwrap_or(schedule.major_at(crate::now()).0);
        let scope = Scope {
            providers: self
                .providers
                .iter()
                .map(|path| provider_of(path))
                .collect::<Result<_>>()?,
            firmware: self.firmware.into_iter().map(Firmware).collect(),
            epochs: first..first.saturating_add(self.epochs),
        };
        let keys = ui::progress("Making keys", || match self.share_tls_key {
            true => folder.keys()?.delegate_sharing_tls_key(&folder.manufacturer, &scope),
            false => folder.keys()?.delegate(&folder.manufacturer, &scope),
        })?;
        folder.export(&keys, &output, &recovery_key)?;
        warn_of_weakness(&folder, &keys);
        let [from, until] =
            [scope.epochs.start, scope.epochs.end].map(|epoch| show(schedule.start(Major(epoch))));
        Facts::default().with("from", from).with("until", until).print()
    }
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let (dir, settings) = (&self.new.folder.dir, self.new.settings()?);
        let folder = ui::progress("Restoring", || {
            Folder::restore(dir, &self.file, &self.recovery_key, settings.clone())
        })?;
        let (NewFolder { tpm, listen, database, .. }, kept) = (&self.new, &folder.settings);
        if tpm.is_some() && settings.tpm != kept.tpm
            || listen.is_some() && settings.listen != kept.listen
            || database.is_some() && settings.database != kept.database
        {
            ui::tell(
                "warning: a renewal keeps the folder's settings, whatever --tpm, --listen and --database say; edit its server.toml",
            );
        }
        warn_of_weakness(&folder, &folder.keys()?);
        describe(&folder)
    }
}

fn warn_of_weakness(folder: &Folder, keys: &Keys) {
    if !keys.is_strict() {
        ui::tell(
            "warning: these keys are of the first release's kind: whoever steals a server can enrol machines, and pose as a server for ever. To upgrade, run `bellerophon manufacturer vouch` on the master, and delegate again",
        );
    } else if !keys.is_master() && keys.pass().is_none() {
        ui::tell(
            "warning: whoever steals this delegation can pose as a server for ever. Leave out --share-tls-key once every machine has this release's enclaves",
        );
    }
    if keys.end().is_some_and(|end| end <= folder.manufacturer.schedule.major_at(crate::now())) {
        ui::tell("warning: every epoch of this delegation has ended, so it issues nothing");
    }
}

fn provider_of(path: &Path) -> Result<Provider> {
    Ok(match Card::load(path) {
        Err(disk::Error::WrongKind { .. }) => {
            ProviderFile::load(path).map(|ProviderFile { key, minor }| Provider { key, minor })?
        }
        card => card?.provider(),
    })
}

fn describe(folder: &Folder) -> Result<()> {
    ui::mention(folder.manufacturer.silicon);
    Facts::default()
        .with("manufacturer", folder.manufacturer.id().fingerprint)
        .with("public_file", folder.dir.join(Folder::PUBLIC_FILE).display().to_string())
        .print()
}
