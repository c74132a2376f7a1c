//! Stands in for the system's generator, so that every test repeats exactly.

use std::cell::RefCell;

use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};

thread_local! {
    static RNG: RefCell<Option<StdRng>> = RefCell::new(Some(rng()));
}

pub fn rng() -> StdRng {
    StdRng::seed_from_u64(2005)
}

pub fn fill(out: &mut [u8]) -> Result<(), ()> {
    RNG.with_borrow_mut(|rng| rng.as_mut().map(|rng| rng.fill_bytes(out)).ok_or(()))
}

/// Runs `f` with a generator that always fails.
pub fn broken<T>(f: impl FnOnce() -> T) -> T {
    let working = RNG.take();
    let result = f();
    RNG.set(working);
    result
}
