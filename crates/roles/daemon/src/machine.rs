//! What a machine does with its keys.

use std::sync::Arc;

use clock::Clock;
use documents::Published;
use launch::Host;
use protocol::enclave::Request;
use protocol::{CpuId, Major, Refusal};
use unlock::message::Peer;

use crate::enclaves::{Enclaves, Reader, check_silicon};
use crate::metrics::Metrics;
use crate::{Result, Upkeep, folder};

/// A host's folder with its CPU and TPM, locked against other processes.
pub struct Machine {
    pub(crate) enclaves: Arc<Enclaves>,
    pub(crate) metrics: Metrics,
    /// Keeps its keys current.
    pub upkeep: Upkeep,
}

impl Machine {
    /// Takes charge of `host`.
    pub fn open(host: Host, clock: Arc<dyn Clock>) -> Result<Self> {
        let Published { manufacturer, .. } = Published::load(&host.join(Host::MANUFACTURER))?;
        check_silicon(&host, manufacturer.silicon, &*clock)?;
        folder::check_keystore_versions(&host)?;
        let enclaves = Arc::new(Enclaves::new(host, manufacturer, clock)?);
        let upkeep = Upkeep::new(Arc::clone(&enclaves));
        Ok(Self { enclaves, metrics: Metrics::default(), upkeep })
    }

    /// The decryption enclave, as a stub must address it.
    pub fn introduce(&self) -> Result<Peer> {
        Ok(self.enclaves.reader(Reader::Decryption)?.peer())
    }

    /// Passes a stub's hello to the decryption enclave, and returns its reply.
    pub fn unlock(&self, authenticator: Vec<u8>, hello: Vec<u8>) -> Result<Vec<u8>> {
        let request = Request::Unlock { authenticator, hello };
        self.metrics.count("unlock", self.ask(Reader::Decryption, &request))
    }

    /// Moves an authenticator to the major epoch `to`.
    pub fn reencrypt(&self, authenticator: Vec<u8>, to: Major) -> Result<Vec<u8>> {
        let request = Request::Reencrypt { authenticator, to };
        self.metrics.count("reencrypt", self.ask(Reader::Reencryption, &request))
    }

    /// Moves a pool's authenticator to the machine `to`.
    pub fn balance(&self, authenticator: Vec<u8>, to: CpuId) -> Result<Vec<u8>> {
        let request = Request::Balance { authenticator, to };
        self.metrics.count("balance", self.ask(Reader::LoadBalancer, &request))
    }

    /// Ends the enclaves that stay loaded, so that they close their TPM sessions.
    pub fn unload(&self) {
        self.enclaves.unload_all();
    }

    fn ask(&self, reader: Reader, request: &Request) -> Result<Vec<u8>> {
        // An enclave that was lost, as when hardware sleeps, is loaded again.
        let ask = || self.enclaves.reader(reader)?.ask(request);
        match ask().or_else(|_| ask())? {
            // The keystore may be changing just now. Ask again while nothing can change it.
            Err(
                Refusal::Unsettled
                | Refusal::NotProvisioned
                | Refusal::NoKey { .. }
                | Refusal::Tpm(_),
            ) => self.upkeep.turn().ask(reader, request),
            // This machine has no use for that enclave, and the TPM has no session to spare.
            Err(Refusal::WrongRole) => {
                self.enclaves.unload(reader);
                Err(self.enclaves.explain(Refusal::WrongRole))
            }
            outcome => outcome.map_err(|refusal| self.enclaves.explain(refusal)),
        }
    }
}
