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
    /// Have them talk only to delegated servers with TLS keys of their own
    #[arg(long)]
    refuse_shared_tls_key: bool,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let folder = self.folder.open()?;
        let version = ui::progress("Signing", || match self.refuse_shared_tls_key {
            true => folder.sign_enclaves_refusing_shared_tls_key(&self.output, self.isvsvn),
            false => folder.sign_enclaves(&self.output, self.isvsvn),
        })?;
        Facts::default()
            .with("mrsigner", folder.manufacturer.mrsigner)
            .with("isvsvn", version)
            .print()
    }
}
