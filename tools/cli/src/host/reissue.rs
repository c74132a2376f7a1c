//! `bellerophon host reencrypt` and `host balance`.

use std::path::{Path, PathBuf};

use daemon::reissue::{self, Move};
use disk::Document;
use documents::Card;
use encryptor::PackageFile;

use super::HostOption;
use crate::error::Result;
use crate::inspect;

#[derive(clap::Args)]
pub struct Arguments {
    /// The package, sealed input or volume
    #[arg(value_name = "PKG")]
    package: PathBuf,
    #[command(flatten)]
    host: HostOption,
    /// Where to write the new package. It may be the old one's path
    #[arg(short, long, value_name = "PKG2")]
    output: PathBuf,
}

impl Arguments {
    pub fn reencrypt(&self) -> Result<()> {
        self.reissue(Move::NextEpoch)
    }

    pub fn balance(&self, card: &Path) -> Result<()> {
        self.reissue(Move::ToMachine(&Card::load(card)?))
    }

    fn reissue(&self, to: Move) -> Result<()> {
        // A wrong file is named before a wrong host is.
        PackageFile::load_to_describe(&self.package)?.contents()?;
        let header =
            reissue::write(&self.host.open()?, crate::clock(), &self.package, to, &self.output)?;
        inspect::header(&header).print()
    }
}
