//! A TPM and a disk, behind a host that carries bytes honestly.

use std::io;
use std::sync::{Arc, Mutex};

use bellerophon_keystore::{INDEXES, Keys, Reader, SealKey, Writer};
use protocol::enclave::{Call, File, Host};
use protocol::{Bytes, Identity, Major, Refusal, Svn};
use tempfile::TempDir;
use tpm::{Curve, EndorsementKey, Transport};
use tpm_device::{Device, swtpm::Swtpm};

use crate::issuer::{due, manufacturer, tree, us};

pub const SVN: Svn = Svn { cpu: Bytes([1; 16]), enclave: 1 };
const NV_WRITE: u32 = 0x137;
const NV_READ: u32 = 0x14e;

pub fn seal() -> SealKey {
    SealKey::new([9; 16], SVN)
}

#[derive(Clone, Default)]
pub struct Disk([Vec<u8>; 3]);

impl Disk {
    pub fn file(&mut self, file: File) -> &mut Vec<u8> {
        match file {
            File::Anchor => &mut self.0[0],
            File::Keys(second) => &mut self.0[1 + usize::from(second)],
            File::ReceiptKey(_) => unreachable!("a keystore has no use for it"),
        }
    }
}

pub struct Machine {
    pub endorsement_key: EndorsementKey,
    disk: Mutex<Disk>,
    calls: Mutex<Vec<Call>>,
    device: Mutex<Device>,
    swtpm: Mutex<Option<Swtpm>>,
    folder: TempDir,
}

impl Machine {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let swtpm = Swtpm::start(folder.path()).unwrap();
        let mut device = swtpm.device();
        Self {
            endorsement_key: EndorsementKey::read(&mut device, Curve::P256).unwrap(),
            disk: Mutex::default(),
            calls: Mutex::default(),
            device: device.into(),
            swtpm: Some(swtpm).into(),
            folder,
        }
    }

    /// A machine with the keys of major epoch 0, at horizon 0. Its record is in the first index.
    pub fn provisioned() -> Self {
        let machine = Self::new();
        machine.provision(0, 0);
        machine
    }

    pub fn prepare_via<H: Host + Clone>(
        &self,
        host: H,
        identity: &Identity,
        horizon: u64,
    ) -> Result<Writer<H>, Refusal> {
        let owner = (manufacturer().clone(), identity.clone());
        Writer::prepare(host, &seal(), &self.endorsement_key, owner, due(horizon))
    }

    pub fn prepare(&self, horizon: u64) -> Writer<&Self> {
        self.prepare_via(self, &us(), horizon).unwrap()
    }

    pub fn provision_via(
        &self,
        host: impl Host + Clone,
        major: u32,
        horizon: u64,
    ) -> Result<(), Refusal> {
        self.prepare_via(host, &us(), horizon)?.install(Major(major), tree(&us(), major)).map(drop)
    }

    pub fn provision(&self, major: u32, horizon: u64) {
        self.provision_via(self, major, horizon).unwrap();
    }

    pub fn writer(&self) -> Writer<&Self> {
        Writer::open(self, &seal()).unwrap()
    }

    pub fn rotate(&self, horizon: u64) {
        rotate_via(self, horizon).unwrap();
    }

    /// What a new reader serves.
    pub fn keys(&self) -> Result<Arc<Keys>, Refusal> {
        Reader::new(self, seal()).current()
    }

    pub fn horizon(&self) -> Result<u64, Refusal> {
        served(&Reader::new(self, seal()))
    }

    pub fn disk(&self) -> Disk {
        self.disk.lock().unwrap().clone()
    }

    pub fn restore(&self, disk: Disk) {
        *self.disk.lock().unwrap() = disk;
    }

    pub fn remove_index(&self, handle: u32) {
        tpm::remove(&mut *self.device.lock().unwrap(), handle).unwrap();
    }

    pub fn remove_indexes(&self) {
        INDEXES.into_iter().for_each(|handle| self.remove_index(handle));
    }

    pub fn restart_tpm(&self) {
        let mut swtpm = self.swtpm.lock().unwrap();
        *swtpm = None;
        let started = swtpm.insert(Swtpm::start(self.folder.path()).unwrap());
        *self.device.lock().unwrap() = started.device();
    }

    /// The calls that reached the machine since this was last asked.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.calls.lock().unwrap())
    }

    pub fn take_writes(&self) -> u64 {
        self.take_calls().iter().filter(|call| is_write(call)).count() as u64
    }
}

impl Host for &Machine {
    fn call(&self, call: Call) -> Result<Vec<u8>, Refusal> {
        self.calls.lock().unwrap().push(call.clone());
        match call {
            Call::Tpm(command) => Ok(self.device.lock().unwrap().exchange(&command).unwrap()),
            Call::Load(file) => Ok(self.disk.lock().unwrap().file(file).clone()),
            Call::Store(file, bytes) => {
                *self.disk.lock().unwrap().file(file) = bytes;
                Ok(Vec::new())
            }
            _ => panic!("the keystore needs only the TPM and the disk"),
        }
    }
}

impl Transport for &Machine {
    fn exchange(&mut self, command: &[u8]) -> io::Result<Vec<u8>> {
        self.device.lock().unwrap().exchange(command)
    }
}

pub fn rotate_via(host: impl Host + Clone, horizon: u64) -> Result<(), Refusal> {
    Writer::open(host, &seal())?.rotate(due(horizon)).map(drop)
}

/// The horizon of the keys that `reader` serves.
pub fn served(reader: &Reader<impl Host + Clone>) -> Result<u64, Refusal> {
    Ok(reader.current()?.horizon().0)
}

pub fn majors(keys: &Keys) -> Vec<u32> {
    keys.trees().keys().map(|major| major.0).collect()
}

pub fn is_write(call: &Call) -> bool {
    command_word(call, 6) == Some(NV_WRITE)
}

/// The index that `call` reads, if it is a read.
pub fn index_read(call: &Call) -> Option<u32> {
    command_word(call, 10).filter(|_| command_word(call, 6) == Some(NV_READ))
}

fn command_word(call: &Call, at: usize) -> Option<u32> {
    let Call::Tpm(command) = call else { return None };
    Some(u32::from_be_bytes(*command.get(at..)?.first_chunk()?))
}
