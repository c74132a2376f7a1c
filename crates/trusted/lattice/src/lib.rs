//! ML-KEM-768 (FIPS 203) on plain bytes, and the combiner of a hybrid key. Nothing here allocates.

#![no_std]
#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

use ml_kem::{Decapsulate, DecapsulationKey768, EncapsulationKey768, KeyExport};
use sha3::{Digest, Sha3_256};
use zeroize::Zeroizing;

/// The length of a [`PublicKey`].
pub const PUBLIC_KEY: usize = 1184;
/// The length of a [`Ciphertext`].
pub const CIPHERTEXT: usize = 1088;

/// An encapsulation key.
pub type PublicKey = [u8; PUBLIC_KEY];
/// Carries a [`SharedSecret`].
pub type Ciphertext = [u8; CIPHERTEXT];
/// What both ends get.
pub type SharedSecret = Zeroizing<[u8; 32]>;

/// A decapsulation key, which is wiped on drop.
pub struct SecretKey(DecapsulationKey768);

/// One half of a hybrid encapsulation. Each use must fix the length of each field.
pub struct Half<'a> {
    /// The shared secret.
    pub secret: &'a [u8; 32],
    /// What carries it.
    pub ciphertext: &'a [u8],
    /// The public key that it is for.
    pub key: &'a [u8],
}

impl SecretKey {
    /// The key of this seed: FIPS 203's d, and then z.
    pub fn from_seed(seed: &[u8; 64]) -> Self {
        Self(DecapsulationKey768::from_seed((*seed).into()))
    }

    /// A new key, unless there are no random numbers.
    pub fn generate() -> Option<Self> {
        Some(Self::from_seed(&*random()?))
    }

    /// Its public half.
    pub fn public(&self) -> PublicKey {
        self.0.encapsulation_key().to_bytes().into()
    }

    /// A ciphertext that was changed, or is for another key, gives an unrelated secret.
    pub fn decapsulate(&self, ciphertext: &Ciphertext) -> SharedSecret {
        Zeroizing::new(self.0.decapsulate(ciphertext.into()).into())
    }
}

/// A new secret for the holder of `key`. Fails if that is no key, or there are no random numbers.
pub fn encapsulate(key: &PublicKey) -> Option<(Ciphertext, SharedSecret)> {
    // The crate's own way to draw them would panic on a failure.
    let (key, coins) = (EncapsulationKey768::new(key.into()).ok()?, random::<32>()?);
    let (ciphertext, secret) = key.encapsulate_deterministic((&*coins).into());
    Some((ciphertext.into(), Zeroizing::new(secret.into())))
}

/// A secret that is safe while either half is: `UniversalCombiner` of draft-irtf-cfrg-hybrid-kems, on SHA3-256.
pub fn combine(lattice: Half, classical: Half, label: &str) -> SharedSecret {
    let (a, b) = (lattice, classical);
    let fields = [a.secret, b.secret, a.ciphertext, b.ciphertext, a.key, b.key, label.as_bytes()];
    let hash = fields.into_iter().fold(Sha3_256::new(), Digest::chain_update);
    Zeroizing::new(hash.finalize().into())
}

fn random<const N: usize>() -> Option<Zeroizing<[u8; N]>> {
    let mut bytes = Zeroizing::new([0; N]);
    getrandom::fill(&mut *bytes).ok().map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_key_and_ciphertext_give_the_secret() {
        let [ours, other] = [(); 2].map(|()| SecretKey::generate().unwrap());
        let (mut ciphertext, secret) = encapsulate(&ours.public()).unwrap();
        assert!(ours.decapsulate(&ciphertext) == secret);
        assert!(other.decapsulate(&ciphertext) != secret);
        assert!(encapsulate(&ours.public()).unwrap().1 != secret);
        ciphertext[0] ^= 1;
        assert!(ours.decapsulate(&ciphertext) != secret);
    }

    #[test]
    fn a_key_with_a_coefficient_past_the_modulus_is_refused() {
        assert!(encapsulate(&[0xff; _]).is_none());
    }

    #[test]
    fn the_combiner_hashes_both_secrets_then_both_ciphertexts_then_both_keys() {
        let lattice = Half { secret: &[b'a'; 32], ciphertext: b"c", key: b"e" };
        let classical = Half { secret: &[b'b'; 32], ciphertext: b"d", key: b"f" };
        let expected = Sha3_256::digest([&[b'a'; 32][..], &[b'b'; 32], b"cdefg"].concat());
        assert_eq!(combine(lattice, classical, "g")[..], expected[..]);
    }
}
