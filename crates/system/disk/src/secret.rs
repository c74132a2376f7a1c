//! A key in a private document.

use serde::{Deserialize, Serialize};
use zeroize::ZeroizeOnDrop;

/// Secret bytes: hex in a file, wiped on drop, and with no way to print them.
#[derive(Clone, Serialize, Deserialize, ZeroizeOnDrop)]
pub struct Secret(#[serde(with = "hex")] Vec<u8>);

impl Secret {
    /// Takes charge of `bytes`.
    pub fn new(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    /// 256 random bits.
    pub fn generate() -> Self {
        let mut secret = Self(vec![0; 32]);
        getrandom::fill(&mut secret.0).expect("the system supplies random numbers");
        secret
    }

    /// The secret itself.
    pub fn expose(&self) -> &[u8] {
        &self.0
    }
}
