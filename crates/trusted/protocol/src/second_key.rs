//! A machine's second key: ML-KEM-768, from a seal key, which no manufacturer's server ever has.
//!
//! It is stored nowhere. The CPU gives an enclave the seal keys of its own and of earlier versions,
//! so a package goes on opening after an update, and earlier firmware never gets a later one's key.

use lattice::{CIPHERTEXT, Half, PUBLIC_KEY, SecretKey, SharedSecret};
use serde::{Deserialize, Serialize};
use sgx_isa::{Keyname, Keypolicy, Keyrequest};
use zeroize::Zeroizing;

use crate::{Bytes, Svn};

const LABEL: &str = "bellerophon authenticator: ML-KEM-768 and BBG on BLS12-381";

/// Its public half, in FIPS 203's encoding.
pub type PublicBytes = Bytes<PUBLIC_KEY>;

/// Gives this machine's key of these versions, if its CPU grants that.
pub type Derive<'a> = &'a dyn Fn(Svn) -> Option<SecretKey>;

/// What is encrypted to.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecondKey {
    /// The versions that it derives from.
    pub svn: Svn,
    /// Its public half.
    pub public: PublicBytes,
}

/// A key as its card has it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Certified {
    /// Its public half.
    pub public: PublicBytes,
    /// The server's word for it. No enclave reads that.
    pub certificate: Vec<u8>,
}

/// The part of an authenticator that is for the second key.
#[derive(Serialize, Deserialize)]
pub(crate) struct Layer {
    svn: Svn,
    /// Only names the cause, if the machine has another key.
    key_hash: [u8; 32],
    ciphertext: Bytes<CIPHERTEXT>,
}

impl SecondKey {
    /// The EGETKEY request behind the key of `svn`. Its id sets it apart from the keystore's seal key.
    pub fn request(svn: Svn) -> Keyrequest {
        Keyrequest {
            keyname: Keyname::Seal as u16,
            keypolicy: Keypolicy::MRSIGNER,
            cpusvn: svn.cpu.0,
            isvsvn: svn.enclave,
            keyid: *b"bellerophon ML-KEM-768 seed, v 1",
            ..Keyrequest::default()
        }
    }

    /// The secret half, from EGETKEY's result.
    pub fn secret(granted: &[u8; 16]) -> SecretKey {
        let half = |which: u8| unlock::hash("bellerophon second key", &[granted, &[which]]);
        SecretKey::from_seed(&Zeroizing::new(zerocopy::transmute!([0, 1].map(half))))
    }

    /// A new layer for this key, and the key that it and `hibe` give together.
    pub(crate) fn encapsulate(&self, hibe: Half) -> Option<(Layer, SharedSecret)> {
        let (ciphertext, secret) = lattice::encapsulate(&self.public.0)?;
        let layer = Layer { svn: self.svn, key_hash: self.hash(), ciphertext: Bytes(ciphertext) };
        let combined = self.combine(&layer, &secret, hibe);
        Some((layer, combined))
    }

    fn combine(&self, layer: &Layer, secret: &[u8; 32], hibe: Half) -> SharedSecret {
        let ours = Half { secret, ciphertext: &layer.ciphertext.0, key: &self.public.0 };
        lattice::combine(ours, hibe, LABEL)
    }

    fn hash(&self) -> [u8; 32] {
        unlock::hash("bellerophon second key's name", &[&self.public.0])
    }
}

impl Layer {
    /// Undoes [`SecondKey::encapsulate`], unless the machine lacks the key that this names.
    pub fn decapsulate(&self, derive: Derive, hibe: Half) -> Option<(SecondKey, SharedSecret)> {
        let secret = derive(self.svn)?;
        let key = SecondKey { svn: self.svn, public: Bytes(secret.public()) };
        let combined = key.combine(self, &secret.decapsulate(&self.ciphertext.0), hibe);
        (key.hash() == self.key_hash).then_some((key, combined))
    }
}
