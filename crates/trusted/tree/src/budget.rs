//! What a program may add to its tree. Whatever is still as it was packed costs nothing.

use std::borrow::Cow;

use crate::{Error, Result};

/// The heap that a node or a name takes in the tree's maps, at their emptiest.
pub const RECORD: usize = 256;

pub struct Budget {
    limit: usize,
    pub used: usize,
    pub ran_out: bool,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0, ran_out: false }
    }

    /// Refuses unless `more` could be spent.
    pub fn afford(&mut self, more: usize) -> Result {
        if more <= self.limit.saturating_sub(self.used) { Ok(()) } else { Err(self.refuse()) }
    }

    pub fn refuse(&mut self) -> Error {
        self.ran_out = true;
        Error::NoSpace
    }
}

/// The cost of a name that the program made. Two maps hold it.
pub fn of_name(name: &[u8]) -> usize {
    RECORD + 2 * name.len()
}

/// What `cost` says of `bytes`, unless they lie in the package.
#[expect(clippy::ptr_arg, reason = "the answer depends on who owns the bytes")]
pub fn paid(bytes: &Cow<[u8]>, cost: fn(&[u8]) -> usize) -> usize {
    if let Cow::Owned(bytes) = bytes { cost(bytes) } else { 0 }
}
