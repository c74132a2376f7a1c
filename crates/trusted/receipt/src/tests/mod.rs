mod flaws;
mod receipts;
mod scheme;

use crate::{Digest, Signature, SigningKey, Slot};

const DIGEST: Digest = Digest([0x1b; 32]);

fn key() -> SigningKey {
    SigningKey::from_seed(&[1; 32])
}

fn sign(key: &SigningKey, digest: &Digest) -> Signature {
    key.slot().unwrap().read(digest).sum()
}

/// What a memory that could be rolled back would allow.
fn copy(slot: &Slot) -> Slot {
    Slot { index: slot.index, y: slot.y.clone(), subkeys: slot.subkeys.clone() }
}
