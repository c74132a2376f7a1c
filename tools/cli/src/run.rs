//! `bellerophon run`.

use std::ffi::OsString;
use std::path::PathBuf;

use encryptor::PackageFile;

use crate::error::Result;
use crate::host::HostOption;
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    /// The package
    #[arg(value_name = "PKG")]
    package: PathBuf,
    #[command(flatten)]
    host: HostOption,
    /// End with the program's own status, and with 125 for a failure of this command's
    #[arg(long)]
    exit_code: bool,
    /// The program's arguments
    #[arg(last = true)]
    args: Vec<OsString>,
}

pub fn run(Arguments { package, host, exit_code, args }: Arguments) -> Result<()> {
    let package = PackageFile::load(&package)?;
    // A wrong file is named before a wrong host is.
    package.program()?;
    let host = host.open()?;
    let program = ui::progress("Launching", || host.launch(&package))?;
    // The program may run for a long time, and has no use for the file.
    drop(package);
    let ending = program.run(&args);
    if let Err(launch::Error::FailedLater { earlier, .. }) = &ending {
        ui::tell(format_args!("note: earlier, {earlier}"));
    }
    match ending.as_ref().err().and_then(launch::Error::program_status) {
        Some(status) if exit_code => std::process::exit(status.into()),
        _ => Ok(ending?),
    }
}
