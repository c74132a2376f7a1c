//! A machine whose host is the test: the real enclaves, CPU and TPM, without the daemon.

use std::sync::Arc;

use daemon::{Carrier, Service, folder};
use documents::{Document, Membership};
use encryptor::Package;
use image::{Claims, SignedImage};
use launch::steps::{self, Stub};
use platform::Driver;
use protocol::enclave::{Call, Host, Request};
use protocol::second_key::SecondKey;
use protocol::{Refusal, Svn, Timestamp};
use tpm_device::swtpm::Swtpm;
use unlock::message::Reply;
use zerocopy::{FromBytes, IntoBytes};

use super::{Sandbox, probe, run_plain};

pub struct Rig {
    pub host: launch::Host,
    pub cpu: Arc<dyn Driver>,
    pub carrier: Carrier,
    _tpm: Swtpm,
}

pub type Answer = Result<Vec<u8>, Refusal>;
type Answerer = dyn Fn(Call, &Carrier) -> Answer + Send + Sync;

/// A host that passes each call, with the honest host, to a function.
#[derive(Clone)]
pub struct Tamper(Arc<Carrier>, Arc<Answerer>);

impl Tamper {
    pub fn new(
        honest: Carrier,
        answer: impl Fn(Call, &Carrier) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(honest), Arc::new(answer))
    }

    pub fn not(honest: Carrier) -> Self {
        Self::new(honest, |call, honest| honest.call(call))
    }
}

impl Host for Tamper {
    fn call(&self, call: Call) -> Answer {
        self.1(call, &self.0)
    }
}

impl Rig {
    pub fn take_over(sandbox: &Sandbox, name: &str) -> Self {
        sandbox.run(&format!("sandbox stop . {name}")).ok();
        let tpm = Swtpm::start(&sandbox.dir.join("hardware").join(name).join("tpm")).unwrap();
        let host = sandbox.host(name);
        let rig = Self { cpu: host.cpu().unwrap(), carrier: Carrier::new(&host), host, _tpm: tpm };
        // The daemon may have stopped within a rotation. This finishes that, and erases no more.
        let _ = rig.rotate(rig.honest(), Timestamp(0));
        rig
    }

    pub fn start(&self, enclave: &str, host: impl Host + Send + Sync + 'static) -> Service {
        let stored = folder::enclave(&self.host, enclave).unwrap();
        Service::start(&*self.cpu, &SignedImage::parse(&stored).unwrap(), 1, Arc::new(host))
            .unwrap()
    }

    pub fn honest(&self) -> Tamper {
        Tamper::not(self.carrier.share())
    }

    pub fn connected(&self) -> Carrier {
        self.carrier.with_server(&self.host.config.servers[0]).unwrap()
    }

    /// A request for the present epoch's key.
    pub fn provision_request(&self, sandbox: &Sandbox) -> Request {
        let membership = Membership::load(&self.host.join(launch::Host::MEMBERSHIP)).unwrap();
        let major = sandbox.manufacturer().schedule.major_at(sandbox.now());
        Request::Provision {
            provider: membership.provider(),
            pool: membership.pool,
            major,
            receipt_enclave: folder::receipt_enclave(&self.host),
        }
    }

    /// Takes a package through its stub's steps, with this instance of the decryption enclave.
    pub fn unlock(&self, decryption: &Service, package: &[u8]) -> Result<(), Refusal> {
        let package = Package::parse(package).unwrap();
        let enclave = steps::load(&*self.cpu, &package.enclave().unwrap()).unwrap();
        let stub = Stub(&enclave);
        let hello =
            stub.greet(decryption.peer(), package.authenticator).unwrap().as_bytes().to_vec();
        let request = Request::Unlock { authenticator: package.authenticator.into(), hello };
        stub.decrypt(&Reply::read_from_bytes(&decryption.ask(&request).unwrap()?).unwrap())
            .unwrap();
        Ok(())
    }

    pub fn rotate(&self, host: Tamper, now: Timestamp) -> Answer {
        self.start("provisioning", host).ask(&Request::Rotate { now }).unwrap()
    }

    /// What a thief works out from the fuses. Signing a probe as the manufacturer gives the same.
    pub fn steal_seal_key(&self, sandbox: &Sandbox) -> [u8; 16] {
        steal_key(&*self.cpu, sandbox, "seal-key", b"")
    }

    /// Likewise, the seal key behind the machine's second key.
    pub fn steal_second_key(&self, sandbox: &Sandbox, svn: Svn) -> [u8; 16] {
        steal_key(&*self.cpu, sandbox, "get-key", SecondKey::request(svn).as_ref())
    }
}

/// What a probe that is signed as the manufacturer's enclaves are gets from `cpu`.
pub fn steal_key(cpu: &dyn Driver, sandbox: &Sandbox, job: &str, input: &[u8]) -> [u8; 16] {
    let claims = Claims { product: protocol::PRODUCT, version: 1, ..Claims::default() };
    run_plain(cpu, &probe(&sandbox.manufacturer_key(), claims), job, input).1.try_into().unwrap()
}
