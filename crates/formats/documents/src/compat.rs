//! The first release's methods, whose errors have no type.

use std::path::Path;

use failure::Failure;
use protocol::{Identity, Manufacturer, ManufacturerId};

use crate::{Card, ManufacturerFile, Published};

#[doc(hidden)]
impl ManufacturerFile {
    pub fn read(path: &Path) -> Result<Manufacturer, Failure> {
        Ok(Published::load(path)?.manufacturer)
    }
}

#[doc(hidden)]
impl Card {
    pub fn identity(&self, manufacturer: ManufacturerId) -> Result<Identity, Failure> {
        Ok(self.identity_under(manufacturer)?)
    }
}
