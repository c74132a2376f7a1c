//! The papers' flaws. Each forgery works on their form, and fails on ours.

use std::collections::HashMap;

use aes::Aes128;
use aes::cipher::{BlockCipherDecrypt, BlockCipherEncrypt, KeyInit};
use protocol::Bytes;
use unlock::{Purpose, hash};

use super::*;
use crate::curve::{self, G1, G2, Scalar};
use crate::scheme::{Bases, DIGITS, LOG_DIGITS, masks, random_scalar};

const ZERO: Digest = Digest([0; 32]);
const ONE: Digest = Digest(number(1));

const fn number(value: u8) -> Scalar {
    let mut bytes = [0; 32];
    bytes[0] = value;
    bytes
}

fn z(signature: &Signature) -> G1 {
    G1::decode(&signature.z.0).unwrap()
}

fn ours(message: [u8; 32]) -> Digest {
    Digest::pick(Purpose(message), &[0; 32])
}

/// The papers' digest: the message, permuted under a key that travels with the signature.
fn permuted(key: u8, mut message: [u8; 32]) -> Digest {
    let cipher = Aes128::new(&[key; 16].into());
    message.as_chunks_mut::<16>().0.iter_mut().for_each(|it| cipher.encrypt_block(it.into()));
    Digest(message)
}

fn unpermuted(key: u8, Digest(mut digest): Digest) -> [u8; 32] {
    let cipher = Aes128::new(&[key; 16].into());
    digest.as_chunks_mut::<16>().0.iter_mut().for_each(|it| cipher.decrypt_block(it.into()));
    digest
}

/// From a signature of zero and n·r·U, one of `wanted`.
fn extend(zero: &Signature, unit: &G1, wanted: &Digest) -> Signature {
    Signature { z: Bytes((&z(zero) + &unit.times(&wanted.0)).encode()), ..*zero }
}

/// A signature of zero from the first slot, and what would be n·r·U if the second were the same.
fn read_both([first, second]: [Slot; 2]) -> (Signature, G1) {
    let zero = first.read(&ZERO).sum();
    (zero, &z(&second.read(&ONE).sum()) + &-z(&zero))
}

#[test]
fn a_permutation_lets_a_forger_choose_another_key_and_message() {
    let (key, message) = (key(), [7; 32]);
    let forged = unpermuted(2, permuted(1, message));
    assert_ne!(forged, message);
    assert!(key.verifying_key().verifies(&permuted(2, forged), &sign(&key, &permuted(1, message))));

    let forged = unpermuted(2, ours(message));
    assert!(!key.verifying_key().verifies(&ours(forged), &sign(&key, &ours(message))));
}

/// 32 bits here, for the papers' 64 and 128.
#[test]
fn a_short_digest_collides() {
    let short = |message| {
        let mut digest = ours(message);
        digest.0[4..].fill(0);
        digest
    };
    let (key, mut seen) = (key(), HashMap::new());
    let mut messages = (0u32..).map(|count| hash("message", &[&count.to_be_bytes()]));
    let (signed, forged) =
        messages.find_map(|it| Some((seen.insert(short(it).0, it)?, it))).unwrap();
    assert!(key.verifying_key().verifies(&short(forged), &sign(&key, &short(signed))));
    assert!(!key.verifying_key().verifies(&ours(forged), &sign(&key, &ours(signed))));
}

#[test]
fn with_shared_bases_a_double_read_forges_in_every_slot() {
    let key = key();
    let public = key.verifying_key();
    // They sign i·4ⁿ + B, under one U and T.
    let shared = |index: u8| {
        let Bases { u, t } = public.bases(0);
        Bases { t: &t + &u.shifted(2 * DIGITS).times(&number(index)), u }
    };
    let forge_in_the_next = |slot: Slot| {
        let (zero, unit) = read_both([copy(&slot), slot]);
        let here = extend(&zero, &unit, &DIGEST);
        let index = Bytes(u64::from_be_bytes(here.index.0).wrapping_add(1).to_be_bytes());
        let z = Bytes((&z(&here) + &unit.shifted(2 * DIGITS)).encode());
        (here, Signature { index, z, ..here })
    };
    let theirs = key.slot_from(5, &shared(5), &random_scalar().unwrap(), &masks().unwrap());
    assert!(public.verifies_with(&shared(6), &DIGEST, &forge_in_the_next(theirs).1));

    let (here, next) = forge_in_the_next(key.slot().unwrap());
    assert!(public.verifies(&DIGEST, &here), "which is why a slot is read once");
    assert!(!public.verifies(&DIGEST, &next));
    assert!(!public.verifies(&DIGEST, &Signature { index: next.index, ..here }));
}

#[test]
fn without_masks_one_read_forges() {
    let key = key();
    let public = key.verifying_key();
    let forges = |slot: Slot| {
        let leaked = slot.read(&ONE);
        let unit = &leaked.chosen[0] + &-leaked.chosen[1].clone();
        public.verifies(&Digest(number(200)), &extend(&leaked.sum(), &unit, &Digest(number(199))))
    };
    let none = vec![G1::default(); DIGITS];
    assert!(forges(key.slot_from(0, &public.bases(0), &random_scalar().unwrap(), &none)));
    assert!(!forges(key.slot().unwrap()));
}

#[test]
fn a_slot_that_is_derived_can_be_rolled_back_and_one_with_a_repeated_number_cannot() {
    let key = key();
    let public = key.verifying_key();
    let forges = |r: &dyn Fn() -> Scalar| {
        let slots = [(); 2].map(|()| key.slot_from(0, &public.bases(0), &r(), &masks().unwrap()));
        let (zero, unit) = read_both(slots);
        public.verifies(&DIGEST, &extend(&zero, &unit, &DIGEST))
    };
    assert!(forges(&|| *curve::reduce(b"derived from the key and the slot's number")));
    assert!(!forges(&|| *random_scalar().unwrap()));
}

/// No form stops this. It gives new bytes, and never a new nonce or result.
#[test]
fn a_signature_can_be_made_to_look_new() {
    let key = key();
    let (public, bases) = (key.verifying_key(), key.verifying_key().bases(0));
    let signature = key.slot_from(0, &bases, &number(5), &masks().unwrap()).read(&DIGEST).sum();
    let z = &z(&signature) + &bases.point(&DIGEST).shifted(LOG_DIGITS);
    let y = Bytes(G2::of(&number(5 + 1)).encode());
    let again = Signature { y, z: Bytes(z.encode()), ..signature };
    assert!(again != signature && public.verifies(&DIGEST, &again));
    assert!(!public.verifies(&ONE, &again));
}

/// That form shows x = s·n·W and (s + u)·(y, z), where u is a hash of the message and x.
#[test]
fn leaked_subkeys_forge_the_uncompressed_form() {
    let key = key();
    let (public, bases) = (key.verifying_key(), key.verifying_key().bases(0));
    let w = public.w().shifted(LOG_DIGITS);
    // Small, so that the test can multiply them without a field.
    let (r, s) = (1, 100);
    let challenge = |message: &[u8; 32], x: &G1| hash("u", &[message, &x.encode()])[0] % 128;
    let forges = |signed: Digest, digest_of: &dyn Fn([u8; 32]) -> Digest| {
        let leaked = key.slot_from(0, &bases, &number(r), &masks().unwrap()).read(&signed);
        let (forged, x) = (unpermuted(2, signed), w.times(&number(s)));
        let u = challenge(&forged, &x);
        let (y, z) = (G2::of(&number(r * (s + u))), z(&leaked.sum()).times(&number(s + u)));
        curve::pairings_cancel([
            (&-z, &G2::generator()),
            (&(&x + &w.times(&number(u))), &G2::decode(&public.0.0).unwrap()),
            (&bases.point(&digest_of(forged)).shifted(LOG_DIGITS), &y),
        ])
    };
    assert!(forges(permuted(1, [7; 32]), &|message| permuted(2, message)));
    assert!(!forges(ours([7; 32]), &ours));
}
