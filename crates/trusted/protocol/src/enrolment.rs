//! How a SCRAM verifier reaches a manufacturer that does not know the CPU's root key.
//!
//! The provisioning enclave encrypts it to a key in its measured pages. Anyone can
//! encrypt to that key, so the record is only as good as the custody it was made in.

use format::{Unreadable, Version};
use p256::ecdh::{EphemeralSecret, SharedSecret};
use p256::elliptic_curve::Generate;
use p256::elliptic_curve::sec1::ToSec1Point;
use p256::{PublicKey, SecretKey};
use zeroize::Zeroizing;

use crate::enclave::Description;
use crate::scram::Verifier;
use crate::{Refusal, aead, wire};

/// The name of the manufacturer's enrolment key in the enclave's measured configuration.
pub const ENROLMENT_KEY: &str = "enrolment-key";
const WIRE: wire::Codec = wire::Codec(format::ENROLMENT_RECORD);

/// Encrypts `verifier` to `manufacturer`, bound to the CPU and versions that it is for.
pub fn seal(
    manufacturer: &[u8],
    cpu: &Description,
    verifier: &Verifier,
) -> Result<Vec<u8>, Refusal> {
    let manufacturer =
        PublicKey::from_sec1_bytes(manufacturer).map_err(|_| Refusal::UntrustedServer)?;
    let secret = EphemeralSecret::try_generate().map_err(|_| Refusal::Cpu)?;
    let public = secret.public_key().to_sec1_point(true);
    let key = key(&secret.diffie_hellman(&manufacturer), public.as_bytes());
    Ok(WIRE.encode(&(public.as_bytes(), aead::seal(&key, &wire::encode(cpu), verifier)?)))
}

/// The verifier in `record`, if it was sealed to `manufacturer` for `cpu`.
pub fn open(manufacturer: &SecretKey, cpu: &Description, record: &[u8]) -> Option<Verifier> {
    let (_, (public, sealed)) = WIRE.decode::<(&[u8], &[u8])>(record).ok()?;
    let point = PublicKey::from_sec1_bytes(public).ok()?;
    let shared = p256::ecdh::diffie_hellman(manufacturer.to_nonzero_scalar(), point.as_affine());
    aead::open(&key(&shared, public), &wire::encode(cpu), sealed)
}

/// The version that `record` names, if this build reads it. Only [`open`] checks the rest.
pub fn version(record: &[u8]) -> Result<Version, Unreadable> {
    format::ENROLMENT_RECORD.split(record).map(|(version, _)| version)
}

fn key(shared: &SharedSecret, public: &[u8]) -> Zeroizing<[u8; 32]> {
    unlock::hash("bellerophon enrolment", &[shared.raw_secret_bytes(), public]).into()
}
