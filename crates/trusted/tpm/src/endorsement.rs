//! The key by which a TPM is known.

use p256::elliptic_curve::sec1::ToSec1Point;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::primary::{Primary, Template};
use crate::wire::{self, Transport};
use crate::{Error, Result};

/// Which of a TPM's endorsement keys to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Curve {
    /// NIST P-256, from template L-2 of the TCG EK Credential Profile.
    P256,
    /// NIST P-384, from template H-3.
    P384,
}

/// The public half of an endorsement key, as in the certificate from the TPM's vendor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EndorsementKey {
    /// A key on [`Curve::P256`].
    P256(p256::PublicKey),
    /// A key on [`Curve::P384`].
    P384(p384::PublicKey),
}

impl EndorsementKey {
    /// Asks a TPM for its key, for enrolment. The answer is not authenticated: trust it only if
    /// it matches a certificate, or while the host is still trusted.
    pub fn read(transport: &mut impl Transport, curve: Curve) -> Result<Self> {
        let key = Self::create(transport, curve)?;
        wire::flush(transport, key.handle);
        Self::from_bytes(&key.point).ok().filter(|key| key.curve() == curve).ok_or(Error::Forged)
    }

    /// Parses an uncompressed SEC1 point.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let key = match bytes.len() {
            65 => p256::PublicKey::from_sec1_bytes(bytes).ok().map(Self::P256),
            97 => p384::PublicKey::from_sec1_bytes(bytes).ok().map(Self::P384),
            _ => None,
        };
        key.ok_or(Error::Invalid("an endorsement key must be an uncompressed P-256 or P-384 point"))
    }

    /// The key as an uncompressed SEC1 point.
    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::P256(key) => key.to_sec1_point(false).as_bytes().to_vec(),
            Self::P384(key) => key.to_sec1_point(false).as_bytes().to_vec(),
        }
    }

    /// Has the TPM load this very key, so that a salt for the result is a salt for that TPM.
    pub(crate) fn load(&self, tpm: &mut dyn Transport) -> Result<Primary> {
        let key = Self::create(tpm, self.curve())?;
        if key.point != self.to_bytes() {
            wire::flush(tpm, key.handle);
            return Err(Error::WrongTpm);
        }
        Ok(key)
    }

    fn create(tpm: &mut dyn Transport, curve: Curve) -> Result<Primary> {
        let template = Template::endorsement(curve)?;
        let reply = wire::call(tpm, &template.command, &[wire::empty_password()])?;
        template.accept(tpm, reply)
    }

    /// The curve that it is on.
    pub fn curve(&self) -> Curve {
        match self {
            Self::P256(_) => Curve::P256,
            Self::P384(_) => Curve::P384,
        }
    }
}

impl Serialize for EndorsementKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        self.to_bytes().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for EndorsementKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        Self::from_bytes(&Vec::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
