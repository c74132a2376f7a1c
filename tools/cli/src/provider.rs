//! `bellerophon provider`.

use std::net::TcpListener;
use std::path::{Path, PathBuf};

use disk::Document;
use documents::time::parse_period;
use documents::{Card, Enrolment, Membership};
use failure::Code;
use protocol::{Bytes, CpuId, Period, PoolName};
use provider::Inventory;

use crate::error::{Error, Result};
use crate::ui::{self, Facts};

const DEFAULT_SIGNER: &str = "127.0.0.1:7444";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a provider's key
    Init {
        #[command(flatten)]
        folder: DirOption,
        /// How often machines erase keys. Each time costs their TPMs two writes
        #[arg(long, value_name = "PERIOD", default_value = "10m", value_parser = parse_period)]
        minor: Period,
    },
    /// Put a machine in the inventory, and write its membership file
    Add {
        /// The machine's enrolment file, card or CPU id
        machine: PathBuf,
        #[command(flatten)]
        folder: DirOption,
        /// Make it a load balancer of this pool
        #[arg(long, value_name = "NAME", value_parser = |name: &str| PoolName::try_from(name.to_owned()))]
        pool: Option<PoolName>,
        /// Where the machine reaches the signer
        #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_SIGNER)]
        signer: String,
        /// The file to write: membership.toml in the host's folder
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
    /// Take a machine out of the inventory, so that it gets no further key
    Remove {
        /// The machine's enrolment file, card or CPU id
        machine: PathBuf,
        #[command(flatten)]
        folder: DirOption,
    },
    /// Run the signer, which approves each key that a machine gets
    Serve {
        #[command(flatten)]
        folder: DirOption,
        /// The address to listen on
        #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_SIGNER, env = "BELLEROPHON_SIGNER_LISTEN", hide_env_values = true)]
        listen: String,
    },
}

#[derive(clap::Args)]
pub struct DirOption {
    /// The provider's private folder
    #[arg(long)]
    dir: PathBuf,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Init { folder, minor } => {
            let provider = Inventory::create(&folder.dir, minor)?.provider();
            Facts::default().with("provider", provider.fingerprint()).print()
        }
        Command::Add { machine, folder, pool, signer, output } => {
            disk::check_owner(&folder.dir)?;
            let deliver = |membership: &Membership| Ok(membership.save(&output)?);
            Inventory::open(&folder.dir)?.add(cpu_of(&machine)?, pool, signer, deliver)
        }
        Command::Remove { machine, folder } => {
            Ok(Inventory::open(&folder.dir)?.remove(cpu_of(&machine)?)?)
        }
        Command::Serve { folder, listen } => {
            ui::start_log();
            let inventory = Inventory::open(&folder.dir)?;
            let listener = TcpListener::bind(&listen).map_err(|error| {
                Error::new(Code::CannotListen, format!("cannot listen on {listen}: {error}"))
            })?;
            let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
            inventory.serve(&listener);
            Ok(())
        }
    }
}

/// The CPU that `machine` names: as a CPU id, an enrolment file or a card.
pub fn cpu_of(machine: &Path) -> Result<CpuId> {
    if let Ok(id) = hex::FromHex::from_hex(machine.as_os_str().as_encoded_bytes()) {
        return Ok(CpuId(Bytes(id)));
    }
    Ok(match Enrolment::load(machine) {
        Err(disk::Error::WrongKind { .. }) => Card::load(machine)?.cpu,
        enrolment => enrolment?.cpu,
    })
}
