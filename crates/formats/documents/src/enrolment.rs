//! A new machine's enrolment file.

use disk::Document;
use protocol::{Bytes, CpuId, Svn};
use serde::{Deserialize, Serialize};

/// What a new machine tells its manufacturer and its provider.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Enrolment {
    /// The name that the CPU derives from its fuses.
    pub cpu: CpuId,
    /// Its firmware's security version.
    pub cpusvn: Bytes<16>,
    /// The security version of its enclaves.
    pub isvsvn: u16,
    /// Its TPM's endorsement key.
    #[serde(with = "hex")]
    pub endorsement_key: Vec<u8>,
    /// That key's certificate from the TPM's vendor, in DER, or nothing.
    #[serde(with = "hex", default, skip_serializing_if = "Vec::is_empty")]
    pub endorsement_certificate: Vec<u8>,
    /// Its SCRAM verifier, encrypted to the manufacturer.
    #[serde(with = "hex")]
    pub sealed_verifier: Vec<u8>,
}

impl Document for Enrolment {
    const KIND: &str = "enrolment";
    const ABOUT: &str =
        "A new machine, for `bellerophon manufacturer enrol` and `bellerophon provider add`.";
}

impl Enrolment {
    /// The security versions that it was made under.
    pub fn svn(&self) -> Svn {
        Svn { cpu: self.cpusvn, enclave: self.isvsvn }
    }
}
