//! Keys in transit: a backup or a delegation, under a recovery key that travels apart from it.

use std::path::Path;

use disk::{Access, Document, Secret};
use format::BUNDLE;
use protocol::{Manufacturer, aead};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::Keys;
use super::vault::MAX_SIZE;
use crate::{Error, Result};

const MAGIC: &[u8] = b"BLRPHBAK";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct RecoveryKey {
    key: Secret,
}

impl Document for RecoveryKey {
    const KIND: &str = "recovery key";
    const ABOUT: &str =
        "Opens a backup or delegation of a Bellerophon manufacturer. Keep it apart from that file.";
    const ACCESS: Access = Access::Private;
}

/// Writes `keys` to `path`. The recovery key is made unless its file exists.
pub fn write(
    path: &Path,
    recovery_key: &Path,
    manufacturer: &Manufacturer,
    keys: &Keys,
) -> Result<()> {
    if !recovery_key.exists() {
        RecoveryKey { key: Secret::generate() }.create(recovery_key)?;
    }
    if path
        .canonicalize()
        .is_ok_and(|path| recovery_key.canonicalize().is_ok_and(|key| key == path))
    {
        return Err(Error::WouldReplaceRecoveryKey);
    }
    let sealed = aead::seal(&*load(recovery_key)?, MAGIC, &(manufacturer, keys))
        .map_err(|_| Error::NoRandomness)?;
    let file = [MAGIC, &[keys.version().0], &sealed].concat();
    Ok(disk::write(path, Access::Private, |out| out.write_all(&file))?)
}

pub fn read(path: &Path, recovery_key: &Path) -> Result<(Manufacturer, Keys)> {
    let bytes = disk::read(path, MAX_SIZE)?;
    let rest = bytes
        .strip_prefix(MAGIC)
        .ok_or_else(|| disk::Error::wrong_kind(path, &bytes, "a backup or delegation"))?;
    let key = load(recovery_key)?;
    let (_, sealed) =
        BUNDLE.split(rest).map_err(|why| Error::unreadable(path, why, Error::WrongRecoveryKey))?;
    aead::open(&key, MAGIC, sealed).ok_or_else(|| Error::WrongRecoveryKey(path.into()))
}

fn load(path: &Path) -> Result<Zeroizing<[u8; 32]>> {
    let key = RecoveryKey::load(path)?.key.expose().try_into().map(Zeroizing::new);
    key.map_err(|_| Error::DamagedRecoveryKey(path.into()))
}
