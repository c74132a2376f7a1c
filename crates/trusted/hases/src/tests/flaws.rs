//! The flaws of the paper and its prototype. Each forgery works on their form, and fails on ours.

use std::collections::{BTreeSet, HashMap};
use std::string::{String, ToString};
use std::{format, vec};

use curve25519_dalek::Scalar;

use super::*;
use crate::hash::{Hash, hash};
use crate::keys::Turn;

const FIRST: Turn = Turn { id: ID, index: 0 };

/// k = 3 here, for the prototype's 16.
#[test]
fn without_a_salt_two_messages_that_were_chosen_show_the_same_secrets() {
    let shown = |rho: &Hash, message: &str| {
        BTreeSet::from_iter(pq::indices(FIRST, rho, message.as_bytes()).take(3))
    };
    let (unsalted, mut seen) = ([0; 32], HashMap::new());
    let twins = |it: String| Some((seen.insert(shown(&unsalted, &it), it.clone())?, it));
    let (signed, forged) = (0..).map(|number: u32| number.to_string()).find_map(twins).unwrap();
    assert!(signed != forged && shown(&unsalted, &forged).is_subset(&shown(&unsalted, &signed)));

    let signature = sign(&mut master().signer(Mode::Pq, ID), &[&signed]);
    let rho = signature[8..].first_chunk().unwrap();
    assert!(!shown(rho, &forged).is_subset(&shown(rho, &signed)));
    assert_eq!(verdict(Mode::Pq, &[&forged], &signature), Err(Error::Forged));
    let other_key = sign(&mut MasterKey::new([8; 32]).signer(Mode::Pq, ID), &[&signed]);
    assert_ne!(other_key[8..40], signature[8..40], "nobody can know ρ in advance");
}

/// A sum, and the choice from each list that makes it.
type Candidate = (i64, Vec<u16>);

/// Wagner's search: one entry of each list, such that the sum is as near to zero as it can find.
fn wagner(lists: &[Vec<Candidate>]) -> Vec<Candidate> {
    if let [only] = lists {
        return only.clone();
    }
    let (left, mut right) = (wagner(&lists[..lists.len() / 2]), wagner(&lists[lists.len() / 2..]));
    right.sort();
    let mut sums = Vec::new();
    for (value, choices) in &left {
        let at = right.partition_point(|(other, _)| *other < -value);
        for (other, more) in &right[at.saturating_sub(1)..right.len().min(at + 1)] {
            sums.push((value + other, [&choices[..], more].concat()));
        }
    }
    sums.sort_by_key(|(sum, _)| sum.abs());
    sums.truncate(left.len());
    sums
}

/// Modulo a prime of 61 bits, for the curve's 253. s and R stay the same whenever e does.
#[test]
fn a_challenge_that_is_a_sum_falls_to_wagner_s_search() {
    const Q: i64 = (1 << 61) - 1;
    let centred = |value: i64| (value + Q / 2).rem_euclid(Q) - Q / 2;
    let honest = vec!["21.5"; 64];
    let signature = sign(&mut master().signer(Mode::La, ID), &honest);
    let x: &Hash = signature.last_chunk().unwrap();
    let short = |hash: &[u8]| centred(i64::from_le_bytes(*hash.first_chunk().unwrap()) >> 3);
    let part = |place: usize, message: &str| {
        short(&hash("part", &[x, &[place as u8], message.as_bytes()]))
    };
    let theirs = |batch: &[&str]| {
        batch
            .iter()
            .enumerate()
            .fold(0, |sum, (place, message)| centred(sum + part(place, message)))
    };
    let ours =
        |batch: &[&str]| short(la::challenge(FIRST, x, &la::digest(FIRST, batch)).as_bytes());

    let false_readings = Vec::from_iter((0..2048).map(|number| format!("99.{number}")));
    let list = |place| {
        let offset = |(at, message): (u16, &String)| {
            (centred(part(place, message) - part(place, "21.5")), vec![at])
        };
        Vec::from_iter((0..).zip(&false_readings).map(offset))
    };
    let (_, choices) = &wagner(&Vec::from_iter((0..64).map(list)))[0];
    let forged = Vec::from_iter(choices.iter().map(|at| &false_readings[*at as usize][..]));
    assert_eq!(theirs(&forged), theirs(&honest));
    assert_ne!(ours(&forged), ours(&honest));
    assert_eq!(verdict(Mode::La, &forged, &signature), Err(Error::Forged));
}

#[test]
fn a_signer_that_is_rolled_back_gives_its_la_key_away() {
    let forges = |stores: bool| {
        let mut disk = *master().signer(Mode::La, ID).to_bytes();
        let [(s, e), (other_s, other_e)] = ["a", "b"].map(|message| {
            let mut signer = Signer::from_bytes(&disk).unwrap();
            let turn = signer.turn;
            let store = |state: &State| {
                disk = if stores { *state } else { disk };
                true
            };
            let tag = signer.sign(&[message], store).unwrap();
            let [s, x] = tag[8..].as_chunks().0 else { panic!() };
            (
                Scalar::from_bytes_mod_order(*s),
                la::challenge(turn, x, &la::digest(turn, &[message])),
            )
        });
        let la = ((s - other_s) * (other_e - e).invert()).into();
        let mut thief =
            Signer { mode: Mode::La, turn: Turn { id: ID, index: 99 }, pq: [0; 32].into(), la };
        verdict(Mode::La, &["forged"], &sign(&mut thief, &["forged"])).is_ok()
    };
    assert!(forges(false));
    assert!(!forges(true));
}

#[test]
fn a_commitment_that_nobody_vouches_for_verifies_anything() {
    let forger = MasterKey::new([9; 32]);
    for mode in [Mode::Pq, Mode::La] {
        let signature = sign(&mut forger.signer(mode, ID), &["forged"]);
        let reply = Oracle::new(&forger).reply(&oracle::request(mode, FIRST)).unwrap();
        let (commitment, rest) = (&reply[1..reply.len() - 64], &signature[8..]);
        assert!(match mode {
            Mode::Pq => pq::verifies(commitment, FIRST, b"forged", rest),
            _ => la::verifies(commitment, FIRST, &la::digest(FIRST, &["forged"]), rest),
        });
        assert_eq!(
            verifier(mode, ID).verify(&["forged"], &signature, &reply),
            Err(Error::BadReply)
        );
    }
}

#[test]
fn a_stolen_state_signs_for_the_past_only_in_la_mode() {
    let backdates = |mode| {
        let mut signer = master().signer(mode, ID);
        sign(&mut signer, &["a"]);
        let mut thief = Signer::from_bytes(&*signer.to_bytes()).unwrap();
        thief.turn.index = 0;
        verdict(mode, &["forged"], &sign(&mut thief, &["forged"]))
    };
    assert_eq!(MODES.map(backdates), [Err(Error::Forged), Ok(0), Err(Error::Forged)]);
}
