//! The SGX standard library: rustup's where it can be had, or built from source.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};

use crate::reproducible::path_mappings;
use crate::{TARGET, cache_dir, cached, cargo, stdout};

const UNWIND_SOURCES: [&str; 7] = [
    "UnwindLevel1-gcc-ext.c",
    "UnwindLevel1.c",
    "Unwind-sjlj.c",
    "UnwindRustSgx.c",
    "UnwindRegistersRestore.S",
    "UnwindRegistersSave.S",
    "libunwind.cpp",
];

const UNWIND_FLAGS: &str = "-O2 -fPIC -ffreestanding -fno-stack-protector -fexceptions \
    -funwind-tables -fvisibility=hidden -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=0 -DNDEBUG \
    -DRUST_SGX=1 -D__NO_STRING_INLINES -D__NO_MATH_INLINES -D_LIBUNWIND_IS_BAREMETAL \
    -D_LIBUNWIND_IS_NATIVE_ONLY -D_LIBUNWIND_DISABLE_VISIBILITY_ANNOTATIONS";

/// Without this, no program could choose `panic = "abort"`.
const ABORT_RUNTIME: &str = "profile.release.package.panic_abort.rustflags=['-Cpanic=abort']";

/// Returns the sysroot to name, or `None` if the compiler's own has the target.
pub fn find_or_install(dir: &Path) -> Result<Option<PathBuf>> {
    let rustc = |args: &[&str]| {
        let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
        stdout(rustc.current_dir(dir).args(args))
    };
    let own = PathBuf::from(rustc(&["--print", "sysroot"])?.trim());
    if target_libraries(&own).exists() {
        return Ok(None);
    }
    let about = rustc(&["--version", "--verbose"])?;
    let field = |name: &str| {
        let value = about.lines().find_map(|line| line.strip_prefix(name));
        value.with_context(|| format!("rustc does not report its {name}"))
    };
    let version = field("release: ")?;
    let name = format!("sgx-std-{version}-{:.9}", field("commit-hash: ")?);

    if !cache_dir()?.join(&name).exists()
        && rustup(dir, &["target", "add", TARGET])
        && target_libraries(&own).exists()
    {
        return Ok(None);
    }
    let private = cached(&name, |sysroot, scratch| {
        eprintln!("Building the SGX standard library, once. This takes a minute or two.");
        let source = rust_source(dir, &own, version, scratch)?;
        let libraries = target_libraries(sysroot);
        fs::create_dir_all(&libraries)?;
        build_unwinder(&source, &libraries, scratch)
            .context("cannot build libunwind; it needs gcc, g++ and ar")?;
        build_std(&source, &libraries, scratch)
    })?;
    Ok(Some(private))
}

fn target_libraries(sysroot: &Path) -> PathBuf {
    sysroot.join("lib/rustlib").join(TARGET).join("lib")
}

fn rustup(dir: &Path, args: &[&str]) -> bool {
    stdout(Command::new("rustup").current_dir(dir).args(args)).is_ok()
}

/// The source of exactly this compiler's library: rustup's, or conda-forge's.
fn rust_source(dir: &Path, own_sysroot: &Path, version: &str, scratch: &Path) -> Result<PathBuf> {
    const SOURCE: &str = "lib/rustlib/src/rust";
    let own = own_sysroot.join(SOURCE);
    if own.exists() || rustup(dir, &["component", "add", "rust-src"]) && own.exists() {
        return Ok(own);
    }
    let prefix = scratch.join("source");
    let mut download = Command::new("micromamba");
    download.args(["create", "--yes", "--no-deps", "--channel", "conda-forge", "--prefix"]);
    download.arg(&prefix).arg(format!("rust-src={version}"));
    match stdout(download.env("MAMBA_ROOT_PREFIX", scratch.join("mamba"))) {
        Ok(_) => Ok(prefix.join(SOURCE)),
        Err(cause) => bail!(
            "cannot get the SGX standard library. Run `rustup target add {TARGET}`, or install \
             micromamba so that it can be built from source ({cause:#})"
        ),
    }
}

fn build_unwinder(source: &Path, libraries: &Path, scratch: &Path) -> Result<()> {
    let root = source.join("src/llvm-project/libunwind");
    let mut archive = Command::new("ar");
    archive.arg("crs").arg(libraries.join("libunwind.a"));
    for name in UNWIND_SOURCES {
        let object = scratch.join(name).with_extension("o");
        let is_cpp = name.ends_with(".cpp");
        let mut compile = Command::new(if is_cpp { "g++" } else { "gcc" });
        compile.args(UNWIND_FLAGS.split_whitespace());
        if is_cpp {
            compile.args(["-fno-exceptions", "-fno-rtti", "-nostdinc++"]);
        }
        compile.arg("-I").arg(root.join("include")).arg("-c").arg(root.join("src").join(name));
        stdout(compile.arg("-o").arg(&object))?;
        archive.arg(object);
    }
    stdout(&mut archive).map(drop)
}

/// Builds an empty library with `-Zbuild-std`, for the sake of its dependencies.
fn build_std(source: &Path, libraries: &Path, scratch: &Path) -> Result<()> {
    let project = scratch.join("empty");
    fs::create_dir_all(project.join("src"))?;
    fs::write(project.join("src/lib.rs"), "")?;
    fs::write(
        project.join("Cargo.toml"),
        "[package]\nname = \"empty\"\nedition = \"2024\"\n[workspace]\n",
    )?;
    // Bitcode lets programs use LTO. The mapping keeps this machine's paths out of enclaves.
    let flags =
        format!("-Cembed-bitcode=yes\x1f{}", path_mappings(&[(source, "/rust")]).join("\x1f"));
    stdout(
        cargo()
            .current_dir(&project)
            .args(["build", "--release", "--target", TARGET, "--target-dir", "out"])
            .args(["-Zbuild-std=std,test", "-Zprofile-rustflags", "--config", ABORT_RUNTIME])
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", source.join("library"))
            .env("CARGO_ENCODED_RUSTFLAGS", flags),
    )?;
    for entry in fs::read_dir(project.join("out").join(TARGET).join("release/deps"))? {
        let entry = entry?;
        let path = entry.path();
        if matches!(path.extension().and_then(OsStr::to_str), Some("rlib" | "rmeta"))
            && !entry.file_name().as_encoded_bytes().starts_with(b"libempty-")
        {
            fs::rename(path, libraries.join(entry.file_name()))?;
        }
    }
    Ok(())
}
