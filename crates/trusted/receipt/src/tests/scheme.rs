//! What the scheme refuses.

use protocol::{Bytes, wire};

use super::*;
use crate::VerifyingKey;
use crate::curve::{G1, G2};

#[test]
fn a_signature_is_for_its_digest_slot_and_key_alone() {
    let (key, stranger) = (key(), SigningKey::from_seed(&[2; 32]));
    let public = key.verifying_key();
    // The last is past the group's order.
    for digest in [Digest([0; 32]), DIGEST, Digest([0xff; 32])] {
        let signature = sign(&key, &digest);
        assert!(public.verifies(&digest, &signature));
        for at in [0, 16, 31] {
            let mut other = digest;
            other.0[at] ^= 0x40;
            assert!(!public.verifies(&other, &signature));
        }
        assert!(!public.verifies(&digest, &Signature { index: Bytes([0; 8]), ..signature }));
        assert!(!stranger.verifying_key().verifies(&digest, &signature));
        assert_eq!(wire::decode(&wire::encode(&signature)), Some(signature));
    }
}

#[test]
fn a_subkey_that_is_dropped_swapped_or_from_another_slot_spoils_it() {
    let key = key();
    let (slot, other) = (key.slot().unwrap(), key.slot().unwrap());
    let verifies = |change: &dyn Fn(&mut Vec<G1>)| {
        let mut subkeys = copy(&slot).read(&DIGEST);
        change(&mut subkeys.chosen);
        key.verifying_key().verifies(&DIGEST, &subkeys.sum())
    };
    assert!(verifies(&|chosen| assert_eq!(chosen.len(), 128)));
    assert!(!verifies(&|chosen| drop(chosen.pop())));
    // The first digit is 3, and so is the fifth.
    assert!(verifies(&|chosen| chosen[0] = slot.subkeys[0][3].clone()));
    assert!(!verifies(&|chosen| chosen[0] = slot.subkeys[0][2].clone()));
    assert!(!verifies(&|chosen| chosen[0] = slot.subkeys[4][3].clone()));
    assert!(!verifies(&|chosen| chosen[0] = other.subkeys[0][3].clone()));
}

fn encoding<const N: usize>(flags: u8, x: u8) -> [u8; N] {
    let mut bytes = [0; N];
    (bytes[0], bytes[N - 1]) = (flags, x);
    bytes
}

#[test]
fn points_off_the_subgroup_and_the_identity_are_refused() {
    use blst::{min_pk, min_sig};
    let on_curve = |x| min_pk::PublicKey::uncompress(&encoding::<48>(0x80, x)).is_ok();
    let on_twist = |x| min_sig::PublicKey::uncompress(&encoding::<96>(0x80, x)).is_ok();
    let (x1, x2) = ((1..).find(|x| on_curve(*x)).unwrap(), (1..).find(|x| on_twist(*x)).unwrap());
    let (key, signature) = (key().verifying_key(), sign(&key(), &DIGEST));
    for z in [encoding(0xc0, 0), encoding(0x80, x1), [0x9f; 48], [0; 48]] {
        assert!(G1::decode(&z).is_none());
        assert!(!key.verifies(&DIGEST, &Signature { z: Bytes(z), ..signature }));
    }
    for point in [encoding(0xc0, 0), encoding(0x80, x2), [0x9f; 96], [0; 96]] {
        assert!(G2::decode(&point).is_none());
        assert!(!key.verifies(&DIGEST, &Signature { y: Bytes(point), ..signature }));
        assert!(!VerifyingKey(Bytes(point)).verifies(&DIGEST, &signature));
    }
}

#[test]
fn a_restart_gives_a_new_slot() {
    let [before, after] = [key(), key()].map(|key| sign(&key, &DIGEST));
    assert!(before.y != after.y && before.index != after.index);
}
