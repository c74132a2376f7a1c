//! Signing the manufacturer's enclaves.

use std::path::PathBuf;

use super::DirOption;
use crate::error::Result;
use crate::ui::{self, Facts};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    folder: DirOption,
    /// The folder to write them to
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Their security version [default: this release's]
    #[arg(long, value_name = "N")]
    isvsvn: Option<u16>,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let folder = self.folder.open()?;
        let version = ui::progress("Signing", || folder.sign_enclaves(&self.output, self.isvsvn))?;
        Facts::default()
            .with("mrsigner", folder.manufacturer.mrsigner)
            .with("isvsvn", version)
            .print()
    }
}
