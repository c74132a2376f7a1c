//! `bellerophon receipt`.

use std::path::PathBuf;

use developer::{Card, Document, Origin, PackageFile, Published, ReceiptFile, Timestamp, Verified};
use documents::time::{parse_past, show};

use crate::error::Result;
use crate::recipient::{self, Pins};
use crate::{inspect, ui};

const MAX_NONCE: u64 = 64 << 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check, with no server, that a package gave a result for your nonce, and print that result
    Verify(Verify),
}

#[derive(clap::Args)]
pub struct Verify {
    /// What the program got from the SDK
    receipt: PathBuf,
    /// The manufacturer's public file
    #[arg(long, value_name = "FILE")]
    manufacturer: PathBuf,
    /// Your own copy of the package that must have made it
    #[arg(long, value_name = "PKG", required_unless_present = "mrenclave")]
    package: Option<PathBuf>,
    /// Or that package's measurement, as `pack` printed it
    #[arg(long, value_name = "HEX", value_parser = recipient::fingerprint, conflicts_with = "package")]
    mrenclave: Option<[u8; 32]>,
    /// The nonce that it must be for
    #[arg(long, value_name = "TEXT", required_unless_present = "nonce_file")]
    nonce: Option<String>,
    /// Or a file that holds the nonce, byte for byte
    #[arg(long, value_name = "FILE", conflicts_with = "nonce")]
    nonce_file: Option<PathBuf>,
    /// When you chose the nonce: a duration before now, a date or a timestamp. Older keys are refused
    #[arg(long, value_name = "WHEN", default_value = "24h", value_parser = |text: &str| parse_past(text, crate::now()))]
    since: Timestamp,
    /// Refuse any machine but this card's
    #[arg(long = "for", value_name = "CARD")]
    card: Option<PathBuf>,
    #[command(flatten)]
    pins: Pins,
}

pub fn run(Command::Verify(arguments): Command) -> Result<()> {
    let receipt = ReceiptFile::load(&arguments.receipt)?;
    let published = Published::load(&arguments.manufacturer)?;
    let (origin, nonce) = (arguments.origin()?, arguments.nonce()?);
    let Verified { result, machine, major, trusts_every_machine, .. } =
        receipt.verify(&published, &origin, &nonce, arguments.since..=crate::now())?;
    if trusts_every_machine {
        ui::tell(
            "warning: without --for or --provider, this trusts every machine of the manufacturer",
        );
    }

    ui::mention(machine.manufacturer.silicon);
    if !ui::wants_json() {
        let until = show(machine.manufacturer.schedule.end(major));
        ui::tell(format_args!("Verified: from {}, with its key until {until}.", machine.target));
        return ui::write(result);
    }
    inspect::silicon(machine.manufacturer.silicon)
        .and(inspect::place(&machine.provider, machine.firmware, &machine.target))
        .with("major_epoch", major)
        .with("mrenclave", hex::encode(origin.mrenclave))
        .with("result_hex", hex::encode(result))
        .print()
}

impl Verify {
    fn origin(&self) -> Result<Origin> {
        let mut origin = match &self.package {
            Some(path) => Origin::package(&PackageFile::load(path)?)?,
            None => Origin::mrenclave(self.mrenclave.unwrap_or_default()),
        };
        origin.card = self.card.as_deref().map(Card::load).transpose()?;
        origin.pins = (&self.pins).into();
        Ok(origin)
    }

    fn nonce(&self) -> Result<Vec<u8>> {
        match &self.nonce_file {
            Some(path) => Ok(disk::read(path, MAX_NONCE)?),
            None => Ok(self.nonce.clone().unwrap_or_default().into()),
        }
    }
}
