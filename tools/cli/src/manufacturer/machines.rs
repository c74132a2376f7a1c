//! A manufacturer's registry of machines and firmware.

use std::io;
use std::path::PathBuf;

use ::manufacturer::{Enrolled, Roots, TpmChange};
use documents::{Document, Enrolment};
use failure::Code;
use fuses::FusesFile;
use protocol::{Bytes, Firmware, Svn};

use super::{DirOption, with_registry};
use crate::error::{Error, Result};
use crate::provider::cpu_of;
use crate::ui::{self, Facts};

#[derive(clap::Args)]
pub struct MakeCpu {
    #[command(flatten)]
    folder: DirOption,
    /// The file to write its fuses to
    #[arg(short, long, value_name = "FUSES")]
    output: PathBuf,
    /// Its firmware's security version
    #[arg(long, value_name = "HEX", default_value = "01010101010101010101010101010101", value_parser = cpusvn)]
    cpusvn: Bytes<16>,
    /// Keep no root key, as with Intel's silicon. The CPU must then be enrolled for each firmware
    #[arg(long)]
    no_root_key: bool,
}

#[derive(clap::Args)]
pub struct Enrol {
    /// Enrolment files from `bellerophon host init`, or folders of them
    #[arg(value_name = "FILE", required = true)]
    machines: Vec<PathBuf>,
    #[command(flatten)]
    folder: DirOption,
    /// TPM vendors' root certificates, in PEM or DER; repeat it for more. Hardware needs some
    #[arg(long, value_name = "FILE")]
    roots: Vec<PathBuf>,
    /// Certificates between the roots and the TPMs; repeat it for more
    #[arg(long, value_name = "FILE", requires = "roots")]
    intermediates: Vec<PathBuf>,
    /// Let an enrolled CPU have another TPM. The old one must be destroyed: it could keep old keys
    #[arg(long)]
    replace_tpm: bool,
}

#[derive(clap::Args)]
pub struct Level {
    /// The level. Higher is newer
    level: u32,
    #[command(flatten)]
    folder: DirOption,
    /// Give the level to the firmware that this enrolment file was made under
    #[arg(long, value_name = "FILE", group = "which", required_unless_present_any = ["cpusvn", "retire"])]
    like: Option<PathBuf>,
    /// Give the level to this CPUSVN
    #[arg(long, value_name = "HEX", group = "which", requires = "isvsvn", value_parser = cpusvn)]
    cpusvn: Option<Bytes<16>>,
    /// The version of the enclaves that goes with --cpusvn
    #[arg(long, value_name = "N", requires = "cpusvn")]
    isvsvn: Option<u16>,
    /// Change the level of a firmware that has one
    #[arg(long, conflicts_with = "retire")]
    reassign: bool,
    /// Issue no more keys for the level
    #[arg(long, group = "which")]
    retire: bool,
}

#[derive(clap::Args)]
pub struct Revoke {
    /// The machine's card, enrolment file or CPU id
    #[arg(value_name = "CARD")]
    machine: PathBuf,
    #[command(flatten)]
    folder: DirOption,
}

impl MakeCpu {
    pub fn run(self) -> Result<()> {
        let folder = self.folder.open()?;
        let (cpu, fuses) = folder.make_cpu(self.cpusvn.0)?;
        if !self.no_root_key {
            let (keys, root) = (folder.keys()?, &fuses.root_provisioning_key);
            with_registry(&folder, async |registry| {
                registry.record_root_key(&keys, cpu, root).await
            })?;
        }
        FusesFile(fuses).create(&self.output)?;
        Facts::default().with("cpu", cpu).print()
    }
}

impl Enrol {
    pub fn run(self) -> Result<()> {
        let folder = self.folder.open()?;
        let roots = (!self.roots.is_empty())
            .then(|| Roots::read(&self.roots, &self.intermediates))
            .transpose()?;
        let policy = folder.tpm_policy(roots.as_ref())?;
        let change = if self.replace_tpm { TpmChange::Allow } else { TpmChange::Refuse };
        let paths = self.machines.into_iter().map(files_at).collect::<Result<Vec<_>>>()?.concat();
        let keys = folder.keys()?;
        let machines = paths.iter().map(|path| Enrolled::read(path, &keys, policy, crate::now()));
        let enrol = || {
            with_registry(&folder, async |registry| registry.enrol(&keys, machines, change).await)
        };
        Facts::default()
            .with("enrolled", ui::progress(format!("Enrolling {} machines", paths.len()), enrol)?)
            .print()
    }
}

impl Level {
    pub fn run(self) -> Result<()> {
        let named = self.cpusvn.zip(self.isvsvn).map(|(cpu, enclave)| Svn { cpu, enclave });
        let like = self.like.map(|path| Enrolment::load(&path)).transpose()?;
        with_registry(&self.folder.open()?, async |registry| {
            match like.map(|machine| machine.svn()).or(named) {
                Some(svn) => registry.set_level(svn, Firmware(self.level), self.reassign).await,
                None => registry.retire(Firmware(self.level)).await,
            }
        })
    }
}

impl Revoke {
    pub fn run(self) -> Result<()> {
        let cpu = cpu_of(&self.machine)?;
        with_registry(&self.folder.open()?, async |registry| registry.revoke(cpu).await)
    }
}

/// `path` itself, or the files in it that are not hidden.
fn files_at(path: PathBuf) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path]);
    }
    let entries = path.read_dir().and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = entries.map_err(|error| {
        Error::new(Code::BadPath, format!("cannot list {}: {error}", path.display()))
    })?;
    let shown =
        entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    Ok(shown.map(|entry| entry.path()).collect())
}

fn cpusvn(text: &str) -> Result<Bytes<16>, &'static str> {
    hex::FromHex::from_hex(text.trim()).map(Bytes).map_err(|_| "expected 32 hex digits")
}
