//! What a machine's keys open, and why they refuse the rest.

use protocol::authenticator::Header;
use protocol::{Bytes, CpuId, Firmware, Identity, Major, PublicKey, Refusal, Target};
use protocol::{Timestamp, wire};

use crate::issuer::{authenticator, decrypts, header, period, tree, us};
use crate::machine::Machine;

fn us_but(change: impl FnOnce(&mut Identity)) -> Identity {
    let mut identity = us();
    change(&mut identity);
    identity
}

fn pool() -> Identity {
    us_but(|it| it.target = Target::Pool(String::from("front").try_into().unwrap()))
}

fn any_machine() -> Identity {
    us_but(|it| it.target = Target::AnyMachine)
}

fn strangers() -> [(Identity, Refusal); 7] {
    let firmware = Refusal::OtherFirmware { package: Firmware(6), machine: Firmware(7) };
    [
        (us_but(|it| it.manufacturer.fingerprint = Bytes([0; 32])), Refusal::OtherManufacturer),
        (us_but(|it| it.provider.key = PublicKey(Bytes([0; 33]))), Refusal::OtherProvider),
        (us_but(|it| it.provider.minor = period(9)), Refusal::OtherProvider),
        (us_but(|it| it.firmware = Firmware(6)), firmware.clone()),
        (Identity { firmware: Firmware(6), ..any_machine() }, firmware),
        (us_but(|it| it.target = Target::Machine(CpuId(Bytes([0; 16])))), Refusal::OtherTarget),
        (pool(), Refusal::OtherTarget),
    ]
}

fn rewritten(authenticator: &[u8], header: &Header) -> Vec<u8> {
    let (_, rest) = wire::decode_prefix::<Header>(authenticator).unwrap();
    [&wire::encode(header), rest].concat()
}

#[test]
fn another_identity_is_refused_with_the_part_that_differs() {
    let keys = Machine::provisioned().keys().unwrap();
    for (stranger, refusal) in strangers() {
        let theirs = authenticator(&stranger, 0, 50);
        assert_eq!(keys.open(&theirs).err(), Some(refusal));
        assert!(!decrypts(&keys, &theirs), "{stranger:?}");
    }
}

#[test]
fn a_header_rewritten_to_name_this_machine_does_not_decrypt() {
    let keys = Machine::provisioned().keys().unwrap();
    let ours = header(&us(), 0, 50);
    assert!(keys.open(&rewritten(&authenticator(&us(), 0, 50), &ours)).is_ok());
    for (stranger, _) in strangers() {
        let forged = rewritten(&authenticator(&stranger, 0, 50), &ours);
        assert_eq!(keys.open(&forged).err(), Some(Refusal::Forged), "{stranger:?}");
    }
}

#[test]
fn any_machine_means_a_machine_and_not_a_pool() {
    let machine = Machine::provisioned();
    let anywhere = authenticator(&any_machine(), 0, 50);
    assert!(machine.keys().unwrap().open(&anywhere).is_ok());

    machine.prepare_via(&machine, &pool(), 0).unwrap().install(Major(0), tree(&pool(), 0)).unwrap();
    let keys = machine.keys().unwrap();
    assert!(keys.open(&authenticator(&pool(), 0, 50)).is_ok());
    assert_eq!(keys.open(&anywhere).err(), Some(Refusal::OtherTarget));
}

#[test]
fn an_expiry_holds_although_the_carry_leaf_is_still_there() {
    let machine = Machine::provisioned();
    let carried = authenticator(&us(), 0, 330);
    machine.rotate(320);
    assert!(machine.keys().unwrap().open(&carried).is_ok());

    machine.rotate(330);
    let keys = machine.keys().unwrap();
    assert!(decrypts(&keys, &carried));
    assert_eq!(keys.open(&carried).err(), Some(Refusal::Expired { at: Timestamp(330) }));
    let extended = rewritten(&carried, &header(&us(), 0, 1000));
    assert_eq!(keys.open(&extended).err(), Some(Refusal::Forged));
}

#[test]
fn an_authenticator_lapses_with_the_grace_of_its_major_epoch() {
    let machine = Machine::provisioned();
    let lasting = authenticator(&us(), 0, 1000);
    machine.rotate(330);
    assert!(machine.keys().unwrap().open(&lasting).is_ok());

    machine.rotate(340);
    let keys = machine.keys().unwrap();
    assert_eq!(keys.open(&lasting).err(), Some(Refusal::Lapsed { at: Timestamp(320) }));
    assert!(!decrypts(&keys, &lasting));
}

#[test]
fn a_major_epoch_from_before_the_first_key_has_lapsed() {
    let machine = Machine::new();
    machine.provision(1, 310);
    let refusal = machine.keys().unwrap().open(&authenticator(&us(), 0, 1000)).err();
    assert_eq!(refusal, Some(Refusal::Lapsed { at: Timestamp(320) }));
}

#[test]
fn a_later_major_epoch_opens_once_its_key_is_installed() {
    let machine = Machine::provisioned();
    let early = authenticator(&us(), 1, 400);
    let refusal = machine.keys().unwrap().open(&early).err();
    assert_eq!(refusal, Some(Refusal::NoKey { from: Timestamp(320) }));
    machine.provision(1, 280);
    assert!(machine.keys().unwrap().open(&early).is_ok());
}

#[test]
fn an_authenticator_that_is_cut_short_is_refused() {
    let keys = Machine::provisioned().keys().unwrap();
    let whole = authenticator(&us(), 0, 50);
    assert_eq!(keys.open(&[]).err(), Some(Refusal::Malformed));
    assert_eq!(keys.open(&whole[..100]).err(), Some(Refusal::Malformed));
    assert_eq!(keys.open(&whole[..whole.len() - 1]).err(), Some(Refusal::Forged));
}
