//! The stored sample's manufacturer, for tests: making a new one takes two RSA keys.

use std::path::{Path, PathBuf};

use documents::{Document, Enrolment};
use protocol::{Manufacturer, Silicon, Timestamp};

use crate::keys::bundle;
use crate::{Folder, Keys, Roots, Settings, read_certificate};

/// In 2030, when every certificate of `tests/certificates` is valid.
pub const NOW: Timestamp = Timestamp(1_900_000_000);

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/samples/1").join(name)
}

pub fn backup() -> (Manufacturer, Keys) {
    bundle::read(&path("backup"), &path("recovery.toml")).unwrap()
}

/// A folder that is on no disk, for the rules that depend on its silicon alone.
pub fn folder(silicon: Silicon) -> Folder {
    let manufacturer = Manufacturer { silicon, ..backup().0 };
    Folder { dir: PathBuf::new(), manufacturer, settings: Settings::default() }
}

pub fn enrolment() -> Enrolment {
    Enrolment::load(&path("machine-1/enrolment.toml")).unwrap()
}

pub fn certificate(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/certificates").join(name)
}

pub fn der(name: &str) -> Vec<u8> {
    read_certificate(&certificate(name)).unwrap()
}

/// The vendor of the TPM in [`enrolment`].
pub fn roots() -> Roots {
    Roots::read(&[certificate("root.pem")], &[certificate("intermediate.pem")]).unwrap()
}
