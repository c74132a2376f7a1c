//! `bellerophon keygen`.

use std::path::PathBuf;

use developer::Developer;

use crate::error::Result;
use crate::ui::{self, Facts};

#[derive(clap::Args)]
pub struct Arguments {
    /// The file to make, for --signing-key
    file: PathBuf,
    /// A hash-based key signs 1,024 packages, and only for emulated CPUs
    #[arg(long, value_enum, default_value = "rsa")]
    scheme: Scheme,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Scheme {
    Rsa,
    Hash,
    HashPq,
}

pub fn run(Arguments { file, scheme }: Arguments) -> Result<()> {
    let scheme = match scheme {
        Scheme::Rsa => developer::Scheme::Rsa,
        Scheme::Hash => developer::Scheme::Hash,
        Scheme::HashPq => developer::Scheme::HashPq,
    };
    let developer = ui::progress("Making the key", || Developer::create(&file, scheme))?;
    if scheme != developer::Scheme::Rsa {
        ui::tell(
            "Never copy this file, or restore it from a backup: it counts its signatures, and one that is made twice allows forgery.",
        );
    }
    describe(&developer)?.print()
}

/// All that is public about a key.
pub fn describe(developer: &Developer) -> Result<Facts> {
    Ok(Facts::default()
        .with("scheme", developer.scheme().name())
        .with("mrsigner", hex::encode(developer.mrsigner()))
        .with("signatures_left", developer.signatures_left()?))
}
