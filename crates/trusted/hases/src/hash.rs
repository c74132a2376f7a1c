//! Hashes of a label and fields. Each has its length in LEB128, so most take one block.

use curve25519_dalek::Scalar;
use sha2::digest::Output;
use sha2::{Digest, Sha256, Sha512};
use zeroize::Zeroizing;

pub type Hash = [u8; 32];

/// SHA-256, which the paper calls H.
pub fn hash(label: &str, fields: &[&[u8]]) -> Hash {
    digest::<Sha256>(label, fields).into()
}

/// SHA-512 modulo the group's order, which the paper calls Hq.
pub fn scalar(label: &str, fields: &[&[u8]]) -> Scalar {
    Scalar::from_bytes_mod_order_wide(&Zeroizing::new(digest::<Sha512>(label, fields).into()))
}

fn digest<D: Digest>(label: &str, fields: &[&[u8]]) -> Output<D> {
    let mut hash = D::new();
    for field in [label.as_bytes()].iter().chain(fields) {
        let mut length = field.len();
        while length > 0x7f {
            hash.update([length as u8 | 0x80]);
            length >>= 7;
        }
        hash.update([length as u8]);
        hash.update(field);
    }
    hash.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_length_is_in_leb128() {
        for (length, prefix) in [(127, &[0x7f][..]), (128, &[0x80, 1]), (16_384, &[0x80, 0x80, 1])]
        {
            let field = [7].repeat(length);
            assert_eq!(hash("a", &[&field]), *Sha256::digest([b"\x01a", prefix, &field].concat()));
        }
    }
}
