//! `bellerophon build`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use toolchain::{Profile, Toolchain};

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
    let elf = program(&crate_dir, Profile::Release, bin, cargo)?;
    match ui::wants_json() {
        true => ui::Facts::default().with("elf", elf.display().to_string()).print(),
        false => ui::print(elf.display()),
    }
}

/// Builds the crate's one program, or the one that is named.
pub fn program(
    crate_dir: &Path,
    profile: Profile,
    bin: Option<String>,
    mut options: Vec<OsString>,
) -> Result<PathBuf> {
    options.extend(bin.map(|name| format!("--bin={name}").into()));
    let shown = crate_dir.display();
    let programs = cargo("build", crate_dir, profile, &options, toolchain::executables)?;
    match &programs[..] {
        [elf] => Ok(elf.clone()),
        [] => Err(Error::usage(format!("{shown} has no program; it needs a src/main.rs"))),
        _ => Err(Error::usage(format!(
            "{shown} has {} programs; choose one with --bin NAME",
            programs.len()
        ))),
    }
}

/// Builds the crate's tests.
pub fn tests(
    crate_dir: &Path,
    profile: Profile,
    mut options: Vec<OsString>,
) -> Result<Vec<PathBuf>> {
    options.push("--no-run".into());
    cargo("test", crate_dir, profile, &options, toolchain::tests)
}

fn cargo(
    subcommand: &str,
    crate_dir: &Path,
    profile: Profile,
    options: &[OsString],
    run: fn(&mut Command) -> anyhow::Result<Vec<PathBuf>>,
) -> Result<Vec<PathBuf>> {
    let shown = crate_dir.display();
    if !crate_dir.join("Cargo.toml").is_file() {
        return Err(Error::usage(format!(
            "{shown} is not a folder with a Cargo.toml; name the program's crate"
        )));
    }
    let sgx = Toolchain::set_up_for(crate_dir);
    let sgx = sgx.map_err(|error| Error::environment(format!("{error:#}")))?.with_profile(profile);
    run(sgx.cargo(subcommand, crate_dir).args(options)).map_err(|error| {
        let hint = match error.is::<toolchain::Unportable>() {
            true => ". An enclave has no files, processes or system libraries; a build for wasm32-wasip1 has files",
            false => "; cargo's messages say why",
        };
        Error::usage(format!("cannot build {shown} for SGX: {error:#}{hint}"))
    })
}
