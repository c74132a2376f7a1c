//! Randomness, from the system.

#[cfg(not(test))]
use getrandom::fill;
use zeroize::Zeroizing;

use crate::Error;
use crate::curve::{self, Scalar};
#[cfg(test)]
use crate::tests::seeded::fill;

pub fn bytes<const N: usize>() -> Result<Zeroizing<[u8; N]>, Error> {
    let mut out = Zeroizing::new([0; N]);
    fill(out.as_mut_slice()).map_err(|_| Error::Randomness)?;
    Ok(out)
}

pub fn scalar() -> Result<Zeroizing<Scalar>, Error> {
    Ok(curve::reduce(&*bytes()?))
}
