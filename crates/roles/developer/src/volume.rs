//! Packing a folder of any size, for an app's programs to read on demand.

use std::io::{BufWriter, Write};
use std::num::NonZeroU16;
use std::path::Path;

use disk::{Access, Replacement};
use encryptor::{VolumeContents, VolumeFailure};
use protocol::Bytes;
use sealed::app::{AppId, VersionKey};
use sealed::volume::Label;
use unlock::PayloadKey;

use crate::recipient::{fleet, head};
use crate::{AppKey, Header, Recipient, Result, random};

/// A folder that has been listed, and what its volume is to say of itself.
pub struct Volume {
    contents: VolumeContents,
    min_version: NonZeroU16,
}

impl Volume {
    /// Lists `dir`. A program can check the name and the serial number, which the host cannot read.
    pub fn new(dir: impl AsRef<Path>, name: &str, serial: u64) -> Result<Self> {
        let contents = VolumeContents::new(dir.as_ref(), name, serial)?;
        Ok(Self { contents, min_version: NonZeroU16::MIN })
    }

    /// Keeps it from older versions of the app.
    pub fn min_version(self, min_version: NonZeroU16) -> Self {
        Self { min_version, ..self }
    }

    /// Writes its payload alone, under the key that every debug enclave has.
    #[doc(hidden)]
    pub fn for_development(&self, path: &Path) -> Result<()> {
        let app = sealed::app::Release::for_development().key;
        self.write(path, &[], &self.label(), &PayloadKey::new([0; 32]), &app)
    }

    fn label(&self) -> Label {
        Label { version: self.min_version.get(), size: self.contents.size(), salt: random() }
    }

    fn write(
        &self,
        path: &Path,
        head: &[u8],
        label: &Label,
        key: &PayloadKey,
        app: &VersionKey,
    ) -> Result<()> {
        disk::sweep(path);
        let new = Replacement::begin(path, Access::Public)?;
        new.with_file(|file| {
            let mut out = BufWriter::with_capacity(1 << 20, file);
            out.write_all(head)?;
            match self.contents.write(label.seal(key, app, &mut out)?) {
                Ok(()) => out.flush().map(Ok),
                Err(VolumeFailure::Reading(error)) => Ok(Err(error)),
                Err(VolumeFailure::Writing(error)) => Err(error),
            }
        })??;
        Ok(new.commit()?)
    }
}

impl AppKey {
    /// Encrypts `volume` for each of `recipients`, and gives the first one's header.
    /// After any failure, `path` is as it was.
    pub fn pack_volume(
        &self,
        volume: &Volume,
        recipients: &[Recipient],
        path: impl AsRef<Path>,
    ) -> Result<Header> {
        let (first, mut app) = (fleet(recipients)?, self.public());
        app.min_version = volume.min_version;
        let (id, key, label) = (Bytes(random()), PayloadKey::new(random()), volume.label());
        let body = app.body(&key, label.purpose(AppId(app.id.0)));
        let start = head(recipients, id, &body)?;
        let version = self.version_key(first, volume.min_version);
        volume.write(path.as_ref(), &start, &label, &key, &version).map(|()| first.header(id))
    }
}
