//! Packing a program with its secrets, files and variables.

use std::collections::BTreeSet;
use std::io::Seek;
use std::path::{Path, PathBuf};
use std::thread;

use disk::{Access, Replacement};
use encryptor::{Encrypted, Extras, Files, MAX_SECRET_BYTES, Options, Package};
use image::{Claims, Image, Sizes};
use protocol::Silicon;
use protocol::authenticator::Body;
use sgx_isa::Sigstruct;
use zeroize::Zeroizing;

use crate::{Developer, Error, Packed, Recipient, Result, Scheme};

/// An ELF built for `x86_64-fortanix-unknown-sgx` or a WASI command, and what is to be packed with it.
pub struct Program<'a> {
    layout: image::Program<'a>,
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

impl<'a> Program<'a> {
    /// A program with a heap of 64 MiB, and up to 16 threads with stacks of 1 MiB.
    pub fn new(elf: &'a [u8]) -> Result<Self> {
        Self::with_sizes(elf, Sizes::new(64 << 20, 1 << 20, 16)?)
    }

    /// A program with a heap, stacks and threads of the caller's choice.
    pub fn with_sizes(elf: &'a [u8], sizes: Sizes) -> Result<Self> {
        Ok(Self::running(image::Program::parse(elf, sizes)?))
    }

    pub(crate) fn running(layout: image::Program<'a>) -> Self {
        Self {
            layout,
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

    fn lay_out<T>(
        &self,
        destination: Destination,
        build: impl FnOnce(&[(&str, &[u8])], Extras) -> Result<T, image::Error>,
    ) -> Result<T> {
        let files = self.files.encode()?;
        let annex = self.annex(destination, self.files.entries())?;
        let secrets = self.secrets.iter().map(|(name, value)| (&name[..], &value[..]));
        Ok(build(&Vec::from_iter(secrets), Extras { files: &files, annex })?)
    }

    #[cfg(not(feature = "wasi"))]
    fn annex(&self, _: Destination, _: usize) -> Result<Option<encryptor::Annex>> {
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

impl Developer {
    /// Encrypts and signs `program` for `recipient`. After any failure, `path` is as it was.
    pub fn pack(
        &self,
        program: &Program,
        recipient: &Recipient,
        path: impl AsRef<Path>,
    ) -> Result<Packed> {
        self.check_scheme(recipient)?;
        let (id, package_key) = self.new_package();
        let destination = match program.allow_writable_code {
            true => Destination::PackageWithoutSgx2,
            false => Destination::Package,
        };
        let Encrypted { image, key, purpose } =
            program.lay_out(destination, |secrets, extras| {
                let options = Options {
                    stub: images::STUB,
                    mrsigner: recipient.manufacturer_mrsigner(),
                    package_key: &package_key,
                    secrets,
                    allow_writable_code: program.allow_writable_code,
                };
                encryptor::encrypt_with(&program.layout, &options, extras)
            })?;
        let authenticator =
            |signed: &Sigstruct| recipient.authenticator(id, &Body::new(&key, signed, purpose));
        let mrenclave = self.sign_and_write(path.as_ref(), image, authenticator)?;
        Ok(Packed { header: recipient.header(id), mrenclave })
    }

    /// Fails if the recipient's CPUs cannot check this key's signature. Packing starts with this check.
    pub fn check_scheme(&self, recipient: &Recipient) -> Result<()> {
        match (self.scheme(), recipient.identity().manufacturer.silicon) {
            (Scheme::Rsa, _) | (_, Silicon::Emulated) => Ok(()),
            (_, Silicon::Hardware) => Err(Error::HashKeyOnHardware),
        }
    }

    /// The disk takes as long as the measurement, so it gets the pages meanwhile, under a draft head.
    fn sign_and_write(
        &self,
        path: &Path,
        image: Image,
        authenticator: impl Fn(&Sigstruct) -> Result<Vec<u8>>,
    ) -> Result<[u8; 32]> {
        let mut signed = self.author.draft(image, Claims::default());
        let draft = authenticator(&signed.sigstruct)?;
        disk::sweep(path);
        let package = Replacement::begin(path, Access::Public)?;
        let signature = thread::scope(|scope| {
            let signing = scope.spawn(|| self.author.sign_draft(&signed));
            let written = package.with_file(|mut file| {
                Package::write_head(&mut file, &draft)?;
                signed.write(&mut file)?;
                file.sync_data()
            });
            written.map(|()| signing.join().expect("signing does not panic"))
        })?;
        (signed.sigstruct, signed.token) = signature?;
        let real = authenticator(&signed.sigstruct)?;
        assert_eq!(real.len(), draft.len(), "a measurement has a fixed length");
        package.with_file(|mut file| {
            file.rewind()?;
            Package::write_head(&mut file, &real)?;
            signed.write_table(&mut file)
        })?;
        package.commit()?;
        Ok(signed.sigstruct.enclavehash)
    }
}
