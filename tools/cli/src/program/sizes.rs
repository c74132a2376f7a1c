//! A program's heap, stack and threads: from flags, or else from its crate's manifest.

use std::fs;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use developer::Sizes;
use serde::Deserialize;
use toml::{Table, Value};

use crate::error::{Error, Result};
use crate::ui;

#[derive(Clone, Copy, clap::Args, Deserialize)]
pub struct SizeOptions {
    /// The size of the heap. A WASI program's grows to this, and so may the files that it writes
    /// [default: 64MiB; for WASI with SGX2, 1GiB]
    #[arg(long, value_name = "SIZE")]
    #[serde(rename = "heap-size")]
    heap: Option<ByteSize>,
    /// The size of each thread's stack [default: 1MiB]
    #[arg(long, value_name = "SIZE")]
    #[serde(rename = "stack-size")]
    stack: Option<ByteSize>,
    /// The most threads of a Rust program at once, the main one included [default: 16]
    #[arg(long, value_name = "N")]
    threads: Option<u32>,
}

impl SizeOptions {
    pub fn choose(self, default_heap: u64) -> Result<Sizes> {
        let [heap, stack] = [(self.heap, default_heap), (self.stack, 1 << 20)]
            .map(|(given, default)| given.map_or(default, |size| size.0));
        Ok(Sizes::new(heap, stack, self.threads.unwrap_or(16))?)
    }

    pub fn with_one_thread(self) -> Self {
        Self { threads: Some(1), ..self }
    }

    /// Takes what is not given from `[package.metadata.fortanix-sgx]` of the crate that `elf` was built from.
    pub fn or_those_of_crate(self, elf: &Path) -> Result<Self> {
        manifest_of(elf).map_or(Ok(self), |manifest| self.or_those_in(&manifest))
    }

    /// Takes what is not given from the manifest at `path`.
    pub fn or_those_in(self, path: &Path) -> Result<Self> {
        let manifest = read(path).map(Value::from);
        let keys = ["package", "metadata", "fortanix-sgx"];
        let metadata =
            manifest.as_ref().and_then(|it| keys.iter().try_fold(it, |it, key| it.get(key)));
        let Some(metadata) = metadata else { return Ok(self) };
        let theirs = Self::deserialize(metadata.clone()).map_err(|why| {
            let why = ui::plain(why.to_string().trim_end());
            Error::usage(format!(
                "cannot use [package.metadata.fortanix-sgx] in {}: {why}",
                path.display()
            ))
        })?;
        Ok(Self {
            heap: self.heap.or(theirs.heap),
            stack: self.stack.or(theirs.stack),
            threads: self.threads.or(theirs.threads),
        })
    }
}

/// Beside each program, cargo leaves a Makefile rule that lists its sources.
fn manifest_of(elf: &Path) -> Option<PathBuf> {
    let rule = fs::read_to_string(elf.with_added_extension("d")).ok()?.replace("\\ ", "\0");
    let name = elf.file_name()?.to_str()?;
    rule.lines().next()?.split(' ').skip(1).find_map(|source| {
        let source = PathBuf::from(source.replace('\0', " "));
        let path = source.ancestors().map(|dir| dir.join("Cargo.toml")).find(|it| it.is_file())?;
        let manifest = read(&path)?;
        let programs = manifest.get("bin").and_then(Value::as_array).into_iter().flatten();
        let mut names = programs.chain([manifest.get("package")?]).map(|it| it.get("name"));
        let is_its_own = names.any(|it| it.and_then(Value::as_str) == Some(name))
            || source.with_extension("").ends_with(format!("bin/{name}"))
            || source.ends_with(format!("bin/{name}/main.rs"));
        is_its_own.then_some(path)
    })
}

fn read(manifest: &Path) -> Option<Table> {
    fs::read_to_string(manifest).ok()?.parse().ok()
}
