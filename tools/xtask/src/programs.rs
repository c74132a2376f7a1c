//! The programs that the demo and the tests need beside Rust.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use toolchain::{cache_dir, cached, cargo, stdout};

/// Installs swtpm unless it is there.
pub fn swtpm() -> Result<()> {
    if exists("swtpm") { Ok(()) } else { install_debian(&["swtpm"]) }
}

/// Installs what gives an swtpm an endorsement certificate, an HSM, and what the guides use.
pub fn test_tools() -> Result<()> {
    let all = [
        ("swtpm_setup", "swtpm-tools"),
        ("/usr/sbin/cryptsetup", "cryptsetup-bin"),
        ("/usr/sbin/mke2fs", "e2fsprogs"),
        ("curl", "curl"),
        ("jq", "jq"),
        ("openssl", "openssl"),
        ("softhsm2-util", "softhsm2"),
        ("pkcs11-tool", "opensc"),
        ("strace", "strace"),
    ];
    install_missing(&all)?;
    c_for_wasi()
}

/// Installs what the scripts in `tests/real/recipes` use.
pub fn recipe_tools() -> Result<()> {
    c_for_wasi()?;
    install_missing(&[
        ("llvm-ar", "llvm"),
        ("make", "make"),
        ("npm", "npm"),
        ("pip", "python3-pip"),
    ])
}

/// Installs what each part of `tests/system` uses.
pub fn system_tools() -> Result<()> {
    c_for_wasi()?;
    install_missing(&[
        ("bwrap", "bubblewrap"),
        ("protoc", "protobuf-compiler"),
        ("swtpm_setup", "swtpm-tools"),
        ("xz", "xz-utils"),
    ])?;
    let include = "echo '#include <nettle/rsa.h>' | cc -fsyntax-only -x c -";
    if stdout(Command::new("sh").args(["-c", include])).is_ok() {
        return Ok(());
    }
    install_debian(&["nettle-dev"])
}

/// Installs what makes and runs a guest.
pub fn guest_tools() -> Result<()> {
    vm_tools()?;
    install_missing(&[("fakeroot", "fakeroot"), ("make", "make"), ("mmdebstrap", "mmdebstrap")])
}

/// Installs what `vm pack` and `vm run` use.
pub fn vm_tools() -> Result<()> {
    install_missing(&[
        ("/usr/sbin/cryptsetup", "cryptsetup-bin"),
        ("/usr/sbin/mke2fs", "e2fsprogs"),
        ("qemu-system-x86_64", "qemu-system-x86"),
    ])
}

/// Installs clang and its libraries for WASI, unless it can link a program.
fn c_for_wasi() -> Result<()> {
    let link = "echo 'int main(void) {}' | clang --target=wasm32-wasi -x c - -o /dev/null";
    if stdout(Command::new("sh").args(["-c", link])).is_ok() {
        return Ok(());
    }
    install_debian(&["clang", "lld", "wasi-libc", "libclang-rt-dev-wasm32"])
}

/// The search path, with a Go that builds for WASI. Debian 12's is too old, so conda-forge's serves.
pub fn path_with_go() -> Result<OsString> {
    let path = env::var_os("PATH").unwrap_or_default();
    let targets = stdout(Command::new("go").args(["tool", "dist", "list"]));
    if targets.is_ok_and(|targets| targets.contains("wasip1/wasm")) {
        return Ok(path);
    }
    let go = from_conda_forge("go-nocgo=1.26.3", "go").context("install Go 1.21 or later")?;
    Ok(env::join_paths([go].into_iter().chain(env::split_paths(&path)))?)
}

/// The folders of what `deploy/check` runs.
pub fn cluster_tools() -> Result<Vec<PathBuf>> {
    let all = [
        ("etcd", "etcd"),
        ("kubernetes-server", "kube-apiserver"),
        ("kubernetes-client", "kubectl"),
        ("kubernetes-helm", "helm"),
    ];
    // Unpacked, since installing Debian's package would start its server.
    let prometheus = cached("prometheus", |root, scratch| {
        let unpack = r#"apt-get download prometheus && dpkg-deb --extract prometheus_*.deb "$0""#;
        stdout(Command::new("sh").current_dir(scratch).args(["-c", unpack]).arg(root)).map(drop)
    });
    let tools = all.into_iter().map(|(package, program)| from_conda_forge(package, program));
    tools.chain([prometheus.map(|root| root.join("usr/bin"))]).collect()
}

/// The folder of PostgreSQL's server programs: the system's, or else conda-forge's.
pub fn postgres() -> Result<PathBuf> {
    let installed = || {
        let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let on_path =
            env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>();
        debian
            .map(|version| version.path().join("bin"))
            .chain(on_path)
            .find(|dir| dir.join("initdb").exists())
    };
    if let Some(dir) = installed() {
        return Ok(dir);
    }
    let Err(remedy) = install_debian(&["postgresql"]) else {
        return installed().context("PostgreSQL was installed, but has no initdb");
    };
    from_conda_forge("postgresql", "initdb").map_err(|_| remedy)
}

/// conda-forge's cargo-deny where there is micromamba, since building it takes minutes.
pub fn cargo_deny() -> Result<PathBuf> {
    const VERSION: &str = "0.19.0";
    let built = from_conda_forge(&format!("cargo-deny={VERSION}"), "cargo-deny");
    built.map(|bin| bin.join("cargo-deny")).or_else(|_| from_crates_io("cargo-deny", VERSION))
}

pub fn cargo_mutants() -> Result<PathBuf> {
    from_crates_io("cargo-mutants", "27.1.0")
}

/// The folder of the programs of `package`, which has `program`.
fn from_conda_forge(package: &str, program: &str) -> Result<PathBuf> {
    // It is built for its prefix, so it cannot be made elsewhere and then moved.
    let prefix = cache_dir()?.join(package.replace('=', "-"));
    if !prefix.join("bin").join(program).exists() {
        let options = ["create", "--yes", "--channel", "conda-forge", package, "--prefix"];
        stdout(Command::new("micromamba").args(options).arg(&prefix))?;
    }
    Ok(prefix.join("bin"))
}

fn from_crates_io(name: &str, version: &str) -> Result<PathBuf> {
    let root = cached(&format!("{name}-{version}-built"), |root, _| {
        eprintln!("Building {name}, once.");
        let options = ["install", "--locked", "--debug", name, "--version", version, "--root"];
        stdout(cargo().args(options).arg(root)).map(drop)
    })?;
    Ok(root.join("bin").join(name))
}

/// Fortanix's own ELF converter, the oracle for our layout.
///
/// `cargo install` would build its whole package, which wants protoc and
/// OpenSSL. This one program needs neither, so it gets a manifest of its own.
pub fn elf2sgxs() -> Result<PathBuf> {
    const NAME: &str = "ftxsgx-elf2sgxs";
    const PACKAGE: &str = "fortanix-sgx-tools-0.6.4";
    const HEADER: &str = "[workspace]\n[package]\nname = 'oracle'\nedition = '2018'\n";
    const DEPENDENCIES: &str = "[dependencies]\nanyhow = '1'\nclap = '2.34'\nsgx-isa = '0.6'\n\
        sgxs = '0.9'\nthiserror = '1'\nxmas-elf = '0.10'\n";

    let root = cached(PACKAGE, |root, scratch| {
        eprintln!("Building {NAME}, once.");
        let manifest = scratch.join("Cargo.toml");
        let download = "[lib]\npath = 'none.rs'\n[dependencies]\nfortanix-sgx-tools = '=0.6.4'";
        fs::write(&manifest, format!("{HEADER}{download}"))?;
        stdout(cargo().current_dir(scratch).args([
            "vendor",
            "--versioned-dirs",
            "--respect-source-config",
        ]))?;
        let program =
            format!("[[bin]]\nname = '{NAME}'\npath = 'vendor/{PACKAGE}/src/bin/{NAME}.rs'");
        fs::write(&manifest, format!("{HEADER}{DEPENDENCIES}{program}"))?;
        stdout(cargo().current_dir(scratch).args(["build", "--target-dir", "out"]))?;
        Ok(fs::rename(scratch.join("out/debug").join(NAME), root.join(NAME))?)
    })?;
    Ok(root.join(NAME))
}

/// Installs the Debian package of each program that is not there.
pub fn install_missing(programs: &[(&str, &str)]) -> Result<()> {
    let mut missing = programs.iter().filter(|(program, _)| !exists(program));
    missing.try_for_each(|(_, package)| install_debian(&[package]))
}

fn install_debian(packages: &[&str]) -> Result<()> {
    let names = packages.join(" ");
    eprintln!("Installing {names}.");
    // As root, or through a sudo that asks for no password.
    for prefix in [&["env"][..], &["sudo", "--non-interactive", "env"]] {
        let apt = |args: &[&str]| {
            let mut command = Command::new(prefix[0]);
            command.args(&prefix[1..]).args(["DEBIAN_FRONTEND=noninteractive", "apt-get"]);
            stdout(command.args(args)).is_ok()
        };
        let install = [&["install", "--yes", "--no-install-recommends"], packages].concat();
        if apt(&install) || apt(&["update"]) && apt(&install) {
            return Ok(());
        }
    }
    bail!("cannot install {names}. Run this, then try again:\n\n    sudo apt-get install {names}")
}

/// `swtpm_setup --version` exits with 1, so the status says nothing.
fn exists(program: &str) -> bool {
    Command::new(program).arg("--version").output().is_ok()
}
