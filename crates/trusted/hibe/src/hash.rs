//! The one hash function, kept apart by purpose.

use sha2::{Digest, Sha512};
use zeroize::Zeroizing;

/// SHA-512 of `bellerophon/hibe/v1`, the purpose and the parts, each after its length as a
/// big-endian `u64`; cut to `N` bytes.
pub fn hash<const N: usize>(purpose: &str, parts: &[&[u8]]) -> Zeroizing<[u8; N]> {
    const { assert!(N <= 64) };
    let mut hasher = Sha512::new();
    for part in [b"bellerophon/hibe/v1", purpose.as_bytes()].iter().chain(parts) {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    let (mut full, mut out) = (Zeroizing::new([0; 64]), Zeroizing::new([0; N]));
    hasher.finalize_into((&mut *full).into());
    out.iter_mut().zip(full.iter()).for_each(|(out, byte)| *out = *byte);
    out
}
