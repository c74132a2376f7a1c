//! A manufacturer's public file.

use std::path::Path;

use disk::Document;
use protocol::{Bytes, Manufacturer, Period, PublicKey, Schedule, Silicon, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Error, time};

/// What a manufacturer publishes. A developer gets it once, from the manufacturer itself.
#[derive(Clone)]
#[non_exhaustive]
pub struct Published {
    /// The parameters that its fingerprint covers.
    pub manufacturer: Manufacturer,
    /// The SIGSTRUCT of its function enclave, or nothing. Not yet checked: it changes with each
    /// release, so the fingerprint covers only its author.
    pub function_enclave: Vec<u8>,
}

/// [`Published`], as it is stored.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ManufacturerFile {
    silicon: Silicon,
    #[serde(with = "time::timestamp")]
    origin: Timestamp,
    #[serde(with = "time::period")]
    major: Period,
    server_key: PublicKey,
    certifying_key: PublicKey,
    mrsigner: Bytes<32>,
    function_mrsigner: Bytes<32>,
    #[serde(with = "hex")]
    hibe_parameters: Vec<u8>,
    /// As [`Published::function_enclave`].
    #[serde(with = "hex", default, skip_serializing_if = "Vec::is_empty")]
    pub function_enclave: Vec<u8>,
}

impl Document for ManufacturerFile {
    const KIND: &str = "manufacturer";
    const ABOUT: &str = "A Bellerophon manufacturer's public parameters. Get this file from the manufacturer itself.";
}

impl Published {
    /// The file of `manufacturer`, and of the function enclave with this SIGSTRUCT.
    pub fn new(manufacturer: Manufacturer, function_enclave: Vec<u8>) -> Self {
        Self { manufacturer, function_enclave }
    }

    /// Reads the file, and checks every point in it.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let file = ManufacturerFile::load(path)?;
        let params = hibe::Params::from_bytes(&file.hibe_parameters);
        let manufacturer = Manufacturer {
            silicon: file.silicon,
            schedule: Schedule { origin: file.origin, major: file.major },
            server_key: file.server_key,
            certifying_key: file.certifying_key,
            mrsigner: file.mrsigner,
            function_mrsigner: file.function_mrsigner,
            params: params.map_err(|_| Error::DamagedParameters(path.into()))?,
        };
        Ok(Self::new(manufacturer, file.function_enclave))
    }

    /// Writes or replaces the file.
    pub fn save(&self, path: &Path) -> disk::Result<()> {
        let function_enclave = self.function_enclave.clone();
        ManufacturerFile { function_enclave, ..(&self.manufacturer).into() }.save(path)
    }
}

impl From<&Manufacturer> for ManufacturerFile {
    fn from(manufacturer: &Manufacturer) -> Self {
        Self {
            silicon: manufacturer.silicon,
            origin: manufacturer.schedule.origin,
            major: manufacturer.schedule.major,
            server_key: manufacturer.server_key,
            certifying_key: manufacturer.certifying_key,
            mrsigner: manufacturer.mrsigner,
            function_mrsigner: manufacturer.function_mrsigner,
            hibe_parameters: manufacturer.params.to_bytes(),
            function_enclave: Vec::new(),
        }
    }
}
