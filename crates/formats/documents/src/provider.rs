//! What a provider hands out: its public file, and each machine's membership.

use disk::{Access, Document, Secret};
use protocol::{Period, PoolName, Provider, PublicKey};
use serde::{Deserialize, Serialize};

use crate::time;

/// What a provider tells a manufacturer, to be named in a delegation.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProviderFile {
    /// The key with which the provider approves its machines.
    pub key: PublicKey,
    /// How often its machines erase keys.
    #[serde(with = "time::period")]
    pub minor: Period,
}

impl Document for ProviderFile {
    const KIND: &str = "provider";
    const ABOUT: &str =
        "A provider's public key and period, for `bellerophon manufacturer delegate`.";
}

/// What a provider gives a machine that it owns.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Membership {
    /// The key with which the provider approves its machines.
    pub provider_key: PublicKey,
    /// How often its machines erase keys.
    #[serde(with = "time::period")]
    pub minor: Period,
    /// The pool, if the machine is a load balancer.
    pub pool: Option<PoolName>,
    /// Where the provider's signer listens.
    pub signer: String,
    /// What the machine proves itself to the signer with.
    pub token: Secret,
}

impl Document for Membership {
    const KIND: &str = "membership";
    const ABOUT: &str = "This machine's place in its provider's inventory. Keep it private.";
    const ACCESS: Access = Access::Private;
}

impl Membership {
    /// The provider that it is from.
    pub fn provider(&self) -> Provider {
        Provider { key: self.provider_key, minor: self.minor }
    }
}
