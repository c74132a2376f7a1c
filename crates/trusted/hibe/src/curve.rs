//! A safe face on blst, and the crate's only `unsafe`.
//!
//! Everything but [`G2::public_sum`] takes time independent of valid operands. Every element is
//! wiped on drop, so that the rest of the crate need not track which ones are secret.

use std::{ptr, slice};

use blst::*;
use subtle::{Choice, ConstantTimeEq};
use zeroize::{Zeroize, Zeroizing};

const SCALAR_BITS: usize = 255;

/// An integer from 1 to the group order less one, little-endian.
pub type Scalar = [u8; 32];

/// Reduces a big-endian integer, wide enough to leave no bias. Zero becomes one.
pub fn reduce(wide: &[u8; 64]) -> Zeroizing<Scalar> {
    let mut out = blst_scalar::default();
    // SAFETY: the pointer and the length are those of one array.
    let nonzero = unsafe { blst_scalar_from_be_bytes(&mut out, wide.as_ptr(), wide.len()) };
    out.b[0] |= u8::from(!nonzero);
    Zeroizing::new(out.b)
}

/// Whether `bytes` are in a [`Scalar`]'s range.
pub fn is_scalar(bytes: &[u8; 32]) -> bool {
    // SAFETY: the argument is a reference.
    unsafe { blst_sk_check(&blst_scalar { b: *bytes }) }
}

/// What G1, G2 and GT have in common.
pub trait Group: Clone + AsRef<[u64]> + AsMut<[u64]> {
    fn zero() -> Self;
    fn plus(&self, other: &Self) -> Self;
    fn double(&self) -> Self;
}

/// Declares a wrapper that shows its limbs, for masked copies, and wipes them on drop.
macro_rules! element {
    ($name:ident($raw:ty)) => {
        #[derive(Clone)]
        pub struct $name($raw);

        impl AsRef<[u64]> for $name {
            fn as_ref(&self) -> &[u64] {
                let limbs = ptr::from_ref(&self.0).cast();
                // SAFETY: blst's elements are `repr(C)` nests of `u64` arrays, without padding.
                unsafe { slice::from_raw_parts(limbs, size_of::<$raw>() / 8) }
            }
        }

        impl AsMut<[u64]> for $name {
            fn as_mut(&mut self) -> &mut [u64] {
                let limbs = ptr::from_mut(&mut self.0).cast();
                // SAFETY: as in `as_ref`; and no value of a limb is undefined behaviour.
                unsafe { slice::from_raw_parts_mut(limbs, size_of::<$raw>() / 8) }
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                self.as_mut().iter_mut().zeroize();
            }
        }
    };
}

/// Declares a group of curve points, given its encoded length and blst's functions for it.
macro_rules! points {
    ($name:ident($raw:ty), $affine:ty, $len:literal, $generator:ident, $add:ident, $double:ident,
     $equal:ident, $to_affine:ident, $from_affine:ident, $in_group:ident, $serialize:ident,
     $deserialize:ident) => {
        element!($name($raw));

        impl $name {
            pub const LEN: usize = $len;

            pub fn generator() -> Self {
                // SAFETY: blst returns the address of a constant.
                Self(unsafe { *$generator() })
            }

            /// The uncompressed Zcash encoding, which spares the reader a square root.
            pub fn encode(&self) -> Zeroizing<[u8; $len]> {
                let mut out = Zeroizing::new([0; $len]);
                // SAFETY: `out` has the length that blst writes.
                unsafe { $serialize(out.as_mut_ptr(), &self.0) };
                out
            }

            /// Accepts only the canonical encoding of a finite point of the prime-order subgroup.
            pub fn decode(bytes: &[u8]) -> Option<Self> {
                let bytes: &[u8; $len] = bytes.try_into().ok()?;
                // The flags mark infinity, or a compressed point whose second half blst ignores.
                if bytes[0] & 0xe0 != 0 {
                    return None;
                }
                let (mut affine, mut out) = (<$affine>::default(), Self::zero());
                // SAFETY: `bytes` has the length that blst reads; the rest are references.
                unsafe {
                    let status = $deserialize(&mut affine, bytes.as_ptr());
                    $from_affine(&mut out.0, &affine);
                    (status == BLST_ERROR::BLST_SUCCESS && $in_group(&affine)).then_some(out)
                }
            }

            fn affine(&self) -> $affine {
                let mut out = <$affine>::default();
                // SAFETY: the arguments are references.
                unsafe { $to_affine(&mut out, &self.0) };
                out
            }
        }

        impl Group for $name {
            fn zero() -> Self {
                Self(<$raw>::default())
            }

            fn plus(&self, other: &Self) -> Self {
                let mut out = Self::zero();
                // SAFETY: the arguments are references.
                unsafe { $add(&mut out.0, &self.0, &other.0) };
                out
            }

            fn double(&self) -> Self {
                let mut out = Self::zero();
                // SAFETY: the arguments are references.
                unsafe { $double(&mut out.0, &self.0) };
                out
            }
        }

        impl ConstantTimeEq for $name {
            fn ct_eq(&self, other: &Self) -> Choice {
                // SAFETY: the arguments are references.
                u8::from(unsafe { $equal(&self.0, &other.0) }).into()
            }
        }
    };
}

points! {
    G1(blst_p1), blst_p1_affine, 96, blst_p1_generator, blst_p1_add_or_double, blst_p1_double,
    blst_p1_is_equal, blst_p1_to_affine, blst_p1_from_affine, blst_p1_affine_in_g1,
    blst_p1_serialize, blst_p1_deserialize
}
points! {
    G2(blst_p2), blst_p2_affine, 192, blst_p2_generator, blst_p2_add_or_double, blst_p2_double,
    blst_p2_is_equal, blst_p2_to_affine, blst_p2_from_affine, blst_p2_affine_in_g2,
    blst_p2_serialize, blst_p2_deserialize
}
element!(Gt(blst_fp12));

impl G2 {
    pub fn times(&self, scalar: &Scalar) -> Self {
        let mut out = Self::zero();
        // SAFETY: `scalar` holds the bits that blst reads; the rest are references.
        unsafe { blst_p2_mult(&mut out.0, &self.0, scalar.as_ptr(), SCALAR_BITS) };
        out
    }

    pub fn negated(&self) -> Self {
        let mut out = self.clone();
        // SAFETY: the argument is a reference.
        unsafe { blst_p2_cneg(&mut out.0, true) };
        out
    }

    /// `Σ scalar·point`, sharing the doublings. Its timing shows the scalars.
    pub fn public_sum<'a>(terms: impl Iterator<Item = (&'a Self, Scalar)>) -> Self {
        let (points, scalars): (Vec<_>, Vec<_>) = terms.map(|(p, k)| (p.affine(), k)).unzip();
        if points.is_empty() {
            return Self::zero();
        }
        Self(points.mult(scalars.as_flattened(), SCALAR_BITS))
    }
}

impl Gt {
    /// `Σ e(p, q)`, in one Miller loop and one final exponentiation. Meaningless, though
    /// harmless, if a point is at infinity.
    pub fn pairing<const N: usize>(pairs: [(&G1, &G2); N]) -> Self {
        let (ps, qs) = (pairs.map(|(p, _)| p.affine()), pairs.map(|(_, q)| q.affine()));
        let (ps, qs) = (ps.each_ref().map(ptr::from_ref), qs.each_ref().map(ptr::from_ref));
        let (mut miller, mut out) = (Self::zero(), Self::zero());
        // SAFETY: `ps` and `qs` each hold `N` pointers to live points; the rest are references.
        unsafe {
            blst_miller_loop_n(&mut miller.0, qs.as_ptr(), ps.as_ptr(), N);
            blst_final_exp(&mut out.0, &miller.0);
        }
        out
    }

    /// The twelve big-endian coefficients, in tower order.
    pub fn encode(&self) -> Zeroizing<[u8; 576]> {
        let mut out = Zeroizing::new([0; 576]);
        let coefficients = self.0.fp6.iter().flat_map(|c| &c.fp2).flat_map(|c| &c.fp);
        for (bytes, coefficient) in out.as_chunks_mut::<48>().0.iter_mut().zip(coefficients) {
            // SAFETY: `bytes` has the length that blst writes.
            unsafe { blst_bendian_from_fp(bytes.as_mut_ptr(), coefficient) };
        }
        out
    }
}

impl Group for Gt {
    fn zero() -> Self {
        // blst writes this group multiplicatively, and its default is one.
        Self(blst_fp12::default())
    }

    fn plus(&self, other: &Self) -> Self {
        Self(self.0 * other.0)
    }

    fn double(&self) -> Self {
        let mut out = Self::zero();
        // SAFETY: the arguments are references.
        unsafe { blst_fp12_cyclotomic_sqr(&mut out.0, &self.0) };
        out
    }
}
