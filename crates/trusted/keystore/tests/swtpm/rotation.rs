//! Provisioning and rotation, with an honest host.

use bellerophon_keystore::Writer;
use protocol::{Firmware, Identity, Major, Refusal, Timestamp, wire};

use crate::issuer::{authenticator, body, decrypts, due, header, tree, us};
use crate::machine::{Machine, majors, seal};

#[test]
fn a_new_machine_has_no_keys() {
    let machine = Machine::new();
    assert_eq!(machine.horizon(), Err(Refusal::NotProvisioned));
    assert_eq!(Writer::open(&machine, &seal()).err(), Some(Refusal::NotProvisioned));
}

/// The least that real TPMs move in one command. Their least index, of 1,664 bytes, is larger.
#[test]
fn no_command_is_longer_than_768_bytes() {
    let machine = Machine::provisioned();
    machine.rotate(10);
    let length = |call| if let protocol::enclave::Call::Tpm(it) = call { it.len() } else { 0 };
    assert!(matches!(machine.take_calls().into_iter().map(length).max(), Some(1..=768)));
}

#[test]
fn a_provisioned_machine_opens_an_authenticator() {
    let keys = Machine::provisioned().keys().unwrap();
    let opened = keys.open(&authenticator(&us(), 0, 50)).unwrap();
    assert_eq!(opened.0, header(&us(), 0, 50));
    assert_eq!(wire::encode(&opened.1), wire::encode(&body()));
}

#[test]
fn after_a_rotation_no_key_decrypts_what_has_expired() {
    let machine = Machine::provisioned();
    let (expiring, lasting) = (authenticator(&us(), 0, 50), authenticator(&us(), 0, 60));
    machine.rotate(40);
    assert!(decrypts(&machine.keys().unwrap(), &expiring));

    machine.rotate(50);
    let keys = machine.keys().unwrap();
    assert_eq!(keys.open(&expiring).err(), Some(Refusal::Expired { at: Timestamp(50) }));
    assert!(!decrypts(&keys, &expiring));
    assert!(keys.open(&lasting).is_ok());
}

#[test]
fn one_rotation_catches_up_many_epochs_with_two_writes() {
    let machine = Machine::provisioned();
    machine.provision(1, 0);
    machine.take_calls();
    machine.rotate(500);
    assert_eq!(machine.take_writes(), 2);

    let keys = machine.keys().unwrap();
    assert_eq!(majors(&keys), [1]);
    assert!(!decrypts(&keys, &authenticator(&us(), 1, 500)));
    assert!(decrypts(&keys, &authenticator(&us(), 1, 510)));
}

#[test]
fn a_clock_that_stands_or_goes_back_causes_no_write() {
    let machine = Machine::provisioned();
    machine.rotate(50);
    machine.take_calls();
    for horizon in [50, 59, 20] {
        machine.rotate(horizon);
        machine.prepare(horizon);
    }
    assert_eq!(machine.take_writes(), 0);
    assert_eq!(machine.horizon(), Ok(50));
}

#[test]
fn the_status_counts_the_writes_that_happened() {
    let machine = Machine::new();
    let mut writes = 0;
    let mut check = |writer: &Writer<_>| {
        writes += machine.take_writes();
        assert_eq!(writer.status().tpm_writes, writes);
    };
    let writer = machine.prepare(0);
    check(&writer);
    check(&writer.install(Major(0), tree(&us(), 0)).unwrap());
    check(&machine.writer().rotate(due(30)).unwrap());
    check(&machine.writer().rotate(due(30)).unwrap());
    check(&machine.prepare(60));
    check(&machine.prepare_via(&machine, &Identity { firmware: Firmware(8), ..us() }, 60).unwrap());
}

#[test]
fn expired_keys_are_erased_before_a_new_one_is_fetched() {
    let machine = Machine::provisioned();
    let _waiting_for_its_key = machine.prepare(340);
    let keys = machine.keys().unwrap();
    assert_eq!((keys.horizon().0, majors(&keys)), (340, vec![]));
}

#[test]
fn a_key_from_before_the_horizon_is_advanced_or_dropped() {
    let machine = Machine::provisioned();
    machine.rotate(100);
    machine.provision(0, 0);
    let keys = machine.keys().unwrap();
    assert!(!decrypts(&keys, &authenticator(&us(), 0, 100)));
    assert!(decrypts(&keys, &authenticator(&us(), 0, 110)));

    machine.rotate(340);
    machine.provision(0, 0);
    assert!(machine.keys().unwrap().trees().is_empty());
}

#[test]
fn another_identity_drops_all_keys_and_keeps_the_horizon() {
    let machine = Machine::provisioned();
    machine.rotate(100);
    let other = Identity { firmware: Firmware(8), ..us() };
    machine.prepare_via(&machine, &other, 0).unwrap();
    let keys = machine.keys().unwrap();
    assert_eq!((keys.identity(), keys.horizon().0, majors(&keys)), (&other, 100, vec![]));
}
