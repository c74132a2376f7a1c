//! Opening, sealing and re-encrypting an authenticator with both keys.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use bellerophon_benches::client::SVN;
use hibe::{Params, Tree};
use hohibe::kem::HybridKem;
use protocol::authenticator::{Authenticator, Body, Header};
use protocol::second_key::SecondKey;
use protocol::{Bytes, CpuId, Firmware, Identity, Major, ManufacturerId, Period, Provider};
use protocol::{PublicKey, Refusal, Schedule, Silicon, Svn, Target, Timestamp};
use rand::thread_rng;
use sgx_isa::Sigstruct;
use unlock::{PayloadKey, Purpose};

use crate::cloud::Cloud;
use crate::harness::{Table, cpu};

/// A day of ten-minute epochs gives depth 13.
pub const DEFAULT_PERIODS: (u32, u32) = (86_400, 600);
pub const DEPTH: usize = 13;
const DEEPEST_PERIODS: (u32, u32) = ((1 << 25) - 1, 1);

/// About what an authenticator protects.
const PAYLOAD: [u8; 150] = [7; 150];

/// hohibe is handed the leaf's own key, and is not CCA-secure. We derive the leaf's key from the
/// root of the tree each time, and make every check.
pub fn rows(_: &Cloud, table: &mut Table) -> Result<()> {
    let kem = HybridKem::new(DEPTH);
    let (public, master) = kem.setup(thread_rng())?;
    let key = kem.generate_key(thread_rng(), &public, &master, 0..DEPTH)?;
    let encrypt = || Ok(kem.encrypt(thread_rng(), &public, 0..DEPTH, &PAYLOAD)?);
    let ciphertext = encrypt()?;
    let decrypt = || {
        ensure!(kem.decrypt(&public, &key, &ciphertext)? == PAYLOAD, "wrong plaintext");
        Ok(())
    };
    table.compare("open", 1.0 / 2.5, 501, [&mut open(DEFAULT_PERIODS)?, &mut || cpu(decrypt)])?;

    let Machine { params, header, .. } = Machine::new(DEFAULT_PERIODS)?;
    let second_key = second_key();
    let mut seal = || {
        let mut header = header.clone();
        header.identity.target = Target::Machine(CpuId(Bytes(fastrand::u128(..).to_le_bytes())));
        cpu(|| {
            Authenticator::seal_with(&params, &header, &body(), Some(&second_key)).map_err(refused)
        })
    };
    table.compare("seal", 1.0 / 10.0, 101, [&mut seal, &mut || cpu(encrypt)])?;

    let mut theirs = || cpu(|| decrypt().and_then(|()| encrypt()));
    table.compare("reencrypt", 1.0 / 8.0, 101, [&mut reencrypt()?, &mut theirs])?;

    table.compare("depth-30", 1.3, 501, [&mut open(DEEPEST_PERIODS)?, &mut open(DEFAULT_PERIODS)?])
}

pub fn reencrypt() -> Result<impl FnMut() -> Result<Duration>> {
    let Machine { params, header, tree } = Machine::new(DEFAULT_PERIODS)?;
    let bytes = Authenticator::seal_with(&params, &header, &body(), Some(&second_key()));
    let bytes = bytes.map_err(refused)?;
    let reencrypt = move || {
        let parsed = Authenticator::parse(&bytes).ok_or(Refusal::Malformed)?;
        let (body, second_key) = parsed.open_with(&params, &tree, &derive)?;
        let header = Header { major: Major(1), ..parsed.header };
        Authenticator::seal_with(&params, &header, &body, second_key.as_ref())
    };
    Ok(move || cpu(|| reencrypt().map_err(refused)))
}

fn open(periods: (u32, u32)) -> Result<impl FnMut() -> Result<Duration>> {
    let Machine { params, header, tree } = Machine::new(periods)?;
    let bytes = Authenticator::seal_with(&params, &header, &body(), Some(&second_key()));
    let bytes = bytes.map_err(refused)?;
    Ok(move || {
        cpu(|| {
            let parsed = Authenticator::parse(&bytes).ok_or(Refusal::Malformed);
            parsed.and_then(|parsed| parsed.open_with(&params, &tree, &derive)).map_err(refused)
        })
    })
}

/// A machine at the start of a major epoch, and a header that outlives it, as most do.
pub struct Machine {
    pub params: Params,
    header: Header,
    pub tree: Tree,
}

impl Machine {
    pub fn new((major, minor): (u32, u32)) -> Result<Self> {
        let schedule = Schedule { origin: Timestamp(0), major: Period(major.try_into()?) };
        let fingerprint = Bytes([1; 32]);
        let identity = Identity {
            manufacturer: ManufacturerId { fingerprint, silicon: Silicon::Emulated, schedule },
            provider: Provider { key: PublicKey(Bytes([2; 33])), minor: Period(minor.try_into()?) },
            firmware: Firmware(1),
            target: Target::Machine(CpuId(Bytes([3; 16]))),
        };
        let (params, master) = hibe::setup(hibe::MAX_DEPTH)?;
        let key =
            master.key(&params, &identity.slots(Major(0)), identity.calendar().height().into())?;
        let header = Header {
            identity,
            major: Major(0),
            expires: schedule.end(Major(1)),
            package: Bytes([6; 32]),
        };
        Ok(Self { tree: Tree::new(&params, key, 0)?, params, header })
    }
}

/// As in an enclave, it is made again from its seed for each use.
fn derive(_: Svn) -> Option<lattice::SecretKey> {
    Some(SecondKey::secret(&[8; 16]))
}

fn second_key() -> SecondKey {
    SecondKey { svn: SVN, public: Bytes(derive(SVN).expect("it has a seed").public()) }
}

fn body() -> Body {
    Body::new(&PayloadKey::new([4; 32]), &Sigstruct::default(), Purpose([5; 32]))
}

fn refused(refusal: Refusal) -> anyhow::Error {
    anyhow!("{refusal:?}")
}
