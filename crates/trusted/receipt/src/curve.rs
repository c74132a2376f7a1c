//! The little of blst that the scheme needs, and the crate's only `unsafe`.

use std::ops::{Add, Neg};
use std::ptr;

use blst::*;
use zeroize::{Zeroize, Zeroizing};

/// A little-endian integer.
pub type Scalar = [u8; 32];

const DOMAIN: &[u8] = b"BELLEROPHON-RECEIPT-V01-with-BLS12381G1_XMD:SHA-256_SSWU_RO_";

/// Wiped on drop, since keys and subkeys are in this group.
#[derive(Clone, Default)]
pub struct G1(blst_p1);

/// Never wiped, since only public values are in this group.
#[derive(Clone)]
pub struct G2(blst_p2_affine);

/// Reduces an integer that is wide enough to leave no bias. Zero becomes one.
pub fn reduce(wide: &[u8]) -> Zeroizing<Scalar> {
    let mut out = blst_scalar::default();
    // SAFETY: the pointer and the length are those of one slice.
    let nonzero = unsafe { blst_scalar_from_be_bytes(&mut out, wide.as_ptr(), wide.len()) };
    out.b[0] |= u8::from(!nonzero);
    Zeroizing::new(out.b)
}

impl G1 {
    pub fn generator() -> Self {
        // SAFETY: blst returns the address of a constant.
        Self(unsafe { *blst_p1_generator() })
    }

    /// Hashes to the curve, by RFC 9380.
    pub fn hash(message: &[u8; 32]) -> Self {
        let (mut out, (domain, length)) = (Self::default(), (DOMAIN.as_ptr(), DOMAIN.len()));
        // SAFETY: each pointer goes with the length of its own slice; the last is optional.
        unsafe {
            blst_hash_to_g1(&mut out.0, message.as_ptr(), 32, domain, length, ptr::null(), 0)
        };
        out
    }

    /// Multiplies by `scalar`, in constant time.
    pub fn times(&self, scalar: &Scalar) -> Self {
        let mut out = Self::default();
        // SAFETY: `scalar` holds the bits that blst reads; the rest are references.
        unsafe { blst_p1_mult(&mut out.0, &self.0, scalar.as_ptr(), 256) };
        out
    }

    /// Times 2 to the power of `bits`.
    pub fn shifted(&self, bits: usize) -> Self {
        (0..bits).fold(self.clone(), |point, _| &point + &point)
    }

    pub fn encode(&self) -> [u8; 48] {
        let mut out = [0; 48];
        // SAFETY: `out` has the length that blst writes.
        unsafe { blst_p1_compress(out.as_mut_ptr(), &self.0) };
        out
    }

    /// Takes only the canonical encoding of a point of the prime-order subgroup, and not its identity.
    pub fn decode(bytes: &[u8; 48]) -> Option<Self> {
        let point = min_pk::PublicKey::key_validate(bytes).ok()?;
        let mut out = Self::default();
        // SAFETY: the arguments are references.
        unsafe { blst_p1_from_affine(&mut out.0, &point.into()) };
        Some(out)
    }

    fn affine(&self) -> blst_p1_affine {
        let mut out = blst_p1_affine::default();
        // SAFETY: the arguments are references.
        unsafe { blst_p1_to_affine(&mut out, &self.0) };
        out
    }
}

impl Add for &G1 {
    type Output = G1;

    fn add(self, other: Self) -> G1 {
        let mut out = G1::default();
        // SAFETY: the arguments are references.
        unsafe { blst_p1_add_or_double(&mut out.0, &self.0, &other.0) };
        out
    }
}

impl Neg for G1 {
    type Output = Self;

    fn neg(mut self) -> Self {
        // SAFETY: the argument is a reference.
        unsafe { blst_p1_cneg(&mut self.0, true) };
        self
    }
}

impl Drop for G1 {
    fn drop(&mut self) {
        let blst_p1 { x, y, z } = &mut self.0;
        [x, y, z].into_iter().for_each(|coordinate| coordinate.l.zeroize());
    }
}

impl G2 {
    pub fn generator() -> Self {
        // SAFETY: blst returns the address of a constant.
        Self(unsafe { *blst_p2_affine_generator() })
    }

    /// The generator times `scalar`, in constant time.
    pub fn of(scalar: &Scalar) -> Self {
        let (mut point, mut out) = (blst_p2::default(), blst_p2_affine::default());
        // SAFETY: `scalar` holds the bits that blst reads; the rest are references or a constant.
        unsafe {
            blst_p2_mult(&mut point, blst_p2_generator(), scalar.as_ptr(), 256);
            blst_p2_to_affine(&mut out, &point);
        }
        Self(out)
    }

    pub fn encode(&self) -> [u8; 96] {
        min_sig::PublicKey::from(self.0).compress()
    }

    /// As [`G1::decode`].
    pub fn decode(bytes: &[u8; 96]) -> Option<Self> {
        min_sig::PublicKey::key_validate(bytes).ok().map(|point| Self(point.into()))
    }
}

/// Whether the pairings multiply to one. They share one Miller loop and one final exponentiation.
pub fn pairings_cancel(pairs: [(&G1, &G2); 3]) -> bool {
    let (ps, qs) = (pairs.map(|(p, _)| p.affine()), pairs.map(|(_, q)| q.0));
    blst_fp12::miller_loop_n(&qs, &ps).final_exp() == blst_fp12::default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reducing_changes_no_small_number_but_zero() {
        assert_eq!([0, 1, 2].map(|number| reduce(&[number])[0]), [1, 1, 2]);
    }
}
