use std::sync::LazyLock;

use bellerophon_surname::{PKCS1_PAD, RsaKey, RsaToken, Surnaming};
use crypto_bigint::{U256, U3072};
use rsa::PrivateKey;
use rsa::pkcs8::{EncodePrivateKey, LineEnding};
use rsa::rand_core::UnwrapErr;
use sha2::{Digest, Sha256};

static AUTHOR: LazyLock<RsaKey> = LazyLock::new(RsaKey::generate);
const MESSAGE: &[u8] = b"an enclave";

fn token([modulus, signature, q1, q2]: [U3072; 4]) -> RsaToken {
    let [modulus, signature, q1, q2] =
        [modulus, signature, q1, q2].map(|it| it.to_le_bytes().into());
    RsaToken { modulus, signature, q1, q2 }
}

fn numbers(RsaToken { modulus, signature, q1, q2 }: RsaToken) -> [U3072; 4] {
    [modulus, signature, q1, q2].map(|it| U3072::from_le_slice(&it))
}

fn has_a_name(numbers: [U3072; 4]) -> bool {
    RsaKey::surname(MESSAGE, &token(numbers)).is_some()
}

#[test]
fn it_names_its_author() {
    crate::names_its_author(&*AUTHOR, &RsaKey::generate());
}

#[test]
fn a_quotient_that_is_off_by_one_gives_no_name() {
    let good = numbers(AUTHOR.authorize(MESSAGE).unwrap());
    for quotient in [2, 3] {
        for change in [U3072::ONE, U3072::MAX] {
            let mut changed = good;
            changed[quotient] = good[quotient].wrapping_add(&change);
            assert!(!has_a_name(changed));
        }
    }
}

#[test]
fn a_signature_must_lie_between_zero_and_the_modulus() {
    let (n, zero, one) = (U3072::from_le_slice(&AUTHOR.modulus()), U3072::ZERO, U3072::ONE);
    assert!(has_a_name([n, one, zero, zero]));
    assert!(!has_a_name([n, zero, zero, zero]));
    assert!(!has_a_name([n, n, n, zero]));
    // The same residue as the first, with its true quotients.
    assert!(!has_a_name([n, n + one, n + one + one, one]));
}

/// Its low half alone would pass for a residue.
#[test]
fn a_remainder_with_a_high_half_gives_no_name() {
    let (zero, s) = (U3072::ZERO, (U3072::ONE << 1100) + U3072::ONE);
    assert!(!has_a_name([U3072::MAX, s, zero, zero]));
}

#[test]
fn a_short_modulus_gives_no_name() {
    let with = |n| has_a_name([n, U3072::ONE, U3072::ZERO, U3072::ZERO]);
    assert_eq!([0, 1, 1024].map(|shift| with(U3072::MAX >> shift)), [true, false, false]);
}

#[test]
fn a_bad_signature_with_true_quotients_gets_another_pad() {
    let good = AUTHOR.authorize(MESSAGE).unwrap();
    let id = RsaKey::surname(b"another enclave", &good).unwrap();
    assert_eq!(id.modulus_hash, AUTHOR.id().modulus_hash);
    assert_ne!(id.pad, PKCS1_PAD);
}

#[test]
fn arithmetic_that_wraps_lets_anyone_forge() {
    let wanted =
        U3072::from_be_slice(&PKCS1_PAD) + U256::from_be_slice(&Sha256::digest(MESSAGE)).resize();
    let wrapping_verifier = |[n, s, q1, q2]: [U3072; 4]| {
        let square = s.wrapping_mul(&s).wrapping_sub(&q1.wrapping_mul(&n));
        let cube = s.wrapping_mul(&square).wrapping_sub(&q2.wrapping_mul(&n));
        [s, square, cube].iter().all(|it| U3072::ZERO < *it && *it < n) && cube == wanted
    };
    assert!(wrapping_verifier(numbers(AUTHOR.authorize(MESSAGE).unwrap())));

    let n = U3072::from_le_slice(&AUTHOR.modulus());
    let inverse = n.invert_mod2k_vartime(U3072::BITS).unwrap();
    let q2 = U3072::from(8u8).wrapping_sub(&wanted).wrapping_mul(&inverse);
    let forged = [n, U3072::from(2u8), U3072::ZERO, q2];
    assert!(wrapping_verifier(forged));
    assert!(!has_a_name(forged));
}

#[test]
fn only_a_key_of_3072_bits_with_exponent_3_is_read() {
    assert_eq!(RsaKey::from_pem(&AUTHOR.to_pem()).unwrap().id(), AUTHOR.id());
    let mut random = UnwrapErr(getrandom::SysRng);
    for (bits, exponent) in [(2048, 3u32), (3072, 65_537)] {
        let key = PrivateKey::new_with_exp(&mut random, bits, exponent.into()).unwrap();
        assert!(RsaKey::from_pem(&key.to_pkcs8_pem(LineEnding::LF).unwrap()).is_none());
    }
}
