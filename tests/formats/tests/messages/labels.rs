//! What keys and names derive from. No format's version may reach these bytes.

use protocol::{Identity, Target, wire};

use crate::pins::Pins;
use crate::values::*;

#[test]
fn labels_and_fingerprints_keep_their_bytes() {
    let slots = |target| Identity { target, ..identity() }.slots(MAJOR).map(|it| wire::encode(&it));
    let [manufacturer_slot, provider_slot, firmware, machine, major] = slots(Target::Machine(CPU));
    Pins::default()
        .bytes("slot.manufacturer", manufacturer_slot)
        .bytes("slot.provider", provider_slot)
        .bytes("slot.firmware", firmware)
        .bytes("slot.target.machine", machine)
        .bytes("slot.target.pool", &slots(Target::Pool(pool()))[Identity::TARGET_SLOT])
        .bytes("slot.target.any", &slots(Target::AnyMachine)[Identity::TARGET_SLOT])
        .bytes("slot.major", major)
        .bytes("fingerprint.manufacturer", manufacturer().id().fingerprint.0)
        .bytes("fingerprint.provider", provider().fingerprint().0)
        .bytes("Statement::to_sign", statement().to_sign())
        .check("labels.txt");
}

#[test]
fn a_released_keystore_still_names_its_own_manufacturer() {
    let keys = machine();
    assert_eq!(keys.manufacturer().id(), keys.identity().manufacturer);
}
