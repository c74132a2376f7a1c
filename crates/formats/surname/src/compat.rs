//! The first release's methods, whose errors have no type.

use std::path::Path;

use failure::Failure;

use crate::{HashKey, Strength};

#[doc(hidden)]
impl HashKey {
    pub fn create(path: &Path, strength: Strength) -> Result<Self, Failure> {
        Ok(Self::generate(path, strength)?)
    }

    pub fn open(path: &Path) -> Result<Self, Failure> {
        Ok(Self::load(path)?)
    }

    pub fn remaining(&self) -> Result<u32, Failure> {
        Ok(self.signatures_left()?)
    }
}
