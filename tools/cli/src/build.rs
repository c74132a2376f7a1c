//! `bellerophon build`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use toolchain::Toolchain;

use crate::error::{Error, Result};
use crate::ui;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder with the program's Cargo.toml
    crate_dir: PathBuf,
    /// Which program, if the crate has several
    #[arg(long, value_name = "NAME")]
    bin: Option<String>,
    /// Further arguments for `cargo build`, such as --features
    #[arg(last = true)]
    cargo: Vec<OsString>,
}

pub fn run(Arguments { crate_dir, bin, cargo }: Arguments) -> Result<()> {
    let shown = crate_dir.display();
    // From there, rustup picks the compiler that the crate asks for.
    if !crate_dir.join("Cargo.toml").is_file() || std::env::set_current_dir(&crate_dir).is_err() {
        return Err(Error::usage(format!(
            "{shown} is not a folder with a Cargo.toml; name the program's crate"
        )));
    }
    let sgx = Toolchain::set_up().map_err(|error| Error::environment(format!("{error:#}")))?;
    let mut build = sgx.cargo("build", Path::new("."));
    build.args(bin.map(|name| format!("--bin={name}"))).args(cargo);
    let programs = toolchain::executables(&mut build).map_err(|error| {
        let hint = match error.is::<toolchain::Unportable>() {
            true => ". An enclave has no files, processes or system libraries",
            false => "; cargo's messages say why",
        };
        Error::usage(format!("cannot build {shown} for SGX: {error:#}{hint}"))
    })?;
    match &programs[..] {
        [elf] if ui::wants_json() => {
            ui::Facts::default().with("elf", elf.display().to_string()).print()
        }
        [elf] => ui::print(elf.display()),
        [] => Err(Error::usage(format!("{shown} has no program; it needs a src/main.rs"))),
        _ => Err(Error::usage(format!(
            "{shown} has {} programs; choose one with --bin NAME",
            programs.len()
        ))),
    }
}
