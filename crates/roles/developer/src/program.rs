//! A program with its secrets, files and variables.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use encryptor::{Extras, Files, MAX_SECRET_BYTES};
use image::{Image, Sizes};
use zeroize::Zeroizing;

use crate::audit::Recipe;
use crate::{Error, Release, Result};

/// An ELF built for `x86_64-fortanix-unknown-sgx` or a WASI command, and what is to be packed with it.
pub struct Program<'a> {
    pub(crate) layout: image::Program<'a>,
    sizes: Sizes,
    /// A WASI program's name and first arguments.
    pub(crate) arguments: Vec<Vec<u8>>,
    pub(crate) release: Option<Release>,
    /// What `layout` runs, if that is only a runtime.
    #[cfg(feature = "wasi")]
    pub(crate) command: Option<compiler::Command<'a>>,
    files: Files,
    secrets: Vec<(String, Zeroizing<Vec<u8>>)>,
    allow_writable_code: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Destination {
    Package,
    PackageWithoutSgx2,
    DebugEnclave,
}

impl Destination {
    pub fn package(allow_writable_code: bool) -> Self {
        if allow_writable_code { Self::PackageWithoutSgx2 } else { Self::Package }
    }
}

impl<'a> Program<'a> {
    /// A program with a heap of 64 MiB, and up to 16 threads with stacks of 1 MiB.
    pub fn new(elf: &'a [u8]) -> Result<Self> {
        Self::with_sizes(elf, Sizes::new(64 << 20, 1 << 20, 16)?)
    }

    /// A program with a heap, stacks and threads of the caller's choice.
    pub fn with_sizes(elf: &'a [u8], sizes: Sizes) -> Result<Self> {
        Ok(Self::running(image::Program::parse(elf, sizes)?, sizes))
    }

    pub(crate) fn running(layout: image::Program<'a>, sizes: Sizes) -> Self {
        Self {
            layout,
            sizes,
            arguments: Vec::new(),
            release: None,
            #[cfg(feature = "wasi")]
            command: None,
            files: Files::default(),
            secrets: Vec::new(),
            allow_writable_code: false,
        }
    }

    /// Adds all that is in the folder `dir`, for the program to find at `path`.
    pub fn dir(mut self, dir: impl AsRef<Path>, path: &str) -> Result<Self> {
        self.files.add_dir(dir.as_ref(), path)?;
        Ok(self)
    }

    /// Sets an environment variable. A Rust program for SGX reads it through the SDK.
    pub fn variable(mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<Self> {
        self.files.set_variable(name.as_ref(), value.as_ref())?;
        Ok(self)
    }

    /// Adds a secret, which the program reads by its name through the SDK.
    pub fn secret(mut self, name: &str, value: impl Into<Vec<u8>>) -> Result<Self> {
        let value = Zeroizing::new(value.into());
        self.check_new_name(name)?;
        self.check_room(1, value.len() as u64)?;
        self.secrets.push((name.into(), value));
        Ok(self)
    }

    /// Adds a secret from each named file. If together they are past the limits, none is read.
    pub fn secret_files(mut self, files: &[(String, PathBuf)]) -> Result<Self> {
        let sizes = files.iter().flat_map(|(_, path)| path.metadata()).map(|file| file.len());
        self.check_room(files.len(), sizes.fold(0, u64::saturating_add))?;
        for (name, path) in files {
            self.check_new_name(name)?;
            // A pipe has no size until it is read.
            let value = disk::read(path, MAX_SECRET_BYTES - self.secret_bytes())?;
            self.secrets.push((name.clone(), value.into()));
        }
        Ok(self)
    }

    /// Lets the host leave the decrypted code writable, as CPUs without SGX2 must.
    ///
    /// A WASI program then gets all of its heap at its launch, and checks its own accesses.
    pub fn allow_writable_code(self, allow: bool) -> Self {
        Self { allow_writable_code: allow, ..self }
    }

    /// Says which version of its developer's app it is. The default is the first.
    pub fn release(self, release: Release) -> Self {
        Self { release: Some(release), ..self }
    }

    /// The instructions in it that fault inside an enclave. They may be unreachable, so it still packs.
    pub fn illegal_instructions(&self) -> BTreeSet<&'static str> {
        self.layout.elf().illegal_instructions()
    }

    /// Whether a secret may have this name. The empty one is the SDK's own.
    pub fn is_secret_name(name: &str) -> bool {
        (1..=255).contains(&name.len())
    }

    /// Its image in clear and without any key, for a debug enclave, and the ELF that is in it.
    #[doc(hidden)]
    pub fn for_development(&self) -> Result<(Image<'static>, &'a [u8])> {
        let image = self.lay_out(Destination::DebugEnclave, |secrets, extras| {
            encryptor::for_development(&self.layout, secrets, extras)
        });
        Ok((image?, self.layout.elf().bytes()))
    }

    pub(crate) fn recipe(&self) -> Recipe {
        Recipe {
            heap: self.sizes.heap(),
            stack: self.sizes.stack(),
            threads: self.sizes.threads(),
            files: self.files.entries() as u32,
            allow_writable_code: self.allow_writable_code,
            arguments: self.arguments.clone(),
        }
    }

    pub(crate) fn lay_out<T>(
        &self,
        destination: Destination,
        build: impl FnOnce(&[(&str, &[u8])], Extras) -> Result<T, image::Error>,
    ) -> Result<T> {
        let files = self.files.encode()?;
        let annex = self.annex(destination, self.files.entries())?;
        let secrets = self.secrets.iter().map(|(name, value)| (&name[..], &value[..]));
        Ok(build(&Vec::from_iter(secrets), Extras { files: &files, annex, ..Extras::default() })?)
    }

    #[cfg(not(feature = "wasi"))]
    pub(crate) fn annex(&self, _: Destination, _: usize) -> Result<Option<encryptor::Annex>> {
        Ok(None)
    }

    fn check_new_name(&self, name: &str) -> Result<()> {
        if !Self::is_secret_name(name) {
            return Err(Error::BadSecretName);
        }
        if self.secrets.iter().any(|(taken, _)| taken == name) {
            return Err(Error::DuplicateSecret(name.into()));
        }
        Ok(())
    }

    fn check_room(&self, count: usize, bytes: u64) -> Result<()> {
        let (count, bytes) =
            (self.secrets.len() + count, self.secret_bytes().saturating_add(bytes));
        encryptor::check_secrets(count, bytes).map_err(Error::TooManySecrets)
    }

    fn secret_bytes(&self) -> u64 {
        self.secrets.iter().map(|(_, value)| value.len() as u64).sum()
    }
}
