//! Multiplying one element by many secret scalars, in constant time.

use std::sync::LazyLock;
use std::{array, mem};

use subtle::{ConditionallySelectable, ConstantTimeEq};

use crate::curve::{G1, Group, Scalar};

/// The generator `g`. The table is 36 KiB.
pub static G: LazyLock<FixedBase<G1, 16>> = LazyLock::new(|| FixedBase::new(G1::generator()));

/// Multiples of an element. A scalar is cut into `ROWS` pieces that share their doublings, and
/// each row has the 16 multiples that a hexadecimal digit of its piece can stand for.
#[derive(Clone)]
pub struct FixedBase<T, const ROWS: usize>(Vec<[T; 16]>);

impl<T: Group, const ROWS: usize> FixedBase<T, ROWS> {
    const PIECE_LEN: usize = size_of::<Scalar>() / ROWS;

    pub fn new(mut base: T) -> Self {
        let mut rows = vec![multiples(&base)];
        for _ in 1..ROWS {
            base = shift(&base, 8 * Self::PIECE_LEN);
            rows.push(multiples(&base));
        }
        Self(rows)
    }

    pub fn times(&self, scalar: &Scalar) -> T {
        let mut sum = T::zero();
        for digit in (0..2 * Self::PIECE_LEN).rev() {
            sum = shift(&sum, 4);
            let bytes = scalar.iter().skip(digit / 2).step_by(Self::PIECE_LEN);
            for (row, byte) in self.0.iter().zip(bytes) {
                sum = sum.plus(&select(row, (byte >> (4 * (digit % 2))) & 0xf));
            }
        }
        sum
    }
}

fn shift<T: Group>(element: &T, bits: usize) -> T {
    (0..bits).fold(element.clone(), |element, _| element.double())
}

fn multiples<T: Group>(base: &T) -> [T; 16] {
    let mut next = T::zero();
    array::from_fn(|_| {
        let after = next.plus(base);
        mem::replace(&mut next, after)
    })
}

/// `row[digit]`, reading every entry so that the cache does not tell which.
fn select<T: Group>(row: &[T; 16], digit: u8) -> T {
    let mut out = T::zero();
    for (index, entry) in (0u8..).zip(row) {
        let wanted = index.ct_eq(&digit);
        for (limb, candidate) in out.as_mut().iter_mut().zip(entry.as_ref()) {
            limb.conditional_assign(candidate, wanted);
        }
    }
    out
}
