//! What a machine does with its keys.

use std::sync::Arc;

use clock::Clock;
use documents::Published;
use launch::Host;
use launch::request::Report;
use platform::kernel::Capabilities;
use protocol::authenticator::{Authenticator, Header};
use protocol::enclave::{Decryption, Request, WIRE};
use protocol::{CpuId, Major, ManufacturerId, Refusal, Silicon, Timestamp};
use unlock::message::Peer;

use crate::enclaves::{Enclaves, Reader, check_silicon};
use crate::metrics::Metrics;
use crate::{Error, Result, Upkeep, folder, stored};

/// A host's folder with its CPU and TPM, locked against other processes.
pub struct Machine {
    pub(crate) enclaves: Arc<Enclaves>,
    pub(crate) metrics: Metrics,
    /// Working it out takes longer than a warm function's call.
    manufacturer: ManufacturerId,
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
        let Enclaves { host, manufacturer, clock, .. } = &*enclaves;
        // Before a launch can read that package. If it fails, the next renewal says why.
        let _ = stored::finish_renewal(host);
        let upkeep =
            Upkeep::new(host.clone(), manufacturer.schedule, enclaves.clone(), Arc::clone(clock));
        Ok(Self { manufacturer: manufacturer.id(), enclaves, metrics: Metrics::default(), upkeep })
    }

    /// The decryption enclave, as a stub must address it.
    pub fn introduce(&self) -> Result<Peer> {
        Ok(self.enclaves.reader(Reader::Decryption)?.peer())
    }

    /// As [`Self::introduce`], and has that enclave open `authenticator` for the hello that is to come.
    pub fn prepare(&self, authenticator: Vec<u8>) -> Result<Peer> {
        let request = Decryption::WIRE.encode(&Decryption::Prepare(authenticator));
        match self.upkeep.steadily(|| self.enclaves.ask_reader(Reader::Decryption, &request)) {
            // Malformed is also what the first release's enclave says. The hello will tell.
            Err(error) if error.refusal() != Some(&Refusal::Malformed) => {
                self.metrics.count("unlock", Err(error))
            }
            _ => self.introduce(),
        }
    }

    /// Passes a stub's hello to the decryption enclave, and returns its reply.
    pub fn unlock(&self, authenticator: Vec<u8>, hello: Vec<u8>) -> Result<Vec<u8>> {
        let is_by_a_curve_alone = hello.first() == Some(&unlock::message::VERSION)
            && Authenticator::parse(&authenticator).is_some_and(|it| it.has_second_key());
        let request = WIRE.encode(&Request::Unlock { authenticator: authenticator.clone(), hello });
        let answer = match self.open_with(Reader::Decryption, &request, &authenticator) {
            Err(error) if is_by_a_curve_alone && error.refusal() == Some(&Refusal::Unattested) => {
                Err(Error::OldReader)
            }
            Ok(reply) if is_by_a_curve_alone => {
                tracing::warn!("a key with both layers went to its enclave by P-256 alone");
                Ok(reply)
            }
            answer => answer,
        };
        self.metrics.count("unlock", answer)
    }

    /// As [`Self::unlock`], for a virtual machine.
    pub fn unlock_guest(&self, authenticator: Vec<u8>, hello: Vec<u8>) -> Result<Vec<u8>> {
        // The enclave would fault, and take other callers' launches with it.
        let has_leaf = Capabilities::of_this_cpu().is_some_and(|cpu| cpu.verifies_guests);
        if self.enclaves.host.silicon() == Silicon::Hardware && !has_leaf {
            return Err(Error::NoTdx);
        }
        let request = Decryption::UnlockGuest { authenticator: authenticator.clone(), hello };
        let answer =
            self.open_with(Reader::Decryption, &Decryption::WIRE.encode(&request), &authenticator);
        self.metrics.count("unlock", answer)
    }

    /// Moves an authenticator to the major epoch `to`.
    pub fn reencrypt(&self, authenticator: Vec<u8>, to: Major) -> Result<Vec<u8>> {
        let request = WIRE.encode(&Request::Reencrypt { authenticator: authenticator.clone(), to });
        self.metrics
            .count("reencrypt", self.open_with(Reader::Reencryption, &request, &authenticator))
    }

    /// Moves a pool's authenticator to the machine `to`.
    pub fn balance(&self, authenticator: Vec<u8>, to: CpuId) -> Result<Vec<u8>> {
        let request = WIRE.encode(&Request::Balance { authenticator: authenticator.clone(), to });
        self.metrics
            .count("balance", self.open_with(Reader::LoadBalancer, &request, &authenticator))
    }

    /// The machine's state. It changes no key, and waits for no change.
    pub fn report(&self) -> Result<Report> {
        let tpm = &self.enclaves.carrier.tpm;
        let seen = self.upkeep.look(|| tpm.has_keystore())?;
        let problem = tpm.fault().map(|it| it.to_problem()).or_else(|| self.upkeep.problem(&seen));
        let mut report = Report::new(self.enclaves.cpu_id()?, seen.keys, problem);
        report.stored_deadline = seen.stored.and_then(|trouble| trouble.deadline);
        Ok(report)
    }

    /// Refuses what its clear header shows that this machine will never open.
    /// A copy of what `is_stored` may be of a past epoch, since the stored one has moved on.
    pub(crate) fn check_header(&self, header: &Header, is_stored: bool) -> Result<()> {
        let (now, ours) = (self.upkeep.time.now(), self.manufacturer);
        let mismatch = match self.upkeep.seen().keys {
            // A server's clock may have erased it early.
            Some(keys) if header.expires <= keys.horizon => {
                Some(Refusal::Expired { at: header.expires })
            }
            Some(keys) => stored::mismatch(header, &keys.identity),
            None => (header.identity.manufacturer != ours).then_some(Refusal::OtherManufacturer),
        };
        mismatch.map_or(Ok(()), |refusal| Err(Error::Refused { refusal, now }))?;
        check_expiry(header, now)?;
        if !is_stored && stored::erased_at(header.identity.calendar(), header.major) <= now {
            let refusal = Refusal::Lapsed { at: ours.schedule.end(header.major) };
            return Err(Error::Refused { refusal, now });
        }
        Ok(())
    }

    /// Ends the enclaves that stay loaded, so that they close their TPM sessions.
    pub fn unload(&self) {
        self.enclaves.unload_all();
    }

    /// Has `reader` answer a `request` in which it opens `authenticator`.
    fn open_with(&self, reader: Reader, request: &[u8], authenticator: &[u8]) -> Result<Vec<u8>> {
        let answer = self.upkeep.steadily(|| self.enclaves.ask_reader(reader, request))?;
        // The enclave has just authenticated this header.
        let (_, opened) = Authenticator::read(authenticator).map_err(launch::Error::from)?;
        check_expiry(&opened.header, self.upkeep.time.now()).map(|()| answer)
    }
}

/// An enclave refuses only what has been erased, and erasure may have failed.
fn check_expiry(header: &Header, now: Timestamp) -> Result<()> {
    let refusal = Refusal::Expired { at: header.expires };
    if stored::has_expired(header, now) { Err(Error::Refused { refusal, now }) } else { Ok(()) }
}
