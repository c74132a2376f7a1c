//! The documents that pass between manufacturer, provider, machine and developer.

use std::path::Path;

use protocol::{
    Bytes, CpuId, Firmware, Identity, Manufacturer, ManufacturerId, Period, PoolName, Provider,
    PublicKey, Schedule, Silicon, Svn, Target, Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::{Access, Document, Failure, Result, Secret, time};

/// A manufacturer's public parameters, which a developer reads once.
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
    /// The function enclave's SIGSTRUCT. It changes with each release, so the fingerprint has only its signer.
    #[serde(with = "hex", default, skip_serializing_if = "Vec::is_empty")]
    pub function_enclave: Vec<u8>,
}

/// What a provider says of one machine. If it lies, the package opens nowhere.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Card {
    /// The manufacturer's fingerprint.
    pub manufacturer: Bytes<32>,
    /// Whether its CPUs are real.
    pub silicon: Silicon,
    /// The provider's key.
    pub provider_key: PublicKey,
    /// The provider's minor period.
    #[serde(with = "time::period")]
    pub minor: Period,
    /// The firmware level.
    pub firmware: Firmware,
    /// The CPU.
    pub cpu: CpuId,
    /// Present on a load balancer. Packages are then for the pool, not the CPU.
    pub pool: Option<PoolName>,
}

/// What a new machine tells its manufacturer and its provider.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Enrolment {
    /// The CPU.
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

/// What a provider gives a machine that it owns.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Membership {
    /// The provider's key.
    pub provider_key: PublicKey,
    /// The provider's minor period.
    #[serde(with = "time::period")]
    pub minor: Period,
    /// The pool, if the machine is a load balancer.
    pub pool: Option<PoolName>,
    /// Where the provider's signer listens.
    pub signer: String,
    /// What the machine proves itself to the signer with.
    pub token: Secret,
}

impl Document for ManufacturerFile {
    const KIND: &str = "manufacturer";
    const ABOUT: &str = "A Bellerophon manufacturer's public parameters. Get this file from the manufacturer itself.";
}

/// What a provider tells a manufacturer, to be named in a delegation.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProviderFile {
    /// The provider's key.
    pub key: PublicKey,
    /// Its minor period.
    #[serde(with = "time::period")]
    pub minor: Period,
}

impl Document for ProviderFile {
    const KIND: &str = "provider";
    const ABOUT: &str =
        "A provider's public key and period, for `bellerophon manufacturer delegate`.";
}

impl Document for Card {
    const KIND: &str = "card";
    const ABOUT: &str = "A machine that Bellerophon packages can be made for. This file is public.";
}

impl Document for Enrolment {
    const KIND: &str = "enrolment";
    const ABOUT: &str =
        "A new machine, for `bellerophon manufacturer enrol` and `bellerophon provider add`.";
}

impl Document for Membership {
    const KIND: &str = "membership";
    const ABOUT: &str = "This machine's place in its provider's inventory. Keep it private.";
    const ACCESS: Access = Access::Private;
}

impl ManufacturerFile {
    /// Reads the file, and checks every point in it.
    pub fn read(path: &Path) -> Result<Manufacturer> {
        let Self {
            silicon,
            origin,
            major,
            server_key,
            certifying_key,
            mrsigner,
            function_mrsigner,
            hibe_parameters,
            ..
        } = Self::load(path)?;
        let params = hibe::Params::from_bytes(&hibe_parameters).map_err(|_| {
            Failure::usage(format!(
                "the HIBE parameters in {} are damaged; get the file again",
                path.display()
            ))
        })?;
        Ok(Manufacturer {
            silicon,
            schedule: Schedule { origin, major },
            server_key,
            certifying_key,
            mrsigner,
            function_mrsigner,
            params,
        })
    }
}

impl From<&Manufacturer> for ManufacturerFile {
    fn from(manufacturer: &Manufacturer) -> Self {
        let &Manufacturer {
            silicon,
            schedule: Schedule { origin, major },
            server_key,
            certifying_key,
            mrsigner,
            function_mrsigner,
            ..
        } = manufacturer;
        Self {
            silicon,
            origin,
            major,
            server_key,
            certifying_key,
            mrsigner,
            function_mrsigner,
            hibe_parameters: manufacturer.params.to_bytes(),
            function_enclave: Vec::new(),
        }
    }
}

impl Card {
    /// The card of the CPU that holds keys for `identity`.
    pub fn new(identity: &Identity, cpu: CpuId) -> Self {
        Self {
            manufacturer: identity.manufacturer.fingerprint,
            silicon: identity.manufacturer.silicon,
            provider_key: identity.provider.key,
            minor: identity.provider.minor,
            firmware: identity.firmware,
            cpu,
            pool: identity.target.pool().cloned(),
        }
    }

    /// The provider that it names.
    pub fn provider(&self) -> Provider {
        Provider { key: self.provider_key, minor: self.minor }
    }

    /// The machine or pool that it names.
    pub fn target(&self) -> Target {
        self.pool.clone().map_or(Target::Machine(self.cpu), Target::Pool)
    }

    /// The identity that it names under `manufacturer`.
    pub fn identity(&self, manufacturer: ManufacturerId) -> Result<Identity> {
        if (self.manufacturer, self.silicon) != (manufacturer.fingerprint, manufacturer.silicon) {
            return Err(Failure::refused(format!(
                "the card is from another manufacturer ({}, not {}); use the manufacturer file that goes with it",
                self.manufacturer, manufacturer.fingerprint
            )));
        }
        let identity = Identity {
            manufacturer,
            provider: self.provider(),
            firmware: self.firmware,
            target: self.target(),
        };
        if !identity.calendar().is_valid() {
            return Err(Failure::usage(
                "the card's minor period does not fit the manufacturer's major period",
            ));
        }
        Ok(identity)
    }
}

impl Enrolment {
    /// The security versions that it was made under.
    pub fn svn(&self) -> Svn {
        Svn { cpu: self.cpusvn, enclave: self.isvsvn }
    }
}

impl Membership {
    /// The provider that it is from.
    pub fn provider(&self) -> Provider {
        Provider { key: self.provider_key, minor: self.minor }
    }
}
