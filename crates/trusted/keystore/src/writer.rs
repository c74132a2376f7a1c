//! Changing the keys, so that what is erased stays erased.

use hibe::Tree;
use protocol::enclave::{Host, Status};
use protocol::{Identity, Major, Manufacturer, Refusal, Timestamp};
use tpm::EndorsementKey;

use crate::reader::confirm_alone;
use crate::storage::{Record, Slot, Storage};
use crate::{Keys, SealKey};

/// A keystore that is open for change.
///
/// Each change consumes it: after an error nothing is known of the TPM until it is read again.
/// Two at once never report an erasure falsely, but one may overwrite the other's keys.
pub struct Writer<H: Host> {
    state: TpmState<H>,
    keys: Keys,
}

/// The TPM as it was last seen: at most one record, and zeros in the other index.
struct TpmState<H: Host> {
    storage: Storage<H>,
    slot: Slot,
    record: Option<Record>,
}

impl<H: Host + Clone> Writer<H> {
    /// Opens an existing keystore, and finishes or undoes a change that was cut off.
    pub fn open(host: H, seal: &SealKey) -> Result<Self, Refusal> {
        let (state, keys) = TpmState::settle(Storage::open(host, seal)?)?;
        Ok(Self { state, keys: keys.ok_or(Refusal::NotProvisioned)? })
    }

    /// Gets ready to take a key for `identity`, with the server's word for the TPM and the time.
    ///
    /// On return the TPM holds a record, and nothing expired or of another identity is left.
    /// A key that is fetched afterwards can be installed only while that record stands, so
    /// the host cannot park this enclave with a key and wake it once the key has expired.
    pub fn prepare(
        host: H,
        seal: &SealKey,
        tpm: &EndorsementKey,
        (manufacturer, identity): (Manufacturer, Identity),
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        match TpmState::settle(Storage::pin(host, seal, tpm)?)? {
            (state, Some(keys)) if *keys.identity() == identity => Self { state, keys }.rotate(now),
            (state, _) => {
                let reached = state.record.as_ref().map(Record::horizon).unwrap_or_default();
                let horizon = identity.calendar().horizon(now).max(reached);
                Self { state, keys: Keys::empty(manufacturer, identity, horizon) }.commit()
            }
        }
    }

    /// Erases what has expired by `now`, however many epochs that is, with two TPM writes or none.
    pub fn rotate(mut self, now: Timestamp) -> Result<Self, Refusal> {
        let horizon = self.keys.identity().calendar().horizon(now);
        if horizon <= self.keys.horizon() {
            return Ok(self);
        }
        self.keys.advance(horizon)?;
        self.commit()
    }

    /// Adds the keys of one major epoch.
    pub fn install(mut self, major: Major, tree: Tree) -> Result<Self, Refusal> {
        self.keys.install(major, tree)?;
        self.commit()
    }

    /// What the keystore holds, without its secrets.
    pub fn status(&self) -> Status {
        Status {
            identity: self.keys.identity().clone(),
            horizon: self.keys.horizon(),
            majors: self.keys.trees().keys().copied().collect(),
            tpm_writes: self.state.writes(),
        }
    }

    /// Stores the keys under a fresh file key, then erases the old file key from the TPM.
    ///
    /// The host can hold a TPM write back and deliver it after later rotations. That must not
    /// bring erased keys back, so the host gets the new file only once the TPM has confirmed the
    /// new record. A record that it held back therefore opens no file, and the only other write
    /// is of zeros.
    ///
    /// The old index is cleared last, so wherever power fails, one record still has its file.
    fn commit(mut self) -> Result<Self, Refusal> {
        let record = Record::new(self.keys.horizon(), self.state.writes().saturating_add(2))?;
        let TpmState { storage, slot, record: current } = &mut self.state;
        let spare = slot.other();
        storage.write(spare, &record)?;
        // Another instance may have moved on since we read. Our keys are then from its past.
        if storage.read(*slot)? != *current {
            return Err(Refusal::Unsettled);
        }
        storage.store(spare, &record, &self.keys)?;
        storage.clear(*slot)?;
        // Or it may have replaced our record with one for older keys. It is too late for that now.
        if storage.read(spare)?.as_ref() != Some(&record) {
            return Err(Refusal::Unsettled);
        }
        (*slot, *current) = (spare, Some(record));
        Ok(self)
    }
}

impl<H: Host + Clone> TpmState<H> {
    /// Keeps the newest record whose file opens, or else the newest, and clears the other.
    fn settle(mut storage: Storage<H>) -> Result<(Self, Option<Keys>), Refusal> {
        let mut live = Vec::new();
        for slot in Slot::BOTH {
            match storage.read(slot) {
                Ok(Some(record)) => live.push((storage.load(slot, &record)?, record, slot)),
                Ok(None) => {}
                // Never made, lost to a power cut, or made under other firmware.
                Err(Refusal::NotProvisioned) => storage.define(slot)?,
                Err(other) => return Err(other),
            }
        }
        live.sort_by_key(|(keys, record, _)| (keys.is_some(), record.writes));
        let Some((keys, record, slot)) = live.pop() else {
            let [slot, _] = Slot::BOTH;
            return Ok((Self { storage, slot, record: None }, None));
        };
        if !live.is_empty() {
            storage.clear(slot.other())?;
        }
        // A rotation with nothing to erase reports this record's horizon, and reads no more.
        confirm_alone(&mut storage, slot, &record)?;
        Ok((Self { storage, slot, record: Some(record) }, keys))
    }

    /// TPM writes so far. Before the first record, those are the two that zeroed the new indexes.
    fn writes(&self) -> u64 {
        self.record.as_ref().map_or(2, |record| record.writes)
    }
}
