//! The receipt enclave, loaded on first use and again for each new key.

use std::sync::{Arc, Mutex};

use protocol::enclave::{File, WIRE};
use protocol::{Major, Refusal};
use receipt::{IssuedKey, Order, Receipt};
use unlock::message::Peer;

use crate::relay::Relay;
use crate::{Error, Machine, Result, Service, folder};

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
            let reading =
                answer.and_then(|answer| Ok(WIRE.decode(&answer).map_err(|_| Refusal::Host)?.1));
            let reading = reading.map_err(|refusal| match refusal {
                Refusal::Malformed | Refusal::Unattested | Refusal::Policy => {
                    Error::NoReceiptForCaller
                }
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
        self.machine.enclaves.manufacturer.schedule.major_at(self.machine.upkeep.time.now())
    }

    fn instance(&self) -> Result<Arc<Instance>> {
        let (host, major) = (&self.machine.enclaves.host, self.present());
        let stored = disk::read(&folder::keystore_path(host, File::receipt_key(major)), 64 << 10);
        let key = stored.ok().and_then(|stored| IssuedKey::WIRE.decode::<IssuedKey>(&stored).ok());
        let (_, key) =
            key.filter(|(_, key)| key.certificate.major == major).ok_or(Error::NoReceiptKey)?;
        let mut loaded = self.loaded.lock().unwrap();
        loaded.take_if(|it| it.key.authenticator != key.authenticator || !it.enclave.is_running());
        if let Some(instance) = &*loaded {
            return Ok(Arc::clone(instance));
        }
        let (enclave, relay) = folder::with_enclave(host, "receipt", |signed| {
            if signed.sigstruct.enclavehash != key.enclave.0 {
                return Err(Error::StaleReceiptKey);
            }
            Relay::start(&self.machine, signed)
        })?;
        Ok(Arc::clone(loaded.insert(Instance { key, enclave, relay }.into())))
    }
}
