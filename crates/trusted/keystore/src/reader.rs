//! Reading the keys, never from before the TPM's present record.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use protocol::Refusal;
use protocol::enclave::Host;

use crate::storage::{Record, Slot, Storage};
use crate::{Keys, SealKey};

/// Serves keys to any number of threads. It never writes to the TPM.
pub struct Reader<H: Host> {
    host: H,
    seal: SealKey,
    /// Numbers the calls of [`Self::current`], so that one TPM read can serve several.
    arrivals: AtomicU64,
    loaded: Mutex<Option<Loaded<H>>>,
}

struct Loaded<H: Host> {
    storage: Storage<H>,
    slot: Slot,
    record: Record,
    keys: Arc<Keys>,
    /// The requests up to this one had arrived before the record was last read.
    confirmed: u64,
}

impl<H: Host + Clone> Reader<H> {
    /// A reader that has not yet touched the TPM.
    pub fn new(host: H, seal: SealKey) -> Self {
        Self { host, seal, arrivals: AtomicU64::new(0), loaded: Mutex::new(None) }
    }

    /// The keys, confirmed by a TPM read that started after this call did.
    ///
    /// So the host cannot keep an enclave alive through a rotation, and use its old keys.
    /// One read serves every call that is waiting when it starts.
    pub fn current(&self) -> Result<Arc<Keys>, Refusal> {
        let ticket = self.arrivals.fetch_add(1, Ordering::SeqCst) + 1;
        let mut guard = self.loaded.lock().map_err(|_| Refusal::Host)?;
        let waiting = self.arrivals.load(Ordering::SeqCst);
        // Taken out, so that any failure drops the keys and the session with it.
        let loaded = match guard.take() {
            Some(loaded) if loaded.confirmed >= ticket => loaded,
            Some(mut loaded) => match loaded.storage.read(loaded.slot) {
                Ok(Some(record)) if record == loaded.record => {
                    Loaded { confirmed: waiting, ..loaded }
                }
                Ok(_) => Loaded::new(loaded.storage, waiting)?,
                Err(_) => {
                    drop(loaded);
                    self.load(waiting)?
                }
            },
            None => self.load(waiting)?,
        };
        Ok(Arc::clone(&guard.insert(loaded).keys))
    }

    fn load(&self, waiting: u64) -> Result<Loaded<H>, Refusal> {
        Loaded::new(Storage::open(self.host.clone(), &self.seal)?, waiting)
    }
}

impl<H: Host + Clone> Loaded<H> {
    fn new(mut storage: Storage<H>, confirmed: u64) -> Result<Self, Refusal> {
        for slot in Slot::BOTH {
            let Some(record) = storage.read(slot)? else { continue };
            // New keys serve only once the old are gone.
            confirm_alone(&mut storage, slot, &record)?;
            let keys = storage.load(slot, &record)?.ok_or(Refusal::NotProvisioned)?.into();
            return Ok(Self { storage, slot, record, keys, confirmed });
        }
        Err(Refusal::NotProvisioned)
    }
}

/// Checks that `record`, which was read from `slot`, has stood with zeros in the other index.
///
/// Writers may run between any two reads, but no record returns once it is replaced: one that is
/// there before and after the zeros was there with them.
pub fn confirm_alone<H: Host + Clone>(
    storage: &mut Storage<H>,
    slot: Slot,
    record: &Record,
) -> Result<(), Refusal> {
    if storage.read(slot.other())?.is_some() || storage.read(slot)?.as_ref() != Some(record) {
        return Err(Refusal::Unsettled);
    }
    Ok(())
}
