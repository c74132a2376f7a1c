//! The manufacturer's word that a receipt key is one machine's, for one major epoch.
//!
//! A delegated server certifies with a key of its own, which a warrant confines to its grants.

use p256::ecdsa::signature::{Signer, Verifier};
use p256::ecdsa::{self, Signature};
use protocol::{Bytes, Identity, Major, PublicKey, wire};
use serde::{Deserialize, Serialize};

use crate::VerifyingKey;

/// Lets one key certify for one provider, firmware level and major epoch.
#[derive(Clone, Serialize, Deserialize)]
pub struct Warrant {
    holder: PublicKey,
    signature: Bytes<64>,
}

/// Binds a receipt key to a machine and an epoch.
#[derive(Clone, Serialize, Deserialize)]
pub struct Certificate {
    /// The machine, with its provider and firmware level.
    pub identity: Identity,
    /// The major epoch in which the key is in use.
    pub major: Major,
    /// The public key that checks the machine's receipts.
    pub key: VerifyingKey,
    warrant: Warrant,
    signature: Bytes<64>,
}

impl Warrant {
    /// Lets `holder` certify keys of `major`, for every machine with the provider and firmware
    /// level of `identity`. `root` is the manufacturer's certifying key.
    pub fn new(
        root: &ecdsa::SigningKey,
        holder: PublicKey,
        identity: &Identity,
        major: Major,
    ) -> Self {
        Self { holder, signature: sign(root, &Self::to_sign(holder, identity, major)) }
    }

    fn to_sign(holder: PublicKey, identity: &Identity, major: Major) -> Vec<u8> {
        let Identity { manufacturer, provider, firmware, target: _ } = identity;
        wire::encode(&("bellerophon warrant", holder, manufacturer, provider, firmware, major))
    }
}

impl Certificate {
    /// Certifies `key`, with the signing key of the `holder` that `warrant` names.
    pub fn new(
        (holder, warrant): (&ecdsa::SigningKey, Warrant),
        identity: Identity,
        major: Major,
        key: VerifyingKey,
    ) -> Self {
        let signature = sign(holder, &Self::to_sign(&identity, major, key));
        Self { identity, major, key, warrant, signature }
    }

    /// Whether `root` gave the warrant for this identity and epoch, and its holder signed.
    pub fn is_from(&self, root: PublicKey) -> bool {
        let Self { identity, major, key, warrant, signature } = self;
        verifies(root, &Warrant::to_sign(warrant.holder, identity, *major), &warrant.signature)
            && verifies(warrant.holder, &Self::to_sign(identity, *major, *key), signature)
    }

    fn to_sign(identity: &Identity, major: Major, key: VerifyingKey) -> Vec<u8> {
        wire::encode(&("bellerophon receipt certificate", identity, major, key))
    }
}

fn sign(key: &ecdsa::SigningKey, text: &[u8]) -> Bytes<64> {
    Bytes(Signer::<Signature>::sign(key, text).to_bytes().into())
}

fn verifies(key: PublicKey, text: &[u8], signature: &Bytes<64>) -> bool {
    let key = ecdsa::VerifyingKey::from_sec1_bytes(&key.0.0);
    key.and_then(|key| key.verify(text, &Signature::from_slice(&signature.0)?)).is_ok()
}
