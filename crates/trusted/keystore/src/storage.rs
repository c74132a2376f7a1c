//! The keystore's three parts: the anchor, the TPM's records, and the files of keys.

use std::io;

use protocol::enclave::{Call, File, Host};
use protocol::wire::Codec;
use protocol::{Refusal, Svn, Timestamp, aead};
use serde::{Deserialize, Serialize};
use tpm::{Auth, EndorsementKey, Index, Session};
use zeroize::Zeroizing;

use crate::Keys;

/// The two NV indexes. The TCG's registry of handles assigns this range to the TPM's maker, and
/// only that from `0x0180_0000` to its owner. No TPM enforces that, so others may use them too.
pub const INDEXES: [u32; 2] = [0x0100_be10, 0x0100_be11];
/// The bytes in each index: one encrypted record, or zeros.
pub const RECORD_SIZE: usize = 77;
const EMPTY: [u8; RECORD_SIZE] = [0; _];
const ANCHOR: Codec = Codec(format::ANCHOR);

/// The seal key that the manufacturer's enclaves share on one CPU and firmware.
pub struct SealKey {
    key: Zeroizing<[u8; 16]>,
    svn: Svn,
}

/// One of the two indexes, with its file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slot(bool);

/// What a live index holds, under the seal key.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub file_key: Zeroizing<[u8; 32]>,
    /// Here as well as in the file, so that losing the file does not turn time back.
    #[serde(with = "postcard::fixint::le")]
    horizon: u64,
    /// TPM writes so far, once the other index is cleared. It also orders records.
    #[serde(with = "postcard::fixint::le")]
    pub writes: u64,
}

/// A session with the pinned TPM, and the host's disk.
pub struct Storage<H: Host> {
    host: H,
    session: Session<TpmRelay<H>>,
    auth: Auth,
    record_key: Zeroizing<[u8; 32]>,
}

/// Which TPM to trust. Only the provisioning enclave writes one, from what the server said.
#[derive(Serialize, Deserialize)]
struct Anchor {
    /// Only to explain why the rest no longer opens. Keys come from the enclave's own report.
    svn: Svn,
    sealed_endorsement_key: Vec<u8>,
}

/// Reaches the TPM through the host.
pub struct TpmRelay<H>(pub H);

impl SealKey {
    /// Wraps EGETKEY's result for the enclave's own versions, `svn`, to be wiped on drop.
    pub fn new(key: [u8; 16], svn: Svn) -> Self {
        Self { key: key.into(), svn }
    }

    fn derive(&self, label: &str, tpm: &[u8]) -> Zeroizing<[u8; 32]> {
        unlock::hash(label, &[&*self.key, tpm]).into()
    }

    fn anchor_key(&self) -> Zeroizing<[u8; 32]> {
        self.derive("bellerophon anchor", &[])
    }
}

impl Slot {
    pub const BOTH: [Self; 2] = [Self(false), Self(true)];

    pub fn other(self) -> Self {
        Self(!self.0)
    }

    fn index(self) -> Index {
        let [first, second] = INDEXES;
        Index { handle: if self.0 { second } else { first }, size: RECORD_SIZE as u16 }
    }
}

impl Record {
    pub fn new(horizon: Timestamp, writes: u64) -> Result<Self, Refusal> {
        Ok(Self { file_key: protocol::random()?.into(), horizon: horizon.0, writes })
    }

    pub fn horizon(&self) -> Timestamp {
        Timestamp(self.horizon)
    }
}

impl<H: Host + Clone> Storage<H> {
    /// Connects to the TPM that the anchor names.
    pub fn open(host: H, seal: &SealKey) -> Result<Self, Refusal> {
        let file = host.call(Call::Load(File::Anchor))?;
        let (_, anchor) = ANCHOR.decode::<Anchor>(&file).map_err(|_| Refusal::NotProvisioned)?;
        match aead::open(&seal.anchor_key(), &[], &anchor.sealed_endorsement_key) {
            Some(tpm) => Self::connect(host, seal, &tpm),
            None if anchor.svn != seal.svn => Err(Refusal::FirmwareChanged),
            None => Err(Refusal::NotProvisioned),
        }
    }

    /// Connects to `tpm`, and names it in the anchor.
    pub fn pin(host: H, seal: &SealKey, tpm: &EndorsementKey) -> Result<Self, Refusal> {
        let storage = Self::connect(host, seal, tpm)?;
        let sealed_endorsement_key = aead::seal(&seal.anchor_key(), &[], tpm)?;
        let anchor = ANCHOR.encode(&Anchor { svn: seal.svn, sealed_endorsement_key });
        storage.host.call(Call::Store(File::Anchor, anchor))?;
        Ok(storage)
    }

    /// Derives the secrets for this TPM alone. A TPM is told the value that guards its indexes, so
    /// a false one that was once pinned must learn nothing that works on the real one.
    fn connect(host: H, seal: &SealKey, tpm: &EndorsementKey) -> Result<Self, Refusal> {
        let session = Session::open(TpmRelay(host.clone()), tpm).map_err(refusal)?;
        // To read another program's index is to guess its password, and may lock the TPM.
        for index in Slot::BOTH.map(Slot::index) {
            let named = |error| Refusal::Tpm(format!("index {:#010x}: {error}", index.handle));
            index.exists(&mut TpmRelay(host.clone())).map_err(named)?;
        }
        Ok(Self {
            session,
            auth: Auth::new(*seal.derive("bellerophon index auth", &tpm.to_bytes())),
            record_key: seal.derive("bellerophon record", &tpm.to_bytes()),
            host,
        })
    }

    /// The slot's record, or `None` if the TPM vouches that it holds zeros.
    pub fn read(&mut self, slot: Slot) -> Result<Option<Record>, Refusal> {
        let bytes = self.session.read(slot.index(), &self.auth).map_err(refusal)?;
        if **bytes == EMPTY {
            return Ok(None);
        }
        aead::open(&self.record_key, &[], &bytes).map(Some).ok_or(Refusal::NotProvisioned)
    }

    pub fn write(&mut self, slot: Slot, record: &Record) -> Result<(), Refusal> {
        let sealed = aead::seal(&self.record_key, &[], record)?;
        self.session.write(slot.index(), &self.auth, &sealed).map_err(refusal)
    }

    pub fn clear(&mut self, slot: Slot) -> Result<(), Refusal> {
        self.session.write(slot.index(), &self.auth, &EMPTY).map_err(refusal)
    }

    /// Makes the slot's index anew, empty.
    pub fn define(&mut self, slot: Slot) -> Result<(), Refusal> {
        self.session.create(slot.index(), &self.auth, &EMPTY).map_err(refusal)
    }

    /// The slot's keys, if the host still has the file that `record` opens.
    pub fn load(&self, slot: Slot, record: &Record) -> Result<Option<Keys>, Refusal> {
        let file = self.host.call(Call::Load(File::Keys(slot.0)))?;
        let sealed = format::KEYSTORE.split(&file).ok();
        Ok(sealed.and_then(|(_, sealed)| aead::open(&record.file_key, &[], sealed)))
    }

    pub fn store(&self, slot: Slot, record: &Record, keys: &Keys) -> Result<(), Refusal> {
        let sealed = aead::seal(&record.file_key, &[], keys)?;
        let file = [vec![format::KEYSTORE.latest.0], sealed].concat();
        self.host.call(Call::Store(File::Keys(slot.0), file)).map(drop)
    }
}

impl<H: Host> tpm::Transport for TpmRelay<H> {
    fn exchange(&mut self, command: &[u8]) -> io::Result<Vec<u8>> {
        self.0.call(Call::Tpm(command.into())).map_err(|_| io::ErrorKind::NotConnected.into())
    }
}

fn refusal(error: tpm::Error) -> Refusal {
    match error {
        tpm::Error::Unusable => Refusal::NotProvisioned,
        other => Refusal::Tpm(other.to_string()),
    }
}
