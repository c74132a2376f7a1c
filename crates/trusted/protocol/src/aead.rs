//! AES-256-GCM over an encoded value, with a random nonce before it.

use aes_gcm::aead::{Aead, Payload};
use aes_gcm::{Aes256Gcm, KeyInit};
use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

use crate::{Refusal, random, wire};

/// Encrypts `value`, and binds `context` to it.
pub fn seal(key: &[u8; 32], context: &[u8], value: &impl Serialize) -> Result<Vec<u8>, Refusal> {
    let nonce: [u8; 12] = random()?;
    let plain = Zeroizing::new(wire::encode(value));
    let sealed =
        Aes256Gcm::new(key.into()).encrypt(&nonce.into(), Payload { msg: &plain, aad: context });
    Ok([&nonce[..], &sealed.map_err(|_| Refusal::Malformed)?].concat())
}

/// The value that [`seal`] encrypted with this key and context.
pub fn open<T: DeserializeOwned>(key: &[u8; 32], context: &[u8], sealed: &[u8]) -> Option<T> {
    let (nonce, msg) = sealed.split_first_chunk::<12>()?;
    let plain = Aes256Gcm::new(key.into()).decrypt(nonce.into(), Payload { msg, aad: context });
    wire::decode(&Zeroizing::new(plain.ok()?))
}
