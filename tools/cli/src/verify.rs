//! `bellerophon verify`.

use std::path::PathBuf;

use developer::{Audited, Disclosure, Document};
use encryptor::PackageFile;

use crate::app::OwnerOption;
use crate::error::Result;
use crate::program::ProgramFile;
use crate::{inspect, ui};

#[derive(clap::Args)]
pub struct Arguments {
    /// The package
    #[arg(value_name = "PKG")]
    package: PathBuf,
    /// The ELF or the WASI command that it should be
    #[arg(long, value_name = "PROGRAM")]
    program: PathBuf,
    /// What the developer wrote with --output, in place of any key
    #[arg(long, value_name = "FILE", conflicts_with = "app")]
    disclosure: Option<PathBuf>,
    /// Where to write the disclosure, with which an auditor makes the same check
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    owner: OwnerOption,
}

pub fn run(Arguments { package, program, disclosure, output, owner }: Arguments) -> Result<()> {
    let (package, file) = (PackageFile::load(&package)?, ProgramFile::load(&program)?);
    package.program()?;
    let disclosure = match disclosure {
        Some(path) => Disclosure::load(&path)?,
        None => owner.load()?.disclose(&package)?,
    };
    let audited = ui::progress("Verifying", || disclosure.verify(&package, &file.bytes));
    let Audited { signature, arguments, files, allow_writable_code, .. } =
        audited.map_err(|error| file.explain(error))?;
    output.map(|path| disclosure.save(&path)).transpose()?;
    ui::tell(
        "note: the package's secrets, files and variables are not covered, so nor is a packed script",
    );
    let arguments = Vec::from_iter(arguments.iter().map(|word| String::from_utf8_lossy(word)));
    let facts = ui::Facts::default().with("verified", true).and(inspect::signature(signature));
    let facts = facts.with("arguments", file.is_wasm().then_some(arguments));
    facts.with("packed_files", files).with("writable_code", allow_writable_code).print()
}
