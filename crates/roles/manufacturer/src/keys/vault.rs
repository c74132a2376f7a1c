//! Keys at rest: a file under a key that lies in a TPM.
//!
//! The file names the TPM and holds the index's auth value, so it takes both to open it. Nothing
//! erases the copies of a file, so keys are erased by moving the rest under a new TPM key, and
//! overwriting the old one.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use disk::Access;
use format::{Unreadable, Version};
use protocol::aead;
use protocol::wire::Codec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tpm::{Auth, Curve, EndorsementKey, Index, Session, Transport};
use tpm_device::Device;
use zeroize::Zeroizing;

use super::{Keys, random};
use crate::{Error, Folder, Result};

pub const FILE: &str = "keys.sealed";
/// Lists the old slot and the new while one replaces the other, so that a crash forgets neither.
const RETIRING: &str = "keys.retiring";
const MAGIC: &[u8] = b"BLRPHKEY";
const CODEC: Codec = Codec(format::VAULT);
/// Room for the largest delegation.
pub const MAX_SIZE: u64 = 128 << 20;
const LOCK_TIME: Duration = Duration::from_secs(30);

/// A folder's stored [`Keys`], locked against the replicas and commands that share it.
pub struct Vault<'a> {
    folder: &'a Folder,
    _lock: File,
}

/// Where a file's key is.
#[derive(Serialize, Deserialize)]
struct Slot {
    tpm: EndorsementKey,
    handle: u32,
    auth: Zeroizing<[u8; 32]>,
}

impl<'a> Vault<'a> {
    /// The file of a folder that has none yet, under a new key in its TPM.
    pub fn first_file(folder: &Folder, keys: &Keys) -> Result<Zeroizing<Vec<u8>>> {
        let tpm = EndorsementKey::read(&mut Device::new(folder.tpm()), Curve::P256);
        Slot::create(folder, &tpm.map_err(Error::Tpm)?, |_| Ok(()))?.seal(folder, keys)
    }

    pub fn to_read(folder: &'a Folder) -> Result<Self> {
        // Where the file system has no locks, nothing can write either.
        Self::lock(folder, |dir| match dir.try_lock_shared() {
            Err(TryLockError::Error(_)) => Ok(()),
            outcome => outcome,
        })
    }

    pub fn to_write(folder: &'a Folder) -> Result<Self> {
        Self::lock(folder, File::try_lock)
    }

    pub fn keys(&self) -> Result<Keys> {
        let (slot, sealed) = self.stored()?;
        aead::open(&*slot.key(self.folder)?, &self.folder.manufacturer.id().fingerprint.0, &sealed)
            .ok_or(Error::ForeignVault)
    }

    /// Stores `keys` under the same TPM key, so that copies of the old file still open.
    pub fn refill(&self, keys: &Keys) -> Result<()> {
        self.write(FILE, &self.stored()?.0.seal(self.folder, keys)?)
    }

    /// Stores `keys` under a new TPM key, and overwrites the old one.
    pub fn replace(&self, keys: &Keys) -> Result<()> {
        self.erase_retired()?;
        let (old, _) = self.stored()?;
        let list = |new: &Slot| self.write(RETIRING, &encode(Version(1), &vec![&old, new]));
        self.write(FILE, &Slot::create(self.folder, &old.tpm, list)?.seal(self.folder, keys)?)?;
        self.erase_retired()
    }

    /// Erases each listed slot but the file's own: the old one, or the new if the file stayed.
    pub fn erase_retired(&self) -> Result<()> {
        let list = self.path(RETIRING);
        if !list.exists() {
            return Ok(());
        }
        // A file whose writer was killed may not be on the disk yet.
        let dir = &self.folder.dir;
        File::open(dir).and_then(|it| it.sync_all()).map_err(disk::Error::io("write", dir))?;
        let (live, _) = self.stored()?;
        for slot in read::<Vec<Slot>>(&list)?.iter().filter(|slot| slot.handle != live.handle) {
            slot.erase(&mut Device::new(self.folder.tpm())).map_err(Error::Tpm)?;
        }
        disk::sweep(&list);
        Ok(fs::remove_file(&list).map_err(disk::Error::io("remove", &list))?)
    }

    fn lock(folder: &'a Folder, attempt: fn(&File) -> Result<(), TryLockError>) -> Result<Self> {
        let (dir, started) = (&folder.dir, Instant::now());
        let _lock = File::open(dir.join(".")).map_err(disk::Error::io("read", dir))?;
        loop {
            match attempt(&_lock) {
                Ok(()) => return Ok(Self { folder, _lock }),
                Err(TryLockError::Error(why)) => {
                    return Err(disk::Error::io("lock", dir)(why).into());
                }
                Err(_) if started.elapsed() > LOCK_TIME => {
                    return Err(Error::VaultBusy(dir.clone()));
                }
                Err(_) => thread::sleep(Duration::from_millis(20)),
            }
        }
    }

    fn stored(&self) -> Result<(Slot, Vec<u8>)> {
        read(&self.path(FILE))
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        Ok(disk::write(&self.path(name), Access::Private, |out| out.write_all(bytes))?)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.dir.join(name)
    }
}

impl Slot {
    /// Puts a new key into a free index. `announce` hears of each one before it is tried.
    fn create(
        folder: &Folder,
        tpm: &EndorsementKey,
        announce: impl Fn(&Self) -> Result<()>,
    ) -> Result<Self> {
        for _ in 0..8 {
            // One of two million, so that several vaults can share a TPM. They lie below the
            // range that the TCG sets aside for the owner, and others may use them too.
            let handle = 0x0110_0000 + (u32::from_le_bytes(*random()?) >> 11);
            let slot = Self { tpm: tpm.clone(), handle, auth: random()? };
            announce(&slot)?;
            if slot.claim(folder, &*random()?).map_err(Error::Tpm)? {
                return Ok(slot);
            }
        }
        Err(Error::Tpm(tpm::Error::Invalid("the TPM says that every index is taken")))
    }

    fn claim(&self, folder: &Folder, key: &[u8; 32]) -> tpm::Result<bool> {
        self.session(folder)?.create_new(self.index(), &Auth::new(*self.auth), key)
    }

    /// The bytes of a file with `keys` in it.
    fn seal(&self, folder: &Folder, keys: &Keys) -> Result<Zeroizing<Vec<u8>>> {
        let sealed = aead::seal(&*self.key(folder)?, &folder.manufacturer.id().fingerprint.0, keys);
        Ok(encode(keys.version(), &(self, sealed.map_err(|_| Error::NoRandomness)?)))
    }

    fn key(&self, folder: &Folder) -> Result<Zeroizing<[u8; 32]>> {
        let key = self
            .session(folder)
            .and_then(|mut session| session.read(self.index(), &Auth::new(*self.auth)))
            .map_err(Error::VaultLocked)?;
        key[..].try_into().map(Zeroizing::new).map_err(|_| Error::VaultLocked(tpm::Error::Forged))
    }

    /// Only an index that takes our auth value is ours to remove.
    fn erase(&self, device: &mut impl Transport) -> tpm::Result<()> {
        // A lost session looks like an index that is absent or another's, so a fresh one must agree.
        for _ in 0..2 {
            let auth = Auth::new(*self.auth);
            let written =
                Session::open(&mut *device, &self.tpm)?.write(self.index(), &auth, &[0; 32]);
            match written {
                Ok(()) => return tpm::remove(device, self.handle),
                Err(tpm::Error::Unusable) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn session(&self, folder: &Folder) -> tpm::Result<Session<Device>> {
        Session::open(Device::new(folder.tpm()), &self.tpm)
    }

    fn index(&self) -> Index {
        Index { handle: self.handle, size: 32 }
    }
}

fn encode(version: Version, value: &impl Serialize) -> Zeroizing<Vec<u8>> {
    [MAGIC, &Zeroizing::new(CODEC.at(version).encode(value))].concat().into()
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = Zeroizing::new(disk::read(path, MAX_SIZE)?);
    let body = bytes.strip_prefix(MAGIC).ok_or(Unreadable::Damaged);
    let value = body.and_then(|body| CODEC.decode(body)).map(|(_, value)| value);
    value.map_err(|why| Error::unreadable(path, why, Error::DamagedVault))
}

#[cfg(test)]
mod tests {
    use protocol::Major;
    use tpm_device::swtpm::{SOCKET, Swtpm};

    use super::*;
    use crate::{Settings, sample};

    fn server() -> (Folder, Swtpm, tempfile::TempDir) {
        let dir = tempfile::tempdir().unwrap();
        let tpm = Swtpm::start(dir.path()).unwrap();
        let settings = Settings { tpm: SOCKET.into(), ..Settings::default() };
        let (bundle, key) = (sample::path("delegation"), sample::path("recovery.toml"));
        (Folder::restore(dir.path(), &bundle, &key, settings).unwrap(), tpm, dir)
    }

    #[test]
    fn another_vault_s_index_is_neither_replaced_nor_erased() {
        let (folder, _tpm, _dir) = server();
        let (theirs, _) = Vault::to_read(&folder).unwrap().stored().unwrap();
        let ours = Slot { auth: [7; 32].into(), ..theirs };
        assert!(!ours.claim(&folder, &[1; 32]).unwrap());
        ours.erase(&mut Device::new(folder.tpm())).unwrap();
        assert!(folder.keys().is_ok());
    }

    /// Answers the first NV_Write with TPM_RC_HANDLE, as after a lost session.
    struct Forgetful {
        device: Device,
        has_failed: bool,
    }

    impl Transport for Forgetful {
        fn exchange(&mut self, command: &[u8]) -> std::io::Result<Vec<u8>> {
            if command[6..10] == [0, 0, 0x01, 0x37] && !self.has_failed {
                self.has_failed = true;
                return Ok(vec![0x80, 0x01, 0, 0, 0, 10, 0, 0, 0x01, 0x8b]);
            }
            self.device.exchange(command)
        }
    }

    #[test]
    fn a_lost_session_does_not_count_as_an_erasure() {
        let (folder, _tpm, _dir) = server();
        let (slot, _) = Vault::to_read(&folder).unwrap().stored().unwrap();
        let mut tpm = Forgetful { device: Device::new(folder.tpm()), has_failed: false };
        slot.erase(&mut tpm).unwrap();
        assert!(tpm.has_failed && !slot.index().exists(&mut tpm).unwrap());
    }

    #[test]
    fn after_a_crash_the_file_opens_and_the_other_key_is_erased() {
        let (folder, _tpm, _dir) = server();
        for file_was_written in [false, true] {
            let vault = Vault::to_write(&folder).unwrap();
            let (keys, (old, _)) = (vault.keys().unwrap(), vault.stored().unwrap());
            let list = |new: &Slot| vault.write(RETIRING, &encode(Version(1), &vec![&old, new]));
            let new = Slot::create(&folder, &old.tpm, list).unwrap();
            if file_was_written {
                vault.write(FILE, &new.seal(&folder, &keys).unwrap()).unwrap();
            }
            drop(vault);

            assert!(!folder.erase_before(Major(0)).unwrap());
            let kept = [old, new].map(|slot| slot.key(&folder).is_ok());
            assert_eq!(kept, [!file_was_written, file_was_written]);
            assert!(folder.keys().is_ok() && !folder.dir.join(RETIRING).exists());
        }
    }
}
