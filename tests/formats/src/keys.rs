//! A machine's keys, and what they open.

use std::io::Read;
use std::sync::LazyLock;

use encryptor::{Package, PayloadKind};
use keystore::{Keys, Reader, SealKey};
use protocol::enclave::{Call, Host};
use protocol::function::Workload;
use protocol::second_key::SecondKey;
use protocol::{Bytes, Refusal, Svn, aead, wire};
use sealed::{Binding, Envelope, PackageKey};
use sgx_isa::Report;
use unlock::{PayloadKey, Purpose};

use crate::enclaves::{self, ENCLAVE};
use crate::{PACKAGE_KEY, PAYLOAD_KEY, PLAINTEXT, PURPOSE, VECTORS, name};

/// The machine's versions, and what its CPU gives for each seal key of those.
pub const SVN: Svn = Svn { cpu: Bytes([1; 16]), enclave: 1 };
/// See [`SVN`].
pub const SEAL_KEY: [u8; 16] = [9; 16];

pub static MACHINE: LazyLock<Keys> =
    LazyLock::new(|| wire::decode(&VECTORS["keystore"]["decodes--machine"]).unwrap());

/// A host with no TPM, all of whose files hold the same bytes.
#[derive(Clone)]
struct Disk<'a>(&'a [u8]);

pub fn authenticator(bytes: &[u8]) -> Result<&'static str, String> {
    release(bytes, &enclaves::report(&ENCLAVE), Purpose(PURPOSE)).map(|_| "opens")
}

pub fn package(bytes: &[u8]) -> Result<&'static str, String> {
    let (ours, enclave) = (PackageKey::new(PACKAGE_KEY), enclaves::report(&ENCLAVE));
    if bytes.starts_with(&sealed::RESULT) {
        return stream(ours.open_result(&Binding::nonce(PLAINTEXT), bytes).or(Err("damaged"))?);
    }
    let package = Package::parse(bytes).or(Err("damaged"))?;
    let Package { authenticator, payload, .. } = package;
    match package.kind().ok_or("damaged")? {
        PayloadKind::Program => {
            release(authenticator, &enclaves::load(payload)?, Purpose(PURPOSE)).map(|_| "opens")
        }
        PayloadKind::Function => {
            let (named, sealed) = sealed::split_workload(payload).or(Err("damaged"))?;
            let key = release(authenticator, &enclave, sealed::workload_purpose(payload))?;
            assert_eq!(named, enclave.mrenclave);
            let workload: Workload = aead::open(key.expose(), &[], sealed).unwrap();
            assert_eq!((*workload.package_key, &workload.module[..]), (PACKAGE_KEY, PLAINTEXT));
            Ok("opens")
        }
        PayloadKind::Input => {
            let mut rest = bytes;
            let envelope = Envelope::read(&mut rest).or(Err("damaged"))?;
            let key = release(authenticator, &enclave, envelope.purpose(&enclave.mrenclave))?;
            stream(envelope.open(&key, &ours, rest))
        }
    }
}

pub fn keystore(bytes: &[u8]) -> Result<&'static str, String> {
    let seal = SealKey::new(SEAL_KEY, SVN);
    assert!(Reader::new(Disk(bytes), seal).current().is_err(), "there are keys without a TPM");
    let keys: Keys = wire::decode(bytes).ok_or("malformed")?;
    let _ = keys.open(&VECTORS["authenticator"]["opens--machine"]);
    for mut tree in keys.trees().values().cloned() {
        let _ = tree.advance(&keys.manufacturer().params, tree.position().saturating_add(1));
        assert!(wire::decode::<hibe::Tree>(&wire::encode(&tree)).is_some());
    }
    Ok("decodes")
}

pub fn release(
    authenticator: &[u8],
    caller: &Report,
    purpose: Purpose,
) -> Result<PayloadKey, String> {
    let derive = |svn| (svn == SVN).then(|| SecondKey::secret(&SEAL_KEY));
    let (_, body, _) = MACHINE.open_with(authenticator, &derive).map_err(name)?;
    let key = body.release(caller, purpose).map_err(name)?;
    assert_eq!(*key.expose(), PAYLOAD_KEY);
    Ok(key)
}

pub fn stream(mut opener: impl Read) -> Result<&'static str, String> {
    let mut plain = Vec::new();
    opener.read_to_end(&mut plain).or(Err("forged"))?;
    assert_eq!(plain, PLAINTEXT);
    Ok("opens")
}

impl Host for Disk<'_> {
    fn call(&self, call: Call) -> Result<Vec<u8>, Refusal> {
        matches!(call, Call::Load(_)).then(|| self.0.into()).ok_or(Refusal::Host)
    }
}
