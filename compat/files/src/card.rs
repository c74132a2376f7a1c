use protocol::{
    Bytes, CpuId, Firmware, Identity, ManufacturerId, Period, PoolName, Provider, PublicKey,
    Silicon, Target,
};
use serde::{Deserialize, Serialize};

use crate::Result;

/// It reads a later card too, and leaves its second key out.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "documents::Card", into = "documents::Card")]
pub struct Card {
    pub manufacturer: Bytes<32>,
    pub silicon: Silicon,
    pub provider_key: PublicKey,
    pub minor: Period,
    pub firmware: Firmware,
    pub cpu: CpuId,
    pub pool: Option<PoolName>,
}

impl disk::Document for Card {
    const KIND: &str = documents::Card::KIND;
    const ABOUT: &str = documents::Card::ABOUT;
    const VERSION: u8 = documents::Card::VERSION;

    fn version(&self) -> u8 {
        self.successor().version()
    }
}

impl Card {
    pub fn new(identity: &Identity, cpu: CpuId) -> Self {
        documents::Card::new(identity, cpu).into()
    }

    pub fn provider(&self) -> Provider {
        self.successor().provider()
    }

    pub fn target(&self) -> Target {
        self.successor().target()
    }

    pub fn identity(&self, manufacturer: ManufacturerId) -> Result<Identity> {
        Ok(self.successor().identity_under(manufacturer)?)
    }

    fn successor(&self) -> documents::Card {
        self.clone().into()
    }
}

impl From<documents::Card> for Card {
    fn from(card: documents::Card) -> Self {
        let documents::Card {
            manufacturer, silicon, provider_key, minor, firmware, cpu, pool, ..
        } = card;
        Self { manufacturer, silicon, provider_key, minor, firmware, cpu, pool }
    }
}

impl From<Card> for documents::Card {
    fn from(card: Card) -> Self {
        let Card { manufacturer, silicon, provider_key, minor, firmware, cpu, pool } = card;
        let (ml_kem_key, ml_kem_certificate) = Default::default();
        Self {
            manufacturer,
            silicon,
            provider_key,
            minor,
            firmware,
            cpu,
            pool,
            ml_kem_key,
            ml_kem_certificate,
        }
    }
}
