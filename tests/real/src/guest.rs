//! One WASI program, made ready to run in an enclave or outside.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{Ended, measure, recipes};

/// A module, with its files and variables.
pub struct Guest {
    pub module: PathBuf,
    /// `pack` and Wasmtime spell these alike.
    options: Vec<OsString>,
}

/// A package, or a precompiled module.
pub struct Ready {
    pub file: PathBuf,
    /// The process that wrote it.
    pub made: Ended,
    /// The command that runs it, up to the program's arguments.
    launch: Vec<OsString>,
}

impl Guest {
    pub fn new(module: PathBuf) -> Self {
        Self { module, options: Vec::new() }
    }

    /// Shows `dir` to the program as `path`. Stock Wasmtime writes to `dir` itself.
    pub fn dir(mut self, dir: &Path, path: &str) -> Self {
        self.options.extend(["--dir".into(), format!("{}::{path}", dir.display()).into()]);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.options.extend(["--env".into(), format!("{name}={value}").into()]);
        self
    }

    /// Packs it for the first machine of `sandbox`, whose `developer.pem` signs.
    pub fn pack(&self, bellerophon: &Path, sandbox: &Path) -> Result<Ready> {
        let (file, host) = (self.output(sandbox, "pkg"), sandbox.join("machine-1"));
        let mut pack = Command::new(bellerophon);
        pack.arg("pack").arg(&self.module).args(&self.options).arg("-o").arg(&file);
        pack.arg("--manufacturer").arg(sandbox.join("manufacturer.toml"));
        pack.arg("--for").arg(host.join("card.toml"));
        pack.arg("--signing-key").arg(sandbox.join("developer.pem"));
        let made = measure(&mut pack)?.with_code(0).context("cannot pack")?;
        let mut launch = vec![bellerophon.into(), "run".into(), file.clone().into()];
        launch.extend(["--host".into(), host.into(), "--exit-code".into(), "--".into()]);
        Ok(Ready { file, made, launch })
    }

    /// Has stock Wasmtime compile it into `dir`.
    pub fn precompile(&self, dir: &Path) -> Result<Ready> {
        let (file, wasmtime) = (self.output(dir, "cwasm"), recipes::wasmtime()?.join("wasmtime"));
        let made = measure(Command::new(&wasmtime).arg("compile").arg(&self.module).arg(&file))?;
        let made = made.with_code(0).context("stock Wasmtime cannot compile")?;
        let mut launch = vec![wasmtime.into(), "run".into()];
        launch.extend(self.options.iter().cloned().chain([file.clone().into()]));
        Ok(Ready { file, made, launch })
    }

    fn output(&self, dir: &Path, extension: &str) -> PathBuf {
        dir.join(self.module.file_name().unwrap_or_default()).with_extension(extension)
    }
}

impl Ready {
    pub fn run(&self, args: &[&str]) -> Result<Ended> {
        measure(Command::new(&self.launch[0]).args(&self.launch[1..]).args(args))
    }

    /// For a program that may hang, which then exits with 124. It adds to the time.
    pub fn run_for(&self, seconds: u32, args: &[String]) -> Result<Ended> {
        measure(Command::new("timeout").arg(seconds.to_string()).args(&self.launch).args(args))
    }
}
