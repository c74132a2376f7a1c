//! Encrypting and signing a program, and writing its package.

use std::io::{Seek, Write};
use std::path::Path;
use std::{slice, thread};

use disk::{Access, Replacement};
use encryptor::{Encrypted, Extras, Options};
use image::{Claims, SignedImage};
use protocol::authenticator::Body;
use protocol::{Silicon, wire};
use sgx_isa::Sigstruct;

use crate::program::Destination;
use crate::recipient::{fleet, head};
use crate::{Developer, Error, Packed, Program, Recipient, Result, Scheme};

impl Developer {
    /// Encrypts and signs `program` for `recipient`. After any failure, `path` is as it was.
    pub fn pack(
        &self,
        program: &Program,
        recipient: &Recipient,
        path: impl AsRef<Path>,
    ) -> Result<Packed> {
        self.pack_for_all(program, slice::from_ref(recipient), path)
    }

    /// As [`Self::pack`], with one image and one measurement for all of `recipients`.
    pub fn pack_for_all(
        &self,
        program: &Program,
        recipients: &[Recipient],
        path: impl AsRef<Path>,
    ) -> Result<Packed> {
        let first = fleet(recipients)?;
        self.check_scheme(first)?;
        let (claims, entries) = match (&self.app, &program.release) {
            (None, None) => (Claims::default(), Vec::new()),
            (None, Some(_)) => return Err(Error::NoApp),
            (Some(app), release) => {
                let release = release.clone().unwrap_or_default();
                let claims = Claims { version: release.version.get(), ..app.public().claims() };
                (claims, app.entries(&release, first)?)
            }
        };
        let entries = Vec::from_iter(entries.iter().map(|(name, value)| (&name[..], &value[..])));
        let ((id, package_key), recipe) = (self.new_package(), program.recipe());
        let (allow_writable_code, recipe) = (recipe.allow_writable_code, &wire::encode(&recipe));
        let Encrypted { image, key, purpose } =
            program.lay_out(Destination::package(allow_writable_code), |secrets, extras| {
                let options = Options {
                    stub: images::STUB,
                    mrsigner: first.manufacturer_mrsigner(),
                    package_key: &package_key,
                    secrets,
                    allow_writable_code,
                };
                let extras = Extras { entries: &entries, recipe, ..extras };
                encryptor::encrypt_with(&program.layout, &options, extras)
            })?;
        let head = |signed: &Sigstruct| head(recipients, id, &Body::new(&key, signed, purpose));
        let mrenclave =
            self.sign_and_write(path.as_ref(), self.signer.draft(image, claims)?, head)?;
        Ok(Packed { header: first.header(id), mrenclave })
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
        mut signed: SignedImage,
        head: impl Fn(&Sigstruct) -> Result<Vec<u8>>,
    ) -> Result<[u8; 32]> {
        let draft = head(&signed.sigstruct)?;
        disk::sweep(path);
        let package = Replacement::begin(path, Access::Public)?;
        let signature = thread::scope(|scope| {
            let signing = scope.spawn(|| self.signer.sign_draft(&signed));
            let written = package.with_file(|mut file| {
                file.write_all(&draft)?;
                signed.write(&mut file)?;
                file.sync_data()
            });
            written.map(|()| signing.join().expect("signing does not panic"))
        })?;
        (signed.sigstruct, signed.token) = signature?;
        let real = head(&signed.sigstruct)?;
        assert_eq!(real.len(), draft.len(), "a measurement has a fixed length");
        package.with_file(|mut file| {
            file.rewind()?;
            file.write_all(&real)?;
            signed.write_table(&mut file)
        })?;
        package.commit()?;
        Ok(signed.sigstruct.enclavehash)
    }
}
