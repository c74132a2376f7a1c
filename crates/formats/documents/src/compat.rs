//! The first release's method, whose error has no type.

use std::path::Path;

use failure::Failure;
use protocol::Manufacturer;

use crate::{ManufacturerFile, Published};

#[doc(hidden)]
impl ManufacturerFile {
    pub fn read(path: &Path) -> Result<Manufacturer, Failure> {
        Ok(Published::load(path)?.manufacturer)
    }
}
