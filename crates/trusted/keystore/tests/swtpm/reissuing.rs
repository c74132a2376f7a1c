//! Moving an authenticator to a later epoch, or from a pool to a machine.

use protocol::{Bytes, CpuId, Major, Refusal};

use crate::issuer::{authenticator, us};
use crate::machine::Machine;

#[test]
fn re_encryption_goes_to_a_later_epoch_that_starts_before_the_expiry() {
    let machine = Machine::provisioned();
    machine.provision(1, 0);
    let keys = machine.keys().unwrap();
    let moved = |from, to| keys.reencrypt(&authenticator(&us(), from, 640), Major(to));
    assert_eq!(keys.open(&moved(0, 1).unwrap()).unwrap().0.major, Major(1));
    assert_eq!([moved(1, 1), moved(1, 0)], [Err(Refusal::Malformed), Err(Refusal::Malformed)]);
    assert!(matches!(moved(0, 2), Err(Refusal::BeyondExpiry { .. })));
}

#[test]
fn a_machine_s_keys_move_nothing_to_another_machine() {
    let keys = Machine::provisioned().keys().unwrap();
    let moved = keys.balance(&authenticator(&us(), 0, 100), CpuId(Bytes([0; 16])));
    assert_eq!(moved, Err(Refusal::WrongRole));
}
