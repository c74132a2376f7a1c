//! A machine's enclaves, under the one process that may use its TPM.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::{Arc, Mutex};

use files::{Access, Document, Enrolment, Failure, ManufacturerFile, Result};
use image::SignedImage;
use platform::Driver;
use protocol::enclave::{Description, Request};
use protocol::{CpuId, Major, Manufacturer, Refusal, Silicon, wire};
use serde::de::DeserializeOwned;
use sgx_isa::AttributesFlags;
use tpm::{Curve, EndorsementKey};
use unlock::message::Peer;

use crate::metrics::Metrics;
use crate::upkeep::{Turn, Upkeep};
use crate::{Carrier, Folder, Service, explain};

pub const DECRYPTION: &str = "decryption";
pub const REENCRYPTION: &str = "reencryption";
const LOAD_BALANCER: &str = "load-balancer";

/// An enclave's answer, or its refusal with the explanation.
pub type Answer<T> = Result<T, (Refusal, Failure)>;

/// A host's folder with its CPU and TPM, locked against other processes.
pub struct Machine {
    pub(crate) folder: Folder,
    pub(crate) manufacturer: Manufacturer,
    pub(crate) carrier: Arc<Carrier>,
    pub(crate) upkeep: Upkeep,
    pub(crate) metrics: Metrics,
    pub(crate) cpu: Arc<dyn Driver>,
    /// The enclaves that stay loaded, by name.
    readers: Mutex<BTreeMap<&'static str, Arc<Service>>>,
    _lock: File,
}

impl Machine {
    /// Makes a host's folder, with its enrolment file. Run again, it updates the enclaves and settings.
    pub fn init(
        folder: Folder,
        manufacturer: &Path,
        enclaves: &Path,
        curve: Curve,
        endorsement_certificate: Vec<u8>,
    ) -> Result<Enrolment> {
        let public = ManufacturerFile::load(manufacturer)?;
        let manufacturer = ManufacturerFile::read(manufacturer)?;
        check_silicon(&folder, &manufacturer)?;
        let images = signed_enclaves(enclaves, &manufacturer)?;

        files::create_dir(&folder.dir, Access::Public)?;
        let machine = Self::new(folder, manufacturer)?;
        let folder = &machine.folder;
        files::create_dir(&folder.join(Folder::ENCLAVES), Access::Public)?;
        files::create_dir(&folder.join(Folder::PACKAGES), Access::Public)?;
        let endorsement_key = machine.carrier.with_tpm(|tpm| EndorsementKey::read(tpm, curve));
        let endorsement_key = endorsement_key.map_err(Failure::environment)?.to_bytes();
        for (name, image) in images {
            files::write(&folder.join(Folder::ENCLAVES).join(name), Access::Public, |out| {
                out.write_all(&image)
            })?;
        }
        let Description { cpu, svn } = machine.describe()?;
        let sealed_verifier = machine.ask_provisioning(machine.carrier.share(), &Request::Enrol)?;
        let enrolment = Enrolment {
            cpu,
            cpusvn: svn.cpu,
            isvsvn: svn.enclave,
            endorsement_key,
            endorsement_certificate,
            sealed_verifier: sealed_verifier.map_err(|(_, failure)| failure)?,
        };
        enrolment.save(&folder.join(Folder::ENROLMENT))?;
        public.save(&folder.join(Folder::MANUFACTURER))?;
        folder.config.save(&folder.join(Folder::CONFIG))?;
        Ok(enrolment)
    }

    /// Takes charge of `folder`.
    pub fn open(folder: Folder) -> Result<Self> {
        let manufacturer = ManufacturerFile::read(&folder.join(Folder::MANUFACTURER))?;
        check_silicon(&folder, &manufacturer)?;
        Self::new(folder, manufacturer)
    }

    fn new(folder: Folder, manufacturer: Manufacturer) -> Result<Self> {
        let cannot = |why: &dyn ToString| {
            Failure::environment(format!(
                "cannot lock {}: {}",
                folder.dir.display(),
                why.to_string()
            ))
        };
        files::check_owner(&folder.dir)?;
        // Private, since whoever can open it can keep the daemon from starting.
        let path = folder.join("lock");
        if !path.exists() {
            files::write_new(&path, Access::Private, &[])?;
        }
        let lock = File::open(path).map_err(|error| cannot(&error))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => cannot(&"its daemon, or another command, is using it"),
            TryLockError::Error(error) => cannot(&error),
        })?;
        let (cpu, carrier) = (folder.cpu()?, Carrier::new(&folder).into());
        let (upkeep, metrics, readers) = Default::default();
        Ok(Self { folder, manufacturer, carrier, upkeep, metrics, cpu, readers, _lock: lock })
    }

    /// The decryption enclave, as a stub must address it.
    pub fn introduce(&self) -> Result<Peer> {
        Ok(self.reader(DECRYPTION)?.peer())
    }

    /// Passes a stub's hello to the decryption enclave, and returns its reply.
    pub fn unlock(&self, authenticator: Vec<u8>, hello: Vec<u8>) -> Result<Vec<u8>> {
        self.metrics
            .count("unlock", self.ask_reader(DECRYPTION, &Request::Unlock { authenticator, hello }))
    }

    /// Moves an authenticator to the major epoch `to`.
    pub fn reencrypt(&self, authenticator: Vec<u8>, to: Major) -> Result<Vec<u8>> {
        self.metrics.count(
            "reencrypt",
            self.ask_reader(REENCRYPTION, &Request::Reencrypt { authenticator, to }),
        )
    }

    /// Moves a pool's authenticator to the machine `to`.
    pub fn balance(&self, authenticator: Vec<u8>, to: CpuId) -> Result<Vec<u8>> {
        self.metrics.count(
            "balance",
            self.ask_reader(LOAD_BALANCER, &Request::Balance { authenticator, to }),
        )
    }

    /// Ends the enclaves that stay loaded, so that they close their TPM sessions.
    pub fn unload(&self) {
        self.readers.lock().unwrap().clear();
    }

    pub(crate) fn describe(&self) -> Result<Description> {
        self.ask_provisioning(self.carrier.share(), &Request::Describe)?
            .map_err(|(_, failure)| failure)
    }

    /// Loads the provisioning enclave for one request.
    pub(crate) fn ask_provisioning<T: DeserializeOwned>(
        &self,
        carrier: Carrier,
        request: &Request,
    ) -> Result<Answer<T>> {
        let carrier = Arc::new(carrier);
        let outcome = self.start("provisioning", 1, Arc::clone(&carrier))?.ask(request)?;
        let outcome = outcome.and_then(|answer| wire::decode(&answer).ok_or(Refusal::Host));
        Ok(outcome.map_err(|refusal| {
            (refusal.clone(), explain::refusal(refusal, carrier.take_trouble()))
        }))
    }

    /// Has the loaded enclaves drop the keys that were rotated away.
    pub(crate) fn refresh_readers(&self) {
        let readers: Vec<_> = self.readers.lock().unwrap().values().cloned().collect();
        for reader in readers {
            // After a failure it holds no keys at all.
            let _ = reader.ask(&Request::Refresh);
        }
    }

    fn ask_reader(&self, name: &'static str, request: &Request) -> Result<Vec<u8>> {
        // An enclave that was lost, as when hardware sleeps, is loaded again.
        let ask = || self.reader(name)?.ask(request);
        let outcome = ask().or_else(|_| ask())?;
        match outcome {
            // The keystore may be changing just now. Ask again while nothing can change it.
            Err(
                Refusal::Unsettled
                | Refusal::NotProvisioned
                | Refusal::NoKey { .. }
                | Refusal::Tpm(_),
            ) => self.ask_reader_in_turn(name, request, &self.upkeep.turn()),
            // This machine has no use for that enclave, and the TPM has no session to spare.
            Err(Refusal::WrongRole) => {
                self.readers.lock().unwrap().remove(name);
                Err(explain::refusal(Refusal::WrongRole, None))
            }
            _ => outcome.map_err(|refusal| explain::refusal(refusal, self.carrier.take_trouble())),
        }
    }

    pub(crate) fn ask_reader_in_turn(
        &self,
        name: &'static str,
        request: &Request,
        turn: &Turn,
    ) -> Result<Vec<u8>> {
        self.carrier.take_trouble();
        let mut outcome = self.reader(name)?.ask(request)?;
        // Nothing is changing the keystore now, so a change was cut off.
        if outcome == Err(Refusal::Unsettled) && self.keys(turn)?.is_ok() {
            outcome = self.reader(name)?.ask(request)?;
        }
        outcome.map_err(|refusal| explain::refusal(refusal, self.carrier.take_trouble()))
    }

    fn reader(&self, name: &'static str) -> Result<Arc<Service>> {
        let mut readers = self.readers.lock().unwrap();
        if !readers.get(name).is_some_and(|service| service.is_running()) {
            // Every thread that it has: only requests that are inside can share a TPM read.
            readers.insert(name, self.start(name, usize::MAX, Arc::clone(&self.carrier))?.into());
        }
        Ok(Arc::clone(&readers[name]))
    }

    fn start(&self, name: &str, workers: usize, carrier: Arc<Carrier>) -> Result<Service> {
        self.folder.with_enclave(name, |signed| {
            // Such an enclave would only find no keys, which is harder to make sense of.
            if image::sigstruct::mrsigner(&signed.sigstruct) != self.manufacturer.mrsigner.0
                || signed.sigstruct.attributes.flags.contains(AttributesFlags::DEBUG)
            {
                return Err(Failure::refused(format!(
                    "the {name} enclave in this host's folder is not the manufacturer's; \
                     `bellerophon host init` installs the right one"
                )));
            }
            Service::start(&*self.cpu, signed, workers, carrier)
        })
    }
}

/// Emulation is never picked silently, and never for a manufacturer of real CPUs.
fn check_silicon(folder: &Folder, manufacturer: &Manufacturer) -> Result<()> {
    match (manufacturer.silicon, folder.silicon()) {
        (Silicon::Emulated, Silicon::Hardware) => Err(Failure::usage(
            "this manufacturer's CPUs are emulated; name one's fuses with --emulated-cpu",
        )),
        (Silicon::Hardware, Silicon::Emulated) => Err(Failure::usage(
            "this manufacturer's CPUs are real, so its machines cannot use an emulated one",
        )),
        _ => Ok(()),
    }
}

/// The names and contents of the files in `dir` that `manufacturer` signed.
fn signed_enclaves(
    dir: &Path,
    manufacturer: &Manufacturer,
) -> Result<Vec<(std::ffi::OsString, Vec<u8>)>> {
    let hint = "it must be the folder that `bellerophon manufacturer sign-enclaves` wrote";
    if !Folder::enclave_path(dir, "provisioning").exists() {
        return Err(Failure::usage(format!(
            "{} has no provisioning enclave; {hint}",
            dir.display()
        )));
    }
    let entries = dir
        .read_dir()
        .map_err(|error| Failure::usage(format!("cannot list {}: {error}", dir.display())))?;
    let enclaves = entries
        .flatten()
        .filter(|entry| entry.path().extension().is_some_and(|end| end == "enclave"));
    let read = |entry: std::fs::DirEntry| {
        let (path, limit) = (entry.path(), encryptor::Package::MAX_SIZE);
        let bytes = files::read_marked(&path, &SignedImage::MAGIC, limit)?;
        let signed = SignedImage::parse(&bytes)
            .map_err(|error| Failure::usage(format!("cannot use {}: {error}", path.display())))?;
        let is_function = entry.file_name().to_string_lossy().starts_with(Folder::FUNCTION_PREFIX);
        let signer =
            if is_function { manufacturer.function_mrsigner } else { manufacturer.mrsigner };
        if image::sigstruct::mrsigner(&signed.sigstruct) != signer.0 {
            return Err(Failure::refused(format!(
                "another manufacturer signed {}; {hint}",
                path.display()
            )));
        }
        Ok((entry.file_name(), bytes))
    };
    enclaves.map(read).collect()
}
