//! What the verifier refuses.

use p256::ecdsa;
use protocol::*;
use sdk::link::receipt_purpose;

use super::{key, sign};
use crate::{
    Certificate, Digest, Expected, Reading, Receipt, Rejection, SigningKey, Verifier, Warrant,
};

const OURS: Bytes<32> = Bytes([1; 32]);
const THEIRS: Bytes<32> = Bytes([2; 32]);
const ROOT: u8 = 1;
const SERVER: u8 = 2;

struct Case {
    verifier: Verifier,
    identity: Identity,
    receipt: Receipt,
    result: &'static [u8],
    expected: Expected<'static>,
}

fn ecdsa_key(seed: u8) -> (ecdsa::SigningKey, PublicKey) {
    let key = ecdsa::SigningKey::from_slice(&[seed; 32]).unwrap();
    let point = key.verifying_key().to_sec1_point(true).as_bytes().try_into().unwrap();
    (key, PublicKey(Bytes(point)))
}

/// By `signer`, under the warrant that `root` gave the server for `granted` in epoch 1.
fn certify(
    [root, signer]: [u8; 2],
    granted: &Identity,
    named: (Identity, Major),
    key: &SigningKey,
) -> Certificate {
    let warrant = Warrant::new(&ecdsa_key(root).0, ecdsa_key(SERVER).1, granted, Major(1));
    Certificate::new((&ecdsa_key(signer).0, warrant), named.0, named.1, key.verifying_key())
}

fn reading(key: &SigningKey, measurement: Bytes<32>) -> Reading {
    let digest = Digest::pick(receipt_purpose(b"nonce", b"42"), &measurement.0);
    Reading { measurement, signature: sign(key, &digest) }
}

/// Epoch 1 lasts from 80 to 160, and its keys are issued from 70.
fn verdict(change: impl FnOnce(&mut Case)) -> Result<(), Rejection> {
    let period = |seconds: u32| Period(seconds.try_into().unwrap());
    let manufacturer = Manufacturer {
        silicon: Silicon::Emulated,
        schedule: Schedule { origin: Timestamp(0), major: period(80) },
        server_key: ecdsa_key(3).1,
        certifying_key: ecdsa_key(ROOT).1,
        mrsigner: Bytes([0; 32]),
        function_mrsigner: Bytes([0; 32]),
        params: hibe::setup(1).unwrap().0,
    };
    let identity = Identity {
        manufacturer: manufacturer.id(),
        provider: Provider { key: ecdsa_key(4).1, minor: period(10) },
        firmware: Firmware(1),
        target: Target::Machine(CpuId(Bytes([5; 16]))),
    };
    let certificate = certify([ROOT, SERVER], &identity, (identity.clone(), Major(1)), &key());
    let mut case = Case {
        verifier: Verifier::new(&manufacturer),
        receipt: Receipt { certificate, reading: reading(&key(), OURS) },
        identity,
        result: b"42",
        expected: Expected {
            measurement: OURS,
            nonce: b"nonce",
            made: Timestamp(90)..=Timestamp(99),
        },
    };
    change(&mut case);
    let file = [&case.receipt.to_bytes(), case.result].concat();
    let (receipt, result) = Receipt::parse(&file).unwrap();
    case.verifier.verify(&receipt, result, &case.expected)
}

#[test]
fn a_receipt_is_for_its_nonce_result_and_package_alone() {
    assert_eq!(verdict(|_| {}), Ok(()));
    assert_eq!(verdict(|it| it.expected.nonce = b"other"), Err(Rejection::Forged));
    assert_eq!(verdict(|it| it.result = b"43"), Err(Rejection::Forged));
    let moved = |it: &mut Case| (it.expected.nonce, it.result) = (b"nonce4", b"2");
    assert_eq!(verdict(moved), Err(Rejection::Forged));
    assert_eq!(verdict(|it| it.expected.measurement = THEIRS), Err(Rejection::OtherProgram));
    let relabelled = |it: &mut Case| {
        (it.expected.measurement, it.receipt.reading.measurement) = (THEIRS, THEIRS)
    };
    assert_eq!(verdict(relabelled), Err(Rejection::Forged));
}

#[test]
fn a_foreign_caller_passes_only_a_verifier_that_takes_the_measurement_from_the_reply() {
    let foreign = |it: &mut Case| it.receipt.reading = reading(&key(), THEIRS);
    let trusting = |it: &mut Case| {
        foreign(it);
        it.expected.measurement = it.receipt.reading.measurement;
    };
    assert_eq!(verdict(trusting), Ok(()));
    assert_eq!(verdict(foreign), Err(Rejection::OtherProgram));
}

#[test]
fn a_key_that_the_manufacturer_did_not_certify_shows_nothing() {
    let forger = SigningKey::from_seed(&[9; 32]);
    let with = |keys: [u8; 2]| {
        verdict(|it| {
            let named = (it.identity.clone(), Major(1));
            let certificate = certify(keys, &it.identity, named, &forger);
            it.receipt = Receipt { certificate, reading: reading(&forger, OURS) };
        })
    };
    assert_eq!(with([ROOT, SERVER]), Ok(()), "as it would be if what leaks could certify");
    assert_eq!(with([9, SERVER]), Err(Rejection::Uncertified));
    assert_eq!(with([ROOT, 9]), Err(Rejection::Uncertified));
    let swapped = |it: &mut Case| {
        (it.receipt.certificate.key, it.receipt.reading) =
            (forger.verifying_key(), reading(&forger, OURS));
    };
    assert_eq!(verdict(swapped), Err(Rejection::Uncertified));
    let elsewhere = |it: &mut Case| it.receipt.certificate.identity.target = Target::AnyMachine;
    assert_eq!(verdict(elsewhere), Err(Rejection::Uncertified));
    let hardware =
        |it: &mut Case| it.receipt.certificate.identity.manufacturer.silicon = Silicon::Hardware;
    assert_eq!(verdict(hardware), Err(Rejection::OtherManufacturer));
}

#[test]
fn a_server_certifies_nothing_outside_its_warrant() {
    let changes: [fn(&mut (Identity, Major)); _] = [
        |(identity, _)| identity.provider.key.0.0[1] ^= 1,
        |(identity, _)| identity.firmware = Firmware(2),
        |(_, major)| *major = Major(2),
    ];
    for change in changes {
        let outside = |it: &mut Case| {
            let mut named = (it.identity.clone(), Major(1));
            change(&mut named);
            it.receipt.certificate = certify([ROOT, SERVER], &it.identity, named, &key());
        };
        assert_eq!(verdict(outside), Err(Rejection::Uncertified));
    }
}

#[test]
fn a_key_counts_only_for_its_epoch() {
    let holds = |(from, to)| verdict(|it| it.expected.made = Timestamp(from)..=Timestamp(to));
    let wrong = Err(Rejection::OtherEpoch);
    assert_eq!(
        [(0, 69), (0, 70), (159, 999), (160, 999)].map(holds),
        [wrong, Ok(()), Ok(()), wrong]
    );
}

/// The emulated CPU loads none of these but the one for debugging. Hardware may load any.
#[test]
fn only_a_caller_that_is_loaded_as_it_was_packed_has_a_measurement() {
    use sgx_isa::{Attributes, AttributesFlags, Miscselect, Report};
    let flags = (AttributesFlags::INIT | AttributesFlags::MODE64BIT).bits();
    let of = |flags, xfrm, miscselect| {
        let attributes =
            Attributes::try_copy_from([flags, xfrm].map(u64::to_le_bytes).as_flattened()).unwrap();
        crate::measurement(&Report {
            attributes,
            miscselect,
            mrenclave: OURS.0,
            ..Report::default()
        })
    };
    assert_eq!(of(flags, 0b111, Miscselect::empty()), Some(OURS));
    for bit in 0..64 {
        assert_eq!(of(flags ^ 1 << bit, 0b111, Miscselect::empty()), None);
        assert_eq!(of(flags, 0b111 ^ 1 << bit, Miscselect::empty()), None);
    }
    assert_eq!(of(flags, 0b111, Miscselect::EXINFO), None);
}
