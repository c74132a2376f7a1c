//! Encrypting and signing a program, and writing its package.

use std::path::Path;
use std::slice;

use disk::{Access, Replacement};
use encryptor::{Encrypted, Extras, Options};
use image::Claims;
use protocol::authenticator::Body;
use protocol::{Silicon, wire};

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
                // A machine with no second key may have the first release's enclaves.
                let post_quantum = recipients.iter().all(Recipient::is_post_quantum);
                let extras = Extras { entries: &entries, recipe, post_quantum, ..extras };
                encryptor::encrypt_with(&program.layout, &options, extras)
            })?;
        disk::sweep(path.as_ref());
        // First, so that a path which cannot be written spends no one-time signature.
        let package = Replacement::begin(path.as_ref(), Access::Public)?;
        let signed = self.signer.sign(image, claims)?;
        let head = head(recipients, id, &Body::new(&key, &signed.sigstruct, purpose))?;
        package.stream(|out| out.write_all(&head).and_then(|()| signed.write(out)))?;
        package.commit()?;
        Ok(Packed { header: first.header(id), mrenclave: signed.sigstruct.enclavehash })
    }

    /// Fails if the recipient's CPUs cannot check this key's signature. Packing starts with this check.
    pub fn check_scheme(&self, recipient: &Recipient) -> Result<()> {
        match (self.scheme(), recipient.identity().manufacturer.silicon) {
            (Scheme::Rsa, _) | (_, Silicon::Emulated) => Ok(()),
            (_, Silicon::Hardware) => Err(Error::HashKeyOnHardware),
        }
    }
}
