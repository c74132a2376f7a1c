//! Keys at rest: a file under a key that lies in a TPM.
//!
//! The file names the TPM and holds the index's auth value, so it takes both to open it.

use std::path::Path;

use format::Unreadable;
use protocol::wire::Codec;
use protocol::{Manufacturer, aead};
use serde::{Deserialize, Serialize};
use tpm::{Auth, Curve, EndorsementKey, Index, Session};
use tpm_device::Device;
use zeroize::Zeroizing;

use super::{Keys, random};
use crate::{Error, Result};

const MAGIC: &[u8] = b"BLRPHKEY";
const CODEC: Codec = Codec(format::VAULT);
/// Room for the largest delegation.
pub const MAX_SIZE: u64 = 128 << 20;

/// A stored [`Keys`].
#[derive(Serialize, Deserialize)]
pub struct Vault {
    tpm: EndorsementKey,
    handle: u32,
    auth: Zeroizing<[u8; 32]>,
    sealed: Vec<u8>,
}

impl Vault {
    /// Puts a new key into the TPM, for a vault that is still empty.
    pub fn new(tpm: &Path) -> Result<Self> {
        let mut device = Device::new(tpm.into());
        let endorsement_key = EndorsementKey::read(&mut device, Curve::P256).map_err(Error::Tpm)?;
        // One of two million in the owner's range, so that several vaults can share a TPM.
        let handle = 0x0110_0000 + (u32::from_le_bytes(*random()?) >> 11);
        let vault = Self { tpm: endorsement_key, handle, auth: random()?, sealed: Vec::new() };
        let key = random::<32>()?;
        Session::open(device, &vault.tpm)
            .and_then(|mut session| session.create(vault.index(), &Auth::new(*vault.auth), &*key))
            .map_err(Error::Tpm)?;
        Ok(vault)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let bytes = Zeroizing::new(disk::read(path, MAX_SIZE)?);
        let body = bytes.strip_prefix(MAGIC).ok_or(Unreadable::Damaged);
        let vault = body.and_then(|body| CODEC.decode(body)).map(|(_, vault)| vault);
        vault.map_err(|why| Error::unreadable(path, why, Error::DamagedVault))
    }

    /// The bytes of this vault's file, with `keys` in it.
    pub fn fill(
        mut self,
        tpm: &Path,
        manufacturer: &Manufacturer,
        keys: &Keys,
    ) -> Result<Zeroizing<Vec<u8>>> {
        let sealed = aead::seal(&*self.key(tpm)?, &manufacturer.id().fingerprint.0, keys);
        self.sealed = sealed.map_err(|_| Error::NoRandomness)?;
        Ok([MAGIC, &Zeroizing::new(CODEC.encode(&self))].concat().into())
    }

    pub fn open(&self, tpm: &Path, manufacturer: &Manufacturer) -> Result<Keys> {
        aead::open(&*self.key(tpm)?, &manufacturer.id().fingerprint.0, &self.sealed)
            .ok_or(Error::ForeignVault)
    }

    fn key(&self, tpm: &Path) -> Result<Zeroizing<[u8; 32]>> {
        let key = Session::open(Device::new(tpm.into()), &self.tpm)
            .and_then(|mut session| session.read(self.index(), &Auth::new(*self.auth)))
            .map_err(Error::VaultLocked)?;
        key[..].try_into().map(Zeroizing::new).map_err(|_| Error::VaultLocked(tpm::Error::Forged))
    }

    fn index(&self) -> Index {
        Index { handle: self.handle, size: 32 }
    }
}
