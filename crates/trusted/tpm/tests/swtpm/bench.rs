//! A TPM, a relay to it that can misbehave, and raw commands that bypass the client.

use std::cell::RefCell;
use std::io;

use bellerophon_tpm::{Auth, Curve, EndorsementKey, Index, Session, Transport};
use tempfile::TempDir;
use tpm_device::{Device, swtpm::Swtpm};
use tpm2_protocol::data::{TpmCc, TpmRcBase};

pub const INDEX: Index = Index { handle: 0x0180_0001, size: 32 };
pub const AUTH: [u8; 32] = *b"an auth value of thirty-two byte";
pub const DATA: &[u8] = b"a secret that is just as long...";
pub const OWNER: u32 = 0x4000_0001;
pub const NULL: u32 = 0x4000_0007;

pub fn auth() -> Auth {
    Auth::new(AUTH)
}

/// A TPM with one connection, which all its clients share.
pub struct Bench {
    pub key: EndorsementKey,
    /// The commands that reached the TPM, each with its reply.
    pub log: RefCell<Vec<(Vec<u8>, Vec<u8>)>>,
    device: RefCell<Device>,
    swtpm: Option<Swtpm>,
    folder: TempDir,
}

impl Bench {
    pub fn new() -> Self {
        Self::on(Curve::P256)
    }

    pub fn on(curve: Curve) -> Self {
        let folder = TempDir::new().unwrap();
        let swtpm = Swtpm::start(folder.path()).unwrap();
        let mut device = swtpm.device();
        let key = EndorsementKey::read(&mut device, curve).unwrap();
        Self { key, log: RefCell::default(), device: device.into(), swtpm: Some(swtpm), folder }
    }

    /// A TPM in which `INDEX` holds `DATA`.
    pub fn filled() -> Self {
        let bench = Self::new();
        bench.open().create(INDEX, &auth(), DATA).unwrap();
        bench
    }

    pub fn cut_power(&mut self) {
        self.swtpm = None;
        self.device = self.swtpm.insert(Swtpm::start(self.folder.path()).unwrap()).device().into();
    }

    pub fn open(&self) -> Session<&Self> {
        Session::open(self, &self.key).unwrap()
    }

    /// Opens a session in which `relay` answers each command.
    pub fn open_via<F: FnMut(&[u8]) -> io::Result<Vec<u8>>>(
        &self,
        relay: F,
    ) -> bellerophon_tpm::Result<Session<Relay<F>>> {
        Session::open(Relay(relay), &self.key)
    }

    pub fn send(&self, command: &[u8]) -> Vec<u8> {
        let reply = self.device.borrow_mut().exchange(command).unwrap();
        self.log.borrow_mut().push((command.to_vec(), reply.clone()));
        reply
    }

    /// Runs a command that takes an empty password, and returns the response code.
    pub fn with_password(&self, code: TpmCc, handles: &[u32], parameters: &[u8]) -> u32 {
        let handles: Vec<u8> = handles.iter().flat_map(|handle| handle.to_be_bytes()).collect();
        let password = [0, 0, 0, 9, 0x40, 0, 0, 9, 0, 0, 0, 0, 0];
        let body = [&handles, &password[..], parameters].concat();
        let send = || word(&self.send(&message(0x8002, code.value(), &body)), 6);
        // A TPM asks for a retry at the first use of anything that can lock it out.
        match send() {
            rc if rc == TpmRcBase::Retry.value() => send(),
            rc => rc,
        }
    }

    /// Defines an index at `INDEX`'s handle as the owner.
    pub fn define(&self, attributes: u32, auth: &[u8]) {
        let public = [
            &INDEX.handle.to_be_bytes()[..],
            &[0, 0x0b],
            &attributes.to_be_bytes(),
            &[0, 0, 0, 32],
        ];
        let parameters = [sized(auth), sized(&public.concat())].concat();
        assert_eq!(self.with_password(TpmCc::NvDefineSpace, &[OWNER], &parameters), 0);
    }

    /// The number of loaded objects and of loaded sessions.
    pub fn loaded(&self) -> (u32, u32) {
        let count = |first: u32| {
            let query = [1, first, 64].map(u32::to_be_bytes).concat();
            word(&self.send(&message(0x8001, TpmCc::GetCapability.value(), &query)), 15)
        };
        (count(0x8000_0000), count(0x0200_0000))
    }

    /// The logged commands of one kind, each with its reply.
    pub fn logged(&self, code: TpmCc) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.log.borrow().iter().filter(|(command, _)| is(command, code)).cloned().collect()
    }
}

impl Transport for &Bench {
    fn exchange(&mut self, command: &[u8]) -> io::Result<Vec<u8>> {
        Ok(self.send(command))
    }
}

pub struct Relay<F>(pub F);

impl<F: FnMut(&[u8]) -> io::Result<Vec<u8>>> Transport for Relay<F> {
    fn exchange(&mut self, command: &[u8]) -> io::Result<Vec<u8>> {
        self.0(command)
    }
}

pub fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(bytes[at..at + 4].try_into().unwrap())
}

pub fn is(command: &[u8], code: TpmCc) -> bool {
    word(command, 6) == code.value()
}

pub fn creates_null_key(command: &[u8]) -> bool {
    is(command, TpmCc::CreatePrimary) && word(command, 10) == NULL
}

pub fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

pub fn message(tag: u16, code: u32, body: &[u8]) -> Vec<u8> {
    let size = 10 + body.len() as u32;
    [&tag.to_be_bytes()[..], &size.to_be_bytes(), &code.to_be_bytes(), body].concat()
}

pub fn refusal(code: u32) -> Vec<u8> {
    message(0x8001, code, &[])
}

pub fn find(haystack: &[u8], needle: &[u8]) -> Option<usize> {
    haystack.windows(needle.len()).position(|window| window == needle)
}

/// Passes if the result is an error that matches the pattern.
macro_rules! assert_fails {
    ($result:expr, $pattern:pat) => {
        match $result.err() {
            Some($pattern) => {}
            other => panic!("expected {}, got {other:?}", stringify!($pattern)),
        }
    };
}
pub(crate) use assert_fails;
