//! The manufacturer's word that a key is one machine's: its receipt key of a major epoch, or its second key.
//!
//! A delegated server certifies with a key of its own, which a warrant confines to its grants.

use p256::ecdsa::signature::{Signer, Verifier};
use p256::ecdsa::{self, Signature};
use protocol::second_key::{PublicBytes, SecondKey};
use protocol::wire::{self, Codec};
use protocol::{Bytes, Identity, Major, PublicKey, Svn};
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

/// Binds a second key to a machine. It does not expire: `major` is only the warrant's.
#[derive(Serialize, Deserialize)]
pub struct SecondKeyCertificate {
    svn: Svn,
    major: Major,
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

    /// Whether `root` gave it for this identity and epoch, and its holder signed `text`.
    fn vouches(
        &self,
        root: PublicKey,
        (identity, major): (&Identity, Major),
        text: &[u8],
        signature: &Bytes<64>,
    ) -> bool {
        verifies(root, &Self::to_sign(self.holder, identity, major), &self.signature)
            && verifies(self.holder, text, signature)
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
        warrant.vouches(root, (identity, *major), &Self::to_sign(identity, *major, *key), signature)
    }

    fn to_sign(identity: &Identity, major: Major, key: VerifyingKey) -> Vec<u8> {
        wire::encode(&("bellerophon receipt certificate", identity, major, key))
    }
}

impl SecondKeyCertificate {
    const WIRE: Codec = Codec(format::SECOND_KEY_CERTIFICATE);

    /// Certifies `key` as [`Certificate::new`] would, and gives the bytes for a card.
    pub fn issue(
        (holder, warrant): (&ecdsa::SigningKey, Warrant),
        identity: &Identity,
        major: Major,
        key: &SecondKey,
    ) -> Vec<u8> {
        let signature = sign(holder, &Self::to_sign(identity, major, key));
        Self::WIRE.encode(&Self { svn: key.svn, major, warrant, signature })
    }

    /// The key to encrypt to, if `certificate` leads back to `root` and says that `public` is `identity`'s.
    pub fn check(
        certificate: &[u8],
        root: PublicKey,
        identity: &Identity,
        public: PublicBytes,
    ) -> Option<SecondKey> {
        let (_, Self { svn, major, warrant, signature }) = Self::WIRE.decode(certificate).ok()?;
        let key = SecondKey { svn, public };
        let text = Self::to_sign(identity, major, &key);
        warrant.vouches(root, (identity, major), &text, &signature).then_some(key)
    }

    fn to_sign(identity: &Identity, major: Major, key: &SecondKey) -> Vec<u8> {
        wire::encode(&("bellerophon second key certificate", identity, major, key))
    }
}

fn sign(key: &ecdsa::SigningKey, text: &[u8]) -> Bytes<64> {
    Bytes(Signer::<Signature>::sign(key, text).to_bytes().into())
}

fn verifies(key: PublicKey, text: &[u8], signature: &Bytes<64>) -> bool {
    let key = ecdsa::VerifyingKey::from_sec1_bytes(&key.0.0);
    key.and_then(|key| key.verify(text, &Signature::from_slice(&signature.0)?)).is_ok()
}
