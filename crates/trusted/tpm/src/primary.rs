//! The keys that sessions are salted to, which a TPM derives from a seed and a template.

use sha2::{Sha256, Sha384};
use tpm2_protocol::basic::TpmHandle;
use tpm2_protocol::data::{Tpm2bPublic, TpmAlgId, TpmEccCurve, TpmRh, TpmaObject, TpmsEccParms};
use tpm2_protocol::data::{TpmsEccPoint, TpmtPublic, TpmtSymDefObject, TpmuPublicId};
use tpm2_protocol::data::{TpmuPublicParms, TpmuSymKeyBits, TpmuSymMode};
use tpm2_protocol::frame::TpmCreatePrimaryCommand;

use crate::crypto::{self, Salt};
use crate::wire::{self, Reply, Transport, buffer};
use crate::{Curve, Error, Result};

/// PolicyA (SHA-256) and PolicyB (SHA-384) of the TCG EK Credential Profile.
pub const POLICY_A: &[u8; 32] = b"\x83\x71\x97\x67\x44\x84\xb3\xf8\x1a\x90\xcc\x8d\x46\xa5\xd7\x24\
                              \xfd\x52\xd7\x6e\x06\x52\x0b\x64\xf2\xa1\xda\x1b\x33\x14\x69\xaa";
const POLICY_B: &[u8; 48] = b"\xb2\x6e\x7d\x28\xd1\x1a\x50\xbc\x53\xd8\x82\xbc\xf5\xfd\x3a\x1a\
                              \x07\x41\x48\xbb\x35\xd3\xb4\xe4\xcb\x1c\x0a\xd9\xbd\xe4\x19\xca\
                              \xcb\x47\xba\x09\x69\x96\x46\x15\x0f\x9f\xc0\x00\xf3\xf8\x0e\x12";

/// A key that occupies a slot in the TPM until it is flushed.
pub(crate) struct Primary {
    pub handle: TpmHandle,
    /// Uncompressed SEC1.
    pub point: Vec<u8>,
    curve: Curve,
}

impl Primary {
    pub fn salt(&self) -> Result<Salt> {
        match self.curve {
            Curve::P256 => crypto::salt::<p256::NistP256, Sha256>(&self.point),
            Curve::P384 => crypto::salt::<p384::NistP384, Sha384>(&self.point),
        }
    }
}

/// The request for a key.
pub(crate) struct Template {
    pub command: TpmCreatePrimaryCommand,
    curve: Curve,
}

impl Template {
    /// Template L-2 or H-3. Any other would derive a key that the vendor has not certified.
    pub fn endorsement(curve: Curve) -> Result<Self> {
        let (hierarchy, admin) = (TpmRh::Endorsement, TpmaObject::ADMIN_WITH_POLICY);
        match curve {
            Curve::P256 => Self::new(hierarchy, curve, admin, POLICY_A, &[0; 32]),
            Curve::P384 => {
                Self::new(hierarchy, curve, admin | TpmaObject::USER_WITH_AUTH, POLICY_B, &[])
            }
        }
    }

    /// A key never used before, from the null seed, which the TPM replaces when it resets.
    pub fn ephemeral() -> Result<Self> {
        Self::new(TpmRh::Null, Curve::P256, TpmaObject::NO_DA, &[], &crypto::random()?)
    }

    fn new(
        hierarchy: TpmRh,
        curve: Curve,
        attributes: TpmaObject,
        policy: &[u8],
        unique: &[u8],
    ) -> Result<Self> {
        let (curve_id, name_alg, symmetric) = match curve {
            Curve::P256 => (TpmEccCurve::NistP256, TpmAlgId::Sha256, aes_cfb(128)),
            Curve::P384 => (TpmEccCurve::NistP384, TpmAlgId::Sha384, aes_cfb(256)),
        };
        let public = TpmtPublic {
            object_type: TpmAlgId::Ecc,
            name_alg,
            // The host can load the same key. RESTRICTED stops it from having a salt decrypted.
            object_attributes: attributes
                | TpmaObject::FIXED_TPM
                | TpmaObject::FIXED_PARENT
                | TpmaObject::SENSITIVE_DATA_ORIGIN
                | TpmaObject::RESTRICTED
                | TpmaObject::DECRYPT,
            auth_policy: buffer(policy)?,
            parameters: TpmuPublicParms::Ecc(TpmsEccParms {
                symmetric,
                curve_id,
                ..Default::default()
            }),
            unique: TpmuPublicId::Ecc(TpmsEccPoint { x: buffer(unique)?, y: buffer(unique)? }),
        };
        let command = TpmCreatePrimaryCommand {
            handles: [wire::permanent(hierarchy)],
            in_sensitive: Default::default(),
            in_public: public.into(),
            outside_info: Default::default(),
            creation_pcr: Default::default(),
        };
        Ok(Self { command, curve })
    }

    /// Takes the key from the TPM's reply, or flushes it if it is not the kind requested.
    pub fn accept(&self, tpm: &mut dyn Transport, reply: Reply) -> Result<Primary> {
        let handle = reply.handle.ok_or(Error::Forged)?;
        let point = self.point(&reply.parameters).inspect_err(|_| wire::flush(tpm, handle))?;
        Ok(Primary { handle, point, curve: self.curve })
    }

    fn point(&self, mut parameters: &[u8]) -> Result<Vec<u8>> {
        let requested = &self.command.in_public;
        let mut public: Tpm2bPublic = wire::take(&mut parameters)?;
        match std::mem::replace(&mut public.unique, requested.unique.clone()) {
            TpmuPublicId::Ecc(point) if public == *requested => {
                Ok([&[4], &*point.x, &*point.y].concat())
            }
            _ => Err(Error::Forged),
        }
    }
}

pub(crate) fn aes_cfb(bits: u16) -> TpmtSymDefObject {
    TpmtSymDefObject {
        algorithm: TpmAlgId::Aes,
        key_bits: TpmuSymKeyBits::Aes(bits.into()),
        mode: TpmuSymMode::Aes(TpmAlgId::Cfb),
    }
}
