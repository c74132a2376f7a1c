//! A machine's card.

use disk::Document;
use protocol::second_key::{Certified, PublicBytes};
use protocol::{
    Bytes, CpuId, Firmware, Identity, ManufacturerId, Period, PoolName, Provider, PublicKey,
    Silicon, Target,
};
use serde::{Deserialize, Serialize};

use crate::{Error, time};

/// What a provider says of one machine. If it lies, the package opens nowhere.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Card {
    /// The manufacturer's fingerprint.
    pub manufacturer: Bytes<32>,
    /// Whether its CPUs are real.
    pub silicon: Silicon,
    /// The key with which the provider approves its machines.
    pub provider_key: PublicKey,
    /// How often the provider's machines erase keys.
    #[serde(with = "time::period")]
    pub minor: Period,
    /// The level that the manufacturer gave this machine's firmware.
    pub firmware: Firmware,
    /// The name that the CPU derives from its fuses.
    pub cpu: CpuId,
    /// Present on a load balancer. Packages are then for the pool, not the CPU.
    pub pool: Option<PoolName>,
    /// The machine's second key. Only its certificate shows that it is not the provider's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ml_kem_key: Option<PublicBytes>,
    /// That certificate, or nothing.
    #[serde(with = "hex", default, skip_serializing_if = "Vec::is_empty")]
    pub ml_kem_certificate: Vec<u8>,
}

impl Document for Card {
    const KIND: &str = "card";
    const ABOUT: &str = "A machine that Bellerophon packages can be made for. This file is public.";
    const VERSION: u8 = 2;

    /// Every release reads one with no second key.
    fn version(&self) -> u8 {
        if self.ml_kem_key.is_some() { Self::VERSION } else { 1 }
    }
}

impl Card {
    /// The card of the CPU that holds keys for `identity`, with no second key.
    pub fn new(identity: &Identity, cpu: CpuId) -> Self {
        Self {
            manufacturer: identity.manufacturer.fingerprint,
            silicon: identity.manufacturer.silicon,
            provider_key: identity.provider.key,
            minor: identity.provider.minor,
            firmware: identity.firmware,
            cpu,
            pool: identity.target.pool().cloned(),
            ml_kem_key: None,
            ml_kem_certificate: Vec::new(),
        }
    }

    /// The same card, with this second key or with none.
    #[must_use]
    pub fn with_second_key(self, key: Option<Certified>) -> Self {
        let (ml_kem_key, certificate) = key.map(|it| (it.public, it.certificate)).unzip();
        Self { ml_kem_key, ml_kem_certificate: certificate.unwrap_or_default(), ..self }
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
    pub fn identity_under(&self, manufacturer: ManufacturerId) -> Result<Identity, Error> {
        let expected = manufacturer.fingerprint;
        if (self.manufacturer, self.silicon) != (expected, manufacturer.silicon) {
            return Err(Error::OtherManufacturer { card: self.manufacturer, expected });
        }
        let identity = Identity {
            manufacturer,
            provider: self.provider(),
            firmware: self.firmware,
            target: self.target(),
        };
        identity.calendar().is_valid().then_some(identity).ok_or(Error::BadPeriod)
    }
}
