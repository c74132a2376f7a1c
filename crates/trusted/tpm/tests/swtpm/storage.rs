//! Indexes: what they keep, and from whom.

use std::collections::HashSet;

use bellerophon_tpm::{Auth, Curve, Error, Index, remove};
use tpm2_protocol::data::{TpmCc, TpmRcBase as Rc};

use crate::bench::*;

#[test]
fn data_comes_back_on_both_curves() {
    for (curve, size) in [(Curve::P256, 1), (Curve::P384, 512)] {
        let bench = Bench::on(curve);
        let index = Index { size, ..INDEX };
        let [first, second] = [1, 2].map(|byte| vec![byte; size.into()]);
        let mut session = bench.open();
        session.create(index, &auth(), &first).unwrap();
        assert_eq!(*session.read(index, &auth()).unwrap(), first);
        session.write(index, &auth(), &second).unwrap();
        assert_eq!(*bench.open().read(index, &auth()).unwrap(), second);
    }
}

#[test]
fn a_read_and_a_write_are_one_command_each() {
    let bench = Bench::filled();
    let mut session = bench.open();
    bench.log.take();
    session.read(INDEX, &auth()).unwrap();
    assert_eq!(bench.log.take().len(), 1);
    session.write(INDEX, &auth(), DATA).unwrap();
    assert_eq!(bench.log.take().len(), 1);
}

#[test]
fn power_cuts_and_wrong_guesses_lose_nothing_and_lock_nothing() {
    let mut bench = Bench::filled();
    for round in 0..12 {
        let mut session = bench.open();
        assert_fails!(session.read(INDEX, &Auth::new([1; 32])), Error::Unusable);
        session.write(INDEX, &auth(), &[round; 32]).unwrap();
        std::mem::forget(session);
        bench.cut_power();
        assert_eq!(*bench.open().read(INDEX, &auth()).unwrap(), [round; 32]);
    }
}

#[test]
fn a_recording_shows_neither_data_nor_auth() {
    let bench = Bench::filled();
    bench.open().write(INDEX, &auth(), DATA).unwrap();
    bench.open().read(INDEX, &auth()).unwrap();
    let recording: Vec<u8> =
        bench.log.take().into_iter().flat_map(|(a, b)| [a, b].concat()).collect();
    for piece in DATA.chunks(8).chain(AUTH.chunks(8)) {
        assert_eq!(find(&recording, piece), None);
    }
}

#[test]
fn a_refused_command_does_not_lend_its_nonce_to_the_next() {
    let bench = Bench::new();
    let mut session = bench.open();
    for _ in 0..3 {
        assert_fails!(session.write(INDEX, &auth(), DATA), Error::Unusable);
    }
    assert_eq!(HashSet::<_>::from_iter(bench.logged(TpmCc::NvWrite)).len(), 3);
}

#[test]
fn owner_and_platform_can_neither_read_nor_write() {
    let bench = Bench::filled();
    let write = [sized(&[0; 32]), vec![0, 0]].concat();
    for hierarchy in [OWNER, 0x4000_000c] {
        for (code, parameters) in [(TpmCc::NvRead, &[0, 32, 0, 0][..]), (TpmCc::NvWrite, &write)] {
            let rc = bench.with_password(code, &[hierarchy, INDEX.handle], parameters);
            assert_eq!(rc, Rc::NvAuthorization.value());
        }
    }
}

/// The attributes of an [`Index`].
const OURS: u32 = 0x0204_1004;

#[test]
fn an_index_of_our_shape_is_unusable_until_created() {
    let bench = Bench::new();
    let mut session = bench.open();
    let mut check = || {
        assert_fails!(session.read(INDEX, &auth()), Error::Unusable);
        assert_fails!(session.write(INDEX, &auth(), DATA), Error::Unusable);
        session.create(INDEX, &auth(), DATA).unwrap();
        assert_eq!(*session.read(INDEX, &auth()).unwrap(), DATA);
        assert!(INDEX.exists(&mut &bench).unwrap());
        INDEX.remove(&mut &bench).unwrap();
        assert!(!INDEX.exists(&mut &bench).unwrap());
    };
    check(); // Absent.
    bench.define(OURS, &AUTH);
    check(); // Unwritten.
    bench.open().create(INDEX, &Auth::new([1; 32]), DATA).unwrap();
    check(); // Another auth value.
}

#[test]
fn another_program_s_index_is_unusable_and_is_left_alone() {
    const OWNER_READ: u32 = 0x0002_0000;
    const AUTH_READ: u32 = 0x0004_0000;
    const NO_DA: u32 = 0x0200_0000;
    const OWNER_WRITE: u32 = 2;
    let bench = Bench::new();
    let mut session = bench.open();
    let write = [sized(&[7; 32]), vec![0, 0]].concat();
    for (attributes, password, writer) in [
        (OURS & !NO_DA, &[][..], INDEX.handle),
        (OURS & !AUTH_READ | OWNER_READ, &[], INDEX.handle),
        (OURS | OWNER_READ | OWNER_WRITE, &AUTH, OWNER),
    ] {
        bench.define(attributes, password);
        assert_eq!(bench.with_password(TpmCc::NvWrite, &[writer, INDEX.handle], &write), 0);
        // Enough for a lockout, where the index allows one.
        for _ in 0..4 {
            assert_fails!(session.read(INDEX, &auth()), Error::Unusable);
            assert_fails!(session.write(INDEX, &auth(), DATA), Error::Unusable);
        }
        for result in [session.create(INDEX, &auth(), DATA), remove(&mut &bench, INDEX.handle)] {
            assert!(result.unwrap_err().to_string().contains("another program's"));
        }
        let still_there = bench.with_password(TpmCc::NvUndefineSpace, &[OWNER, INDEX.handle], &[]);
        assert_eq!(still_there, 0);
    }
}

#[test]
fn an_index_of_another_size_is_left_alone() {
    let bench = Bench::filled();
    let larger = Index { size: 33, ..INDEX };
    assert_fails!(bench.open().create(larger, &auth(), &[0; 33]), Error::Invalid(_));
    assert_fails!(larger.remove(&mut &bench), Error::Invalid(_));
    assert_eq!(*bench.open().read(INDEX, &auth()).unwrap(), DATA);
}

#[test]
fn auth_values_may_end_in_zeros() {
    let bench = Bench::new();
    let mut session = bench.open();
    for zeros in [1, 2, 16, 31] {
        let mut value = AUTH;
        value[32 - zeros..].fill(0);
        session.create(INDEX, &Auth::new(value), DATA).unwrap();
        assert_eq!(*session.read(INDEX, &Auth::new(value)).unwrap(), DATA);
        assert_fails!(session.read(INDEX, &auth()), Error::Unusable);
    }
}

#[test]
fn removing_twice_is_fine() {
    let bench = Bench::filled();
    remove(&mut &bench, INDEX.handle).unwrap();
    remove(&mut &bench, INDEX.handle).unwrap();
    assert_fails!(bench.open().read(INDEX, &auth()), Error::Unusable);
}

#[test]
fn bad_arguments_never_reach_the_tpm() {
    let bench = Bench::filled();
    let mut session = bench.open();
    bench.log.take();
    let certificate = Index { handle: 0x01c0_000a, ..INDEX };
    for index in [Index { size: 0, ..INDEX }, Index { size: 513, ..INDEX }, certificate] {
        let data = vec![0; index.size.into()];
        assert_fails!(session.create(index, &auth(), &data), Error::Invalid(_));
        assert_fails!(session.write(index, &auth(), &data), Error::Invalid(_));
        assert_fails!(session.read(index, &auth()), Error::Invalid(_));
    }
    assert_fails!(session.create(INDEX, &auth(), b"short"), Error::Invalid(_));
    assert_fails!(session.write(INDEX, &auth(), b"short"), Error::Invalid(_));
    assert_fails!(remove(&mut &bench, certificate.handle), Error::Invalid(_));
    assert!(bench.log.take().is_empty());
}

#[test]
fn an_owner_password_is_named_as_the_cause() {
    let bench = Bench::filled();
    assert_eq!(bench.with_password(TpmCc::HierarchyChangeAuth, &[OWNER], &sized(b"password")), 0);
    for result in [bench.open().create(INDEX, &auth(), DATA), remove(&mut &bench, INDEX.handle)] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains("owner password must be empty"), "{message}");
    }
    assert_eq!(*bench.open().read(INDEX, &auth()).unwrap(), DATA);
}
