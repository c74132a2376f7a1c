//! What signers, oracles and verifiers refuse.

use curve25519_dalek::Scalar;

use super::*;
use crate::Error::*;
use crate::keys::Turn;

fn first(mode: Mode, batch: &[&str]) -> Vec<u8> {
    sign(&mut master().signer(mode, ID), batch)
}

fn flipped(bytes: &[u8], at: usize) -> Vec<u8> {
    [&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat()
}

#[test]
fn a_signature_is_for_its_message_id_index_and_mode_alone() {
    for (mode, length) in MODES.into_iter().zip([2088, 72, 2152]) {
        let signature = first(mode, &["21.5"]);
        assert_eq!((signature.len(), verdict(mode, &["21.5"], &signature)), (length, Ok(0)));
        assert_eq!(verdict(mode, &["21.6"], &signature), Err(Forged));
        let mut stranger = verifier(mode, SignerId([2; 16]));
        assert_eq!(check(&mut stranger, &["21.5"], &signature), Err(Forged));
        // The index, and then s, x, ρ and each secret.
        for at in (7..length).step_by(32) {
            assert_eq!(verdict(mode, &["21.5"], &flipped(&signature, at)), Err(Forged), "{at}");
        }
        for other in MODES.into_iter().filter(|other| *other != mode) {
            assert_eq!(verdict(other, &["21.5"], &signature), Err(Malformed));
        }
    }
}

#[test]
fn a_batch_cannot_be_reordered_shortened_extended_or_emptied() {
    for mode in [Mode::La, Mode::Hybrid] {
        let signature = first(mode, &["a", "b", "c"]);
        assert_eq!(verdict(mode, &["a", "b", "c"], &signature), Ok(0));
        for batch in [&["b", "a", "c"][..], &["a", "b"], &["a", "b", "c", ""], &["ab", "", "c"]] {
            assert_eq!(verdict(mode, batch, &signature), Err(Forged));
        }
        assert_eq!(verdict(mode, &[], &signature), Err(BatchSize));
    }
    assert_eq!(verdict(Mode::Pq, &["a", "b"], &first(Mode::Pq, &["a"])), Err(BatchSize));
    for (mode, batch) in [(Mode::La, &[][..]), (Mode::Pq, &["a", "b"])] {
        assert_eq!(master().signer(mode, ID).sign(batch, |_| true).err(), Some(BatchSize));
    }
}

#[test]
fn s_must_be_below_the_group_s_order() {
    let mut signature = first(Mode::La, &["a"]);
    let mut carry = 1;
    for (byte, order_less_one) in signature[8..40].iter_mut().zip((-Scalar::ONE).to_bytes()) {
        carry += u16::from(*byte) + u16::from(order_less_one);
        (*byte, carry) = (carry as u8, carry >> 8);
    }
    let reduced = Scalar::from_bytes_mod_order(signature[8..40].try_into().unwrap());
    assert_eq!(reduced.as_bytes(), &first(Mode::La, &["a"])[8..40]);
    assert_eq!(verdict(Mode::La, &["a"], &signature), Err(Forged));
}

#[test]
fn there_is_no_index_past_the_last() {
    let mut signer = master().signer(Mode::La, ID);
    signer.turn.index = SIGNATURES - 1;
    let mut last = sign(&mut signer, &["a"]);
    assert_eq!(verdict(Mode::La, &["a"], &last), Ok(SIGNATURES - 1));
    assert_eq!(signer.sign(&["a"], |_| true).err(), Some(Exhausted));
    for index in [SIGNATURES, u64::MAX] {
        let request = oracle::request(Mode::La, Turn { id: ID, index });
        assert_eq!(Oracle::new(&master()).reply(&request), Err(Exhausted));
        last[..8].copy_from_slice(&index.to_be_bytes());
        assert_eq!(verifier(Mode::La, ID).request(&last), Err(Malformed));
    }
}

#[test]
fn an_index_is_accepted_once_and_a_forgery_spends_none() {
    for mode in MODES {
        let (mut signer, mut verifier) = (master().signer(mode, ID), verifier(mode, ID));
        let [zero, one, two] = [(); 3].map(|()| sign(&mut signer, &["a"]));
        assert_eq!(check(&mut verifier, &["b"], &two), Err(Forged));
        let verdicts = [&zero, &zero, &two, &one].map(|it| check(&mut verifier, &["a"], it));
        assert_eq!(verdicts, [Ok(0), Err(Replayed), Ok(2), Err(Replayed)]);
    }
}

#[test]
fn a_reply_that_is_changed_or_for_another_request_is_refused() {
    let mut oracle = Oracle::new(&master());
    for mode in MODES {
        let (signature, mut verifier) = (first(mode, &["a"]), verifier(mode, ID));
        let request = verifier.request(&signature).unwrap();
        let good = oracle.reply(&request).unwrap();
        assert_eq!(good.len(), mode.reply_len());
        let other_mode = MODES.into_iter().find(|other| *other != mode).unwrap();
        let misaddressed = [(other_mode, ID, 0), (mode, SignerId([2; 16]), 0), (mode, ID, 1)].map(
            |(mode, id, index)| oracle.reply(&oracle::request(mode, Turn { id, index })).unwrap(),
        );
        let changed = [0, 1, good.len() - 65, good.len() - 1].map(|at| flipped(&good, at));
        for reply in misaddressed.iter().chain(&changed).chain([&Vec::new()]) {
            assert_eq!(verifier.verify(&["a"], &signature, reply), Err(BadReply));
        }
        assert_eq!(oracle.reply(&request).unwrap(), good, "whatever it was asked in between");
    }
    for (at, value) in [(0, 2), (1, 0), (1, 4)] {
        let mut request = oracle::request(Mode::La, Turn { id: ID, index: 0 });
        request[at] = value;
        assert_eq!(oracle.reply(&request), Err(Malformed));
    }
}

#[test]
fn a_reply_holds_nothing_that_a_signature_shows() {
    let signature = first(Mode::Hybrid, &["a"]);
    let request = verifier(Mode::Hybrid, ID).request(&signature).unwrap();
    let reply = Oracle::new(&master()).reply(&request).unwrap();
    assert!(!reply[1..].chunks(32).any(|public| signature[8..].chunks(32).any(|it| it == public)));
}

#[test]
fn a_hybrid_s_half_is_no_signature_and_fits_no_other() {
    let [ours, other] = ["a", "b"].map(|message| first(Mode::Hybrid, &[message]));
    let digest = la::digest(Turn { id: ID, index: 0 }, &["a"]);
    assert_eq!(verdict(Mode::Hybrid, &["a"], &ours[..72]), Err(Malformed));
    assert_eq!(verdict(Mode::La, &["a"], &ours[..72]), Err(Forged));

    let (half, mut verifier) = ([&ours[..8], &ours[72..]].concat(), verifier(Mode::Pq, ID));
    let reply = Oracle::new(&master()).reply(&verifier.request(&half).unwrap()).unwrap();
    let message = signer::hybrid_message(&ours[8..72], &digest);
    assert_eq!(verifier.verify(&[message], &half, &reply), Err(Forged));

    for batch in ["a", "b"] {
        let mixed = [&ours[..72], &other[72..]].concat();
        assert_eq!(verdict(Mode::Hybrid, &[batch], &mixed), Err(Forged));
    }
    // What a forger who has broken only the PQ half could make.
    let (signer, mut forged) = (master().signer(Mode::Hybrid, ID), other.clone());
    let message = signer::hybrid_message(&other[8..72], &digest);
    pq::sign(&signer.pq, signer.turn, &message, &mut forged[72..]);
    assert_eq!(verdict(Mode::Hybrid, &["a"], &forged), Err(Forged));
}

#[test]
fn a_crash_between_storing_and_release_reuses_no_index() {
    for mode in MODES {
        let (mut signer, mut disk) = (master().signer(mode, ID), [0; _]);
        let crash = |state: &State| {
            disk = *state;
            false
        };
        assert_eq!(signer.sign(&["lost"], crash).err(), Some(NotStored));
        for mut signer in [Signer::from_bytes(&disk).unwrap(), signer] {
            assert_eq!(verdict(mode, &["a"], &sign(&mut signer, &["a"])), Ok(1));
        }
    }
}

#[test]
fn stored_keys_read_back_and_nothing_else_does() {
    let (master, state) = (master().to_bytes(), master().signer(Mode::Hybrid, ID).to_bytes());
    assert_eq!(MasterKey::from_bytes(&*master).unwrap().to_bytes(), master);
    assert_eq!(Signer::from_bytes(&*state).unwrap().to_bytes(), state);
    for other in [&flipped(&*state, 0), &state[..89], &[&state[..], &[0]].concat(), &*master] {
        assert_eq!(Signer::from_bytes(other).err(), Some(Malformed));
    }
    for other in [&flipped(&*master, 0), &master[..32], &*state] {
        assert_eq!(MasterKey::from_bytes(other).err(), Some(Malformed));
    }
}

#[test]
fn indices_are_the_stream_s_bits_ten_at_a_time() {
    let turn = Turn { id: ID, index: 5 };
    let block =
        |counter| hash::hash("idx", &[&ID.0, &5u64.to_be_bytes(), &[9; 32], b"a", &[counter]]);
    let stream = [0, 1, 2].map(block).concat();
    let bit = |at: usize| u16::from(stream[at / 8] >> (7 - at % 8) & 1);
    let expected = (0..64).map(|place| (0..10).fold(0, |bits, at| 2 * bits + bit(10 * place + at)));
    assert!(pq::indices(turn, &[9; 32], b"a").eq(expected));
}
