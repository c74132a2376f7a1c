//! LA-HASES: Schnorr on ristretto255, where the oracle does the signer's curve arithmetic.

use curve25519_dalek::Scalar;
#[cfg(feature = "oracle")]
use curve25519_dalek::ristretto::{CompressedRistretto, RistrettoPoint};
use zeroize::Zeroizing;

use crate::hash::{Hash, hash, scalar};
use crate::keys::Turn;

/// A tag is the Schnorr response s, then the value x that randomises its challenge e.
pub const TAG_LEN: usize = 64;
/// A commitment is the public key Y, then the nonce's point R.
#[cfg(feature = "oracle")]
pub const COMMITMENT_LEN: usize = 64;

/// The batch's digest, D. It is a hash chain: a sum over the messages would fall to Wagner's search.
pub fn digest(turn: Turn, batch: &[impl AsRef<[u8]>]) -> Hash {
    let start = hash("start", &[&turn.id.0, &turn.index.to_be_bytes()]);
    let end = batch.iter().fold(start, |chain, message| hash("link", &[&chain, message.as_ref()]));
    hash("end", &[&(batch.len() as u64).to_be_bytes(), &end])
}

pub fn sign(key: &Scalar, turn: Turn, digest: &Hash) -> [Hash; 2] {
    let x = hash("x", &[key.as_bytes(), &turn.index.to_be_bytes()]);
    let product = Zeroizing::new(challenge(turn, &x, digest) * key);
    [(*nonce(key, turn) - *product).to_bytes(), x]
}

#[cfg(feature = "oracle")]
pub fn commitment(key: &Scalar, turn: Turn) -> [Hash; 2] {
    [key, &nonce(key, turn)].map(|secret| RistrettoPoint::mul_base(secret).compress().0)
}

/// Whether s is reduced, and R = s·G + e·Y.
#[cfg(feature = "oracle")]
pub fn verifies(commitment: &[u8], turn: Turn, digest: &Hash, tag: &[u8]) -> bool {
    let ([y, r], [s, x]) = (commitment.as_chunks().0, tag.as_chunks().0) else { return false };
    let (y, s) = (CompressedRistretto(*y).decompress(), Scalar::from_canonical_bytes(*s));
    y.zip(s.into_option()).is_some_and(|(y, s)| {
        let e = challenge(turn, x, digest);
        RistrettoPoint::vartime_double_scalar_mul_basepoint(&e, &y, &s).compress().0 == *r
    })
}

pub fn challenge(turn: Turn, x: &Hash, digest: &Hash) -> Scalar {
    scalar("e", &[&turn.id.0, &turn.index.to_be_bytes(), x, digest])
}

fn nonce(key: &Scalar, turn: Turn) -> Zeroizing<Scalar> {
    scalar("r", &[key.as_bytes(), &turn.index.to_be_bytes()]).into()
}
