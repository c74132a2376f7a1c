//! A manufacturer that issues keys, and a developer who encrypts to them.
//!
//! Major epochs last 320 seconds from time 0, with a grace of 20. Minor ones last 10.

use std::sync::LazyLock;

use hibe::{MasterKey, Tree};
use protocol::authenticator::{Authenticator, Body, Header};
use protocol::{Bytes, CpuId, Firmware, Identity, Major, Manufacturer, Period, Provider};
use protocol::{PublicKey, Schedule, Silicon, Target, Timestamp};
use unlock::{PayloadKey, Purpose};

static ISSUER: LazyLock<(Manufacturer, MasterKey)> = LazyLock::new(|| {
    let (params, master) = hibe::setup(11).unwrap();
    let manufacturer = Manufacturer {
        silicon: Silicon::Emulated,
        schedule: Schedule { origin: Timestamp(0), major: period(320) },
        server_key: PublicKey(Bytes([1; 33])),
        certifying_key: PublicKey(Bytes([1; 33])),
        mrsigner: Bytes([2; 32]),
        function_mrsigner: Bytes([0; 32]),
        params,
    };
    (manufacturer, master)
});

pub fn period(seconds: u32) -> Period {
    Period(seconds.try_into().unwrap())
}

pub fn manufacturer() -> &'static Manufacturer {
    &ISSUER.0
}

/// The identity of the machine under test.
pub fn us() -> Identity {
    Identity {
        manufacturer: manufacturer().id(),
        provider: Provider { key: PublicKey(Bytes([3; 33])), minor: period(10) },
        firmware: Firmware(7),
        target: Target::Machine(CpuId(Bytes([4; 16]))),
    }
}

/// The time at which a machine's horizon reaches `horizon`.
pub fn due(horizon: u64) -> Timestamp {
    Timestamp(horizon + 10)
}

/// The keys to every leaf of a major epoch.
pub fn tree(identity: &Identity, major: u32) -> Tree {
    let (Manufacturer { params, .. }, master) = &*ISSUER;
    let height = identity.calendar().height().into();
    let key = master.key(params, &identity.slots(Major(major)), height).unwrap();
    Tree::new(params, key, 0).unwrap()
}

pub fn body() -> Body {
    Body::new(&PayloadKey::new([5; 32]), &Default::default(), Purpose([6; 32]))
}

pub fn header(identity: &Identity, major: u32, expires: u64) -> Header {
    Header {
        identity: identity.clone(),
        major: Major(major),
        expires: Timestamp(expires),
        package: Bytes([0; 32]),
    }
}

pub fn authenticator(identity: &Identity, major: u32, expires: u64) -> Vec<u8> {
    Authenticator::seal(&manufacturer().params, &header(identity, major, expires), &body()).unwrap()
}

/// Whether any tree decrypts the authenticator, as for a thief who skips the keystore's checks.
pub fn decrypts(keys: &bellerophon_keystore::Keys, authenticator: &[u8]) -> bool {
    let authenticator = Authenticator::parse(authenticator).unwrap();
    keys.trees().values().any(|tree| authenticator.open(&manufacturer().params, tree).is_ok())
}
