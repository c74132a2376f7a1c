//! The issuer's key, and whom it gives keys to.

use curve25519_dalek::Scalar;
use zeroize::{ZeroizeOnDrop, Zeroizing};

use crate::hash::{Hash, hash, scalar};
use crate::{Error, Signer, VERSION, la, pq};

/// The three forms. Each has keys of its own, so half of a hybrid is no signature of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// One message at a time: post-quantum and forward-secure.
    Pq = 1,
    /// One short tag for a batch.
    La = 2,
    /// A batch under both.
    Hybrid = 3,
}

/// Names a device. Never give one id and mode to two of them, or to one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SignerId(pub [u8; 16]);

/// Signs for every device, past and future.
#[derive(Clone, ZeroizeOnDrop)]
pub struct MasterKey(pub(crate) [u8; 32]);

/// Names one signature: its signer, and its place in that signer's sequence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Turn {
    pub id: SignerId,
    pub index: u64,
}

impl Mode {
    /// The bytes in a signature.
    pub fn signature_len(self) -> usize {
        let [la, pq] = self.parts(la::TAG_LEN, pq::OPENING_LEN);
        size_of::<u64>() + la + pq
    }

    /// The lengths `la` and `pq`, with zero for a half that this mode lacks.
    pub(crate) fn parts(self, la: usize, pq: usize) -> [usize; 2] {
        [if self == Self::Pq { 0 } else { la }, if self == Self::La { 0 } else { pq }]
    }

    pub(crate) fn from_byte(byte: u8) -> Result<Self, Error> {
        let all = [Self::Pq, Self::La, Self::Hybrid];
        all.into_iter().find(|mode| *mode as u8 == byte).ok_or(Error::Malformed)
    }
}

impl MasterKey {
    /// Wraps 32 random bytes, to be wiped on drop.
    pub fn new(random: [u8; 32]) -> Self {
        Self(random)
    }

    /// Reads the stored form.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let key = bytes.strip_prefix(&[VERSION]).and_then(|key| key.try_into().ok());
        key.map(Self).ok_or(Error::Malformed)
    }

    /// The stored form: the version, then the key.
    pub fn to_bytes(&self) -> Zeroizing<[u8; 33]> {
        let mut bytes = Zeroizing::new([VERSION; 33]);
        let [_, key @ ..] = &mut *bytes;
        *key = self.0;
        bytes
    }

    /// A device's key, at its first signature.
    pub fn signer(&self, mode: Mode, id: SignerId) -> Signer {
        let (pq, la) = (self.pq_key(mode, id), self.la_key(mode, id));
        Signer { mode, turn: Turn { id, index: 0 }, pq, la }
    }

    pub(crate) fn pq_key(&self, mode: Mode, id: SignerId) -> Zeroizing<Hash> {
        hash("pq", &[&[mode as u8], &self.0, &id.0]).into()
    }

    pub(crate) fn la_key(&self, mode: Mode, id: SignerId) -> Zeroizing<Scalar> {
        scalar("la", &[&[mode as u8], &self.0, &id.0]).into()
    }
}
