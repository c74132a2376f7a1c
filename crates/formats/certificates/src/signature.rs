//! Whether one certificate's key signed another.

use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::ecdsa::{Signature, VerifyingKey};
use rustls_pki_types::alg_id;
use sha2::{Digest, Sha384, Sha512};

use crate::Certificate;

/// `None` if the key, or the algorithm inside the signed part, is not one that we know.
pub fn is_signed(child: &Certificate, issuer: &Certificate) -> Option<bool> {
    let (kind, key) = (issuer.body.key.algorithm.value(), issuer.body.key.bits.as_bytes()?);
    let (algorithm, signature) = (child.body.algorithm.value(), child.signature.as_bytes()?);
    // ring lacks this curve.
    if kind == &*alg_id::ECDSA_P521 {
        let hash = match algorithm {
            it if it == &*alg_id::ECDSA_SHA384 => Sha384::digest(&child.signed).to_vec(),
            it if it == &*alg_id::ECDSA_SHA512 => Sha512::digest(&child.signed).to_vec(),
            _ => return None,
        };
        let parsed =
            VerifyingKey::from_sec1_bytes(key).ok().zip(Signature::from_der(signature).ok());
        return Some(parsed.is_some_and(|(key, it)| key.verify_prehash(&hash, &it).is_ok()));
    }
    let verifier = webpki::ALL_VERIFICATION_ALGS
        .iter()
        .find(|it| (&*it.public_key_alg_id(), &*it.signature_alg_id()) == (kind, algorithm))?;
    Some(verifier.verify_signature(key, &child.signed, signature).is_ok())
}
