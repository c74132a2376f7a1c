//! Building our enclaves so that their bytes do not depend on where the checkout lies.

use std::env;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};

use crate::{Toolchain, executables};

/// Higher than any descriptor that a build script is handed.
const CHECKOUT_FD: i32 = 200;

/// One enclave program.
pub struct Built {
    /// Its ELF.
    pub elf: PathBuf,
    /// The files of ours that went into it.
    pub sources: Vec<PathBuf>,
}

/// Flags that keep cargo's registries and these `folders` out of a build, by giving each a fixed name.
pub(crate) fn path_mappings(folders: &[(&Path, &str)]) -> Vec<String> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".cargo"))).unwrap_or_default();
    let registries = home.join("registry/src").read_dir().into_iter().flatten().flatten();
    let mut registries = Vec::from_iter(registries.map(|entry| entry.path()));
    registries.sort();
    let all = registries.iter().map(|it| (it.as_path(), "/crates")).chain(folders.iter().copied());
    all.map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display())).collect()
}

impl Toolchain {
    /// Builds the programs of `folder`, which lies in `checkout`.
    ///
    /// Cargo hashes the path of each crate outside a workspace's own folder into its symbols, and
    /// their order into the code. So it is shown the checkout through a descriptor of fixed number.
    pub fn build_reproducibly(
        &self,
        checkout: &Path,
        folder: &str,
        target: &Path,
    ) -> Result<Vec<Built>> {
        let inherited = fcntl_dupfd_cloexec(File::open(checkout)?, CHECKOUT_FD)?;
        fcntl_setfd(&inherited, FdFlags::empty())?;
        let alias = PathBuf::from(format!("/proc/self/fd/{}", inherited.as_raw_fd()));

        // Through the alias, another checkout's build would pass for this one's.
        let (stamp, ours) = (target.join("checkout"), checkout.as_os_str().as_encoded_bytes());
        if fs::read(&stamp).is_ok_and(|last| last != ours) {
            fs::remove_dir_all(target)?;
        }
        fs::create_dir_all(target).and_then(|()| fs::write(stamp, ours))?;

        let flags = path_mappings(&[(&alias, "/bellerophon"), (target, "/target")]);
        let mut build = self.cargo_with("build", &checkout.join(folder), flags);
        build.arg("--manifest-path").arg(alias.join(folder).join("Cargo.toml"));
        // A cache's server would lack the descriptor.
        build.env("RUSTC_WRAPPER", "");
        // These describe the outer build, if this is a build script, and would count as changes.
        for (name, _) in env::vars_os() {
            if name == "OPT_LEVEL" || name.as_encoded_bytes().starts_with(b"CARGO_CFG_") {
                build.env_remove(name);
            }
        }
        let describe = |elf: PathBuf| {
            // Cargo lists every source of ours there, as a Makefile rule.
            let rule = fs::read_to_string(elf.with_extension("d")).context("cargo left no rule")?;
            let source =
                |path: &str| Some(checkout.join(Path::new(path).strip_prefix(&alias).ok()?));
            Ok(Built { elf, sources: rule.split_whitespace().filter_map(source).collect() })
        };
        executables(build.arg("--locked").arg("--target-dir").arg(target))?
            .into_iter()
            .map(describe)
            .collect()
    }
}
