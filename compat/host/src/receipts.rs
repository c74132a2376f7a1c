//! The receipt enclave, loaded on first use and again for each new key.

use std::sync::{Arc, Mutex};

use files::time::now;
use files::{Failure, Result};
use protocol::enclave::File;
use protocol::{Bytes, Major, Refusal, wire};
use receipt::{IssuedKey, Order, Receipt};
use unlock::message::Peer;

use crate::relay::Relay;
use crate::{Folder, Machine, Service};

const PROVISION: &str = "`bellerophon host provision` fetches one";

/// Gets receipts for the programs that run on one machine.
pub struct Receipts {
    machine: Arc<Machine>,
    loaded: Mutex<Option<Arc<Instance>>>,
}

struct Instance {
    key: IssuedKey,
    enclave: Service,
    relay: Arc<Relay>,
}

impl Receipts {
    pub fn new(machine: Arc<Machine>) -> Self {
        Self { machine, loaded: None.into() }
    }

    /// The receipt enclave, as a program must address it.
    pub fn introduce(&self) -> Result<Peer> {
        Ok(self.instance()?.enclave.peer())
    }

    /// Passes a program's hello on, and returns all of its receipt but the result.
    pub fn sign(&self, hello: Vec<u8>) -> Result<Vec<u8>> {
        let sign = || {
            let Instance { key, enclave, relay } = &*self.instance()?;
            let answer = enclave.ask(&Order { authenticator: key.authenticator.clone(), hello })?;
            let reading = answer.and_then(|answer| wire::decode(&answer).ok_or(Refusal::Host));
            let reading = reading.map_err(|refusal| match refusal {
                Refusal::Malformed | Refusal::Unattested | Refusal::Policy => Failure::refused(
                    "a receipt is only for an enclave that attests itself on this CPU, with the attributes that `pack` gives it",
                ),
                other => relay.explain(other),
            })?;
            Ok(Receipt { certificate: key.certificate.clone(), reading }.to_bytes())
        };
        self.machine.metrics.count("receipt", sign())
    }

    /// Ends an enclave whose epoch is over, and its key and slots with it.
    pub fn retire(&self) {
        self.loaded.lock().unwrap().take_if(|it| it.key.certificate.major != self.present());
    }

    fn present(&self) -> Major {
        self.machine.manufacturer.schedule.major_at(now())
    }

    fn instance(&self) -> Result<Arc<Instance>> {
        let (folder, major) = (&self.machine.folder, self.present());
        let stored = files::read(&folder.keystore_path(File::receipt_key(major)), 64 << 10);
        let key = stored.ok().and_then(|stored| wire::decode::<IssuedKey>(&stored));
        let key = key.filter(|key| key.certificate.major == major).ok_or_else(|| {
            Failure::environment(format!("this machine has no receipt key for now; {PROVISION}"))
        })?;
        let mut loaded = self.loaded.lock().unwrap();
        loaded.take_if(|it| it.key.authenticator != key.authenticator || !it.enclave.is_running());
        if let Some(instance) = &*loaded {
            return Ok(Arc::clone(instance));
        }
        if measurement(folder) != Some(key.enclave) {
            return Err(Failure::environment(format!(
                "the receipt enclave has changed, and needs a new key; {PROVISION}"
            )));
        }
        let (enclave, relay) =
            folder.with_enclave("receipt", |signed| Relay::start(&self.machine, signed))?;
        Ok(Arc::clone(loaded.insert(Instance { key, enclave, relay }.into())))
    }
}

/// MRENCLAVE of the receipt enclave, if one is installed.
pub fn measurement(folder: &Folder) -> Option<Bytes<32>> {
    folder.with_enclave("receipt", |signed| Ok(Bytes(signed.sigstruct.enclavehash))).ok()
}
