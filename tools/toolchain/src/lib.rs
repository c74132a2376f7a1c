//! Runs cargo for the SGX target, and sets that target up where it is missing.

mod reproducible;
mod sysroot;

use std::env;
use std::fs::{File, TryLockError};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

pub use reproducible::Built;

/// The target that every enclave is built for.
pub const TARGET: &str = "x86_64-fortanix-unknown-sgx";

const LOADER_SYMBOLS: [&str; 8] =
    ["sgx_entry", "HEAP_*", "RELA*", "ENCLAVE_SIZE", "CFGDATA_BASE", "DEBUG", "TEXT_*", "EH_FRM_*"];

/// How long another process gets to fill a folder of the cache.
const FILL_TIME: Duration = Duration::from_secs(1800);

/// A build failed in a way that suggests code that needs an operating system.
#[derive(Debug)]
#[non_exhaustive]
pub struct Unportable;

impl std::fmt::Display for Unportable {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("the build failed")
    }
}

impl std::error::Error for Unportable {}

/// A Rust toolchain that can build for [`TARGET`].
pub struct Toolchain {
    /// Set when the compiler's own sysroot lacks the target.
    private_sysroot: Option<PathBuf>,
    cpu: Cpu,
    profile: Profile,
}

/// How a program is compiled.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Profile {
    /// Cargo's `release`.
    Release,
    /// Cargo's `dev`, with its assertions.
    Debug,
    /// As `release`, but with symbols and lines.
    TraceableRelease,
}

/// What enclave code assumes of the CPU.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cpu {
    /// By rustc's names.
    pub features: Vec<String>,
    /// Whether it has fences against load value injection.
    pub lvi_hardening: bool,
}

impl Cpu {
    /// As `sgx-config/cpu.toml` and this build's features say.
    pub fn configured() -> Self {
        let text = include_str!("../../../sgx-config/cpu.toml");
        let cpu: Self = toml::from_str(text).expect("sgx-config/cpu.toml is valid");
        Self { lvi_hardening: cpu.lvi_hardening || cfg!(feature = "lvi-hardening"), ..cpu }
    }
}

impl Toolchain {
    /// Finds the SGX standard library, or installs it, which can take minutes.
    pub fn set_up() -> Result<Self> {
        Self::set_up_for(Path::new("."))
    }

    /// As [`Self::set_up`], for the compiler that rustup picks in `dir`.
    pub fn set_up_for(dir: &Path) -> Result<Self> {
        let private_sysroot = sysroot::find_or_install(dir)?;
        Ok(Self { private_sysroot, cpu: Cpu::configured(), profile: Profile::Release })
    }

    /// Chooses another profile than `release`.
    pub fn with_profile(self, profile: Profile) -> Self {
        Self { profile, ..self }
    }

    /// `cargo SUBCOMMAND` in `dir`, for SGX. [`executables`] runs it.
    pub fn cargo(&self, subcommand: &str, dir: &Path) -> Command {
        self.cargo_with(subcommand, dir, Vec::new())
    }

    fn cargo_with(&self, subcommand: &str, dir: &Path, mut flags: Vec<String>) -> Command {
        let mut features: Vec<String> = self.cpu.features.iter().map(|f| format!("+{f}")).collect();
        let mut command = cargo();
        if !self.cpu.lvi_hardening {
            features.extend(["-lvi-cfi".into(), "-lvi-load-hardening".into()]);
            command.env(format!("CFLAGS_{}", TARGET.replace('-', "_")), "-U__SGX_LVI_HARDENING__");
        }
        flags.push(format!("-Ctarget-feature={}", features.join(",")));
        flags.extend(self.private_sysroot.iter().map(|p| format!("--sysroot={}", p.display())));
        // The target exports every symbol, which keeps all unused code. A loader needs only these.
        flags.push("-Clink-arg=--no-export-dynamic".into());
        flags.extend(
            LOADER_SYMBOLS.map(|name| format!("-Clink-arg=--export-dynamic-symbol={name}")),
        );
        // Cargo joins these with a project's own flags for the target, unless RUSTFLAGS is set.
        flags
            .extend(env::var("RUSTFLAGS").unwrap_or_default().split_whitespace().map(String::from));
        command
            .current_dir(dir)
            .arg(subcommand)
            .args(self.profile.options())
            .args(["--target", TARGET, "--message-format=json", "--config"])
            .arg(format!("target.{TARGET}.rustflags={}", toml::Value::from(flags)))
            .env_remove("RUSTFLAGS");
        command
    }
}

impl Profile {
    fn options(self) -> &'static [&'static str] {
        match self {
            Self::Release => &["--release"],
            Self::Debug => &["--config=profile.dev.strip=false"],
            Self::TraceableRelease => &[
                "--profile=traceable",
                "--config=profile.traceable.inherits='release'",
                "--config=profile.traceable.debug='limited'",
                "--config=profile.traceable.strip=false",
            ],
        }
    }
}

/// Runs a [`Toolchain::cargo`] command, shows its messages, and returns the executables that it made.
pub fn executables(build: &mut Command) -> Result<Vec<PathBuf>> {
    executables_where(build, |_| true)
}

/// As [`executables`], but returns only tests, and not the programs that cargo builds for them.
pub fn tests(build: &mut Command) -> Result<Vec<PathBuf>> {
    executables_where(build, |artifact| artifact["profile"]["test"] == true)
}

fn executables_where(build: &mut Command, wanted: fn(&Value) -> bool) -> Result<Vec<PathBuf>> {
    let mut cargo = build.stdout(Stdio::piped()).spawn().context("cannot run cargo")?;
    let (mut made, mut errors, mut compiled) = (Vec::new(), Vec::new(), false);
    for line in BufReader::new(cargo.stdout.take().context("cargo has no output")?).lines() {
        let event: Value = serde_json::from_str(&line?).unwrap_or_default();
        made.extend(event["executable"].as_str().filter(|_| wanted(&event)).map(PathBuf::from));
        // rustc obeys the flags that turn LVI hardening off, but warns that it does not know them.
        let message = event["message"]["rendered"].as_str().unwrap_or_default();
        if !message.contains("`-Ctarget-feature`: `lvi-") {
            eprint!("{message}");
        }
        compiled |= event["reason"] == "build-finished";
        if event["message"]["level"] == "error" {
            errors.push(event);
        }
    }
    if cargo.wait()?.success() {
        return Ok(made);
    }
    // With no error from the compiler, what failed is a build script.
    if compiled && (errors.is_empty() || errors.iter().any(is_unportable)) {
        return Err(Unportable.into());
    }
    bail!("the build failed")
}

/// Whether a compiler's error is in a published crate, from the linker, or about a system's interface.
fn is_unportable(error: &Value) -> bool {
    let is_local = error["package_id"].as_str().is_some_and(|id| id.starts_with("path+"));
    let spans = error["message"]["spans"].as_array().map_or(&[][..], Vec::as_slice);
    let names_a_system = |span: &Value| {
        let line = span["text"][0]["text"].as_str().unwrap_or_default();
        ["os::unix", "os::linux", "os::fd", "libc::"].iter().any(|path| line.contains(path))
    };
    !is_local || spans.is_empty() || spans.iter().any(names_a_system)
}

/// Cargo, without the settings that an outer cargo hands to a build script.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    for name in ["CARGO_ENCODED_RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CLIPPY_ARGS"] {
        command.env_remove(name);
    }
    command
}

/// Runs `command` to its end, and fails unless it succeeds.
pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}

/// Runs `command` and returns what it printed. A failure carries its messages.
pub fn stdout(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        let messages = String::from_utf8_lossy(&output.stderr);
        bail!("{}", format!("{program} failed ({})\n{messages}", output.status).trim_end());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// Where tools are kept between checkouts.
pub fn cache_dir() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let base = base.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.context("there is no home folder; set XDG_CACHE_HOME")?.join("bellerophon"))
}

/// Returns the cache's folder `name`, which `fill` makes on first use.
///
/// `fill` gets the folder to fill and a scratch folder. Its work appears whole
/// or not at all, and concurrent callers wait for the first.
pub fn cached(name: &str, fill: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache_dir()?;
    let done = cache.join(name);
    if done.exists() {
        return Ok(done);
    }
    std::fs::create_dir_all(&cache).with_context(|| format!("cannot make {}", cache.display()))?;
    let _lock = lock(&cache.join(format!("{name}.lock")))?;
    if !done.exists() {
        let scratch = tempfile::tempdir_in(&cache)?;
        let partial = scratch.path().join("partial");
        std::fs::create_dir(&partial)?;
        fill(&partial, scratch.path())?;
        std::fs::rename(partial, &done)?;
    }
    Ok(done)
}

fn lock(path: &Path) -> Result<File> {
    let (file, started) = (File::create(path)?, Instant::now());
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if started.elapsed() < FILL_TIME => {
                std::thread::sleep(Duration::from_millis(100));
            }
            Err(TryLockError::WouldBlock) => {
                bail!("another process keeps {} locked", path.display())
            }
            locked => return Ok(locked.map(|()| file)?),
        }
    }
}
