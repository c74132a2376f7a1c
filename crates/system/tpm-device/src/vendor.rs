//! What a vendor leaves in its chip, by the TCG's EK Credential Profile. Nothing here is authenticated.

use std::io;
use std::ops::RangeInclusive;

use tpm::{POLICY_A, RsaKey, Transport};
use tpm2_protocol::basic::{TpmBuffer, TpmUint16, TpmUint32};
use tpm2_protocol::data::*;

use crate::raw::{self, garbled, refused, take};
use crate::{Hierarchy, Limits};

/// Intermediate certificates, joined, and cut wherever an index ends.
const CHAIN: RangeInclusive<u32> = 0x01c0_0100..=0x01c0_01ff;

/// A kind of endorsement key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "these are the keys' usual names")]
pub enum KeyKind {
    P256,
    P384,
    Rsa,
}

impl KeyKind {
    /// The indexes of its certificate, its template and its nonce.
    fn indexes(self) -> (u32, u32, Option<u32>) {
        match self {
            Self::P256 => (0x01c0_000a, 0x01c0_000c, Some(0x01c0_000b)),
            Self::P384 => (0x01c0_0016, 0x01c0_0017, None),
            Self::Rsa => (0x01c0_0002, 0x01c0_0004, Some(0x01c0_0003)),
        }
    }

    /// Template L-1 for RSA, and otherwise L-2.
    pub(crate) fn default_template(self) -> io::Result<TpmtPublic> {
        let symmetric = TpmtSymDefObject {
            algorithm: TpmAlgId::Aes,
            key_bits: TpmuSymKeyBits::Aes(128.into()),
            mode: TpmuSymMode::Aes(TpmAlgId::Cfb),
        };
        let (object_type, parameters) = match self {
            Self::Rsa => {
                let rsa = TpmsRsaParms { symmetric, key_bits: 2048.into(), ..Default::default() };
                (TpmAlgId::Rsa, TpmuPublicParms::Rsa(rsa))
            }
            _ => {
                let curve_id = TpmEccCurve::NistP256;
                let ecc = TpmsEccParms { symmetric, curve_id, ..Default::default() };
                (TpmAlgId::Ecc, TpmuPublicParms::Ecc(ecc))
            }
        };
        Ok(TpmtPublic {
            object_type,
            name_alg: TpmAlgId::Sha256,
            object_attributes: TpmaObject::FIXED_TPM
                | TpmaObject::FIXED_PARENT
                | TpmaObject::SENSITIVE_DATA_ORIGIN
                | TpmaObject::ADMIN_WITH_POLICY
                | TpmaObject::RESTRICTED
                | TpmaObject::DECRYPT,
            auth_policy: padded(POLICY_A, 32)?,
            parameters,
            unique: self.unique(&[])?,
        })
    }

    fn unique(self, nonce: &[u8]) -> io::Result<TpmuPublicId> {
        Ok(match self {
            Self::Rsa => TpmuPublicId::Rsa(padded(nonce, RsaKey::BYTES)?),
            _ => TpmuPublicId::Ecc(TpmsEccPoint { x: padded(nonce, 32)?, y: padded(&[], 32)? }),
        })
    }
}

/// The contents of the index for that certificate, which may be padded. Empty if there is none.
pub fn certificate(tpm: &mut impl Transport, kind: KeyKind) -> io::Result<Vec<u8>> {
    read(tpm, kind.indexes().0)
}

/// The chip's own intermediate certificates. Empty if there are none.
pub fn chain(tpm: &mut impl Transport) -> io::Result<Vec<u8>> {
    let parts = CHAIN.map(|index| read(tpm, index));
    let parts = parts.take_while(|part| !part.as_ref().is_ok_and(Vec::is_empty));
    Ok(parts.collect::<io::Result<Vec<_>>>()?.concat())
}

/// The TPM2B_PUBLIC from which the certified key derives. Empty if it is the TCG's default.
pub fn template(tpm: &mut impl Transport, kind: KeyKind) -> io::Result<Vec<u8>> {
    let (_, template, nonce) = kind.indexes();
    let nonce = nonce.map(|index| read(tpm, index)).transpose()?.unwrap_or_default();
    let mut public = match (&read(tpm, template)?[..], &nonce[..]) {
        ([], []) => return Ok(Vec::new()),
        ([], _) => kind.default_template()?,
        (mut stored, _) => take(&mut stored)?,
    };
    if !nonce.is_empty() {
        public.unique = kind.unique(&nonce)?;
    }
    raw::sized(public)
}

/// The key at [`RsaKey::HANDLE`]. If that is free, the chip first makes its RSA endorsement key,
/// which can take minutes, and keeps it there.
pub fn keep_rsa_key(tpm: &mut impl Transport) -> io::Result<RsaKey> {
    let public = match raw::ask(tpm, TpmCc::ReadPublic, &[RsaKey::HANDLE])? {
        Err(TpmRcBase::Handle) => make_rsa_key(tpm)?,
        found => take(&mut &*found.map_err(refused("show its RSA key"))?)?,
    };
    let key = match &public.unique {
        TpmuPublicId::Rsa(modulus) => RsaKey::from_bytes(modulus).ok(),
        _ => None,
    };
    let taken = "another program's key is at the TPM's handle 0x81010001, which is for its RSA \
        endorsement key; if nothing needs it, remove it with tpm2_evictcontrol";
    key.ok_or_else(|| io::Error::other(taken))
}

/// No other key's template is as long as a modulus.
pub(crate) fn makes_rsa_key(command: &[u8]) -> bool {
    let code = TpmCc::CreatePrimary.value().to_be_bytes();
    command.len() > RsaKey::BYTES && command.get(6..10) == Some(&code)
}

fn make_rsa_key(tpm: &mut impl Transport) -> io::Result<Tpm2bPublic> {
    let template = match template(tpm, KeyKind::Rsa)? {
        none if none.is_empty() => raw::sized(KeyKind::Rsa.default_template()?)?,
        vendors => vendors,
    };
    let made = create(tpm, Hierarchy::Endorsement.handle(), &template)?;
    let (handle, public) = made.map_err(refused("make its RSA key"))?;
    let handles = [Hierarchy::Owner.handle(), handle];
    let kept = raw::order(tpm, TpmCc::EvictControl, &handles, &RsaKey::HANDLE.to_be_bytes());
    raw::ask(tpm, TpmCc::FlushContext, &[handle])?.ok();
    kept?.map(|_| public).map_err(refused("keep its RSA key"))
}

/// Has the chip derive a key, and gives its handle, which the caller must flush.
pub(crate) fn create(
    tpm: &mut impl Transport,
    hierarchy: u32,
    template: &[u8],
) -> io::Result<Result<(u32, Tpm2bPublic), TpmRcBase>> {
    const NO_SECRET: [u8; 6] = [0, 4, 0, 0, 0, 0];
    const NO_DATA_OR_PCRS: [u8; 6] = [0; 6];
    let parameters = [&NO_SECRET, template, &NO_DATA_OR_PCRS].concat();
    let reply = match raw::order(tpm, TpmCc::CreatePrimary, &[hierarchy], &parameters)? {
        Ok(reply) => reply,
        Err(reason) => return Ok(Err(reason)),
    };
    let rest = &mut &*reply;
    let (handle, _size) = (take::<TpmUint32>(rest)?, take::<TpmUint32>(rest)?);
    Ok(Ok((handle.value(), take(rest)?)))
}

/// The whole of an index. Empty if it is absent, or will not be read.
fn read(tpm: &mut impl Transport, index: u32) -> io::Result<Vec<u8>> {
    let doing = format!("show its index {index:#010x}");
    let reply = match raw::ask(tpm, TpmCc::NvReadPublic, &[index])? {
        Err(TpmRcBase::Handle) => return Ok(Vec::new()),
        found => found.map_err(refused(&doing))?,
    };
    let public: TpmsNvPublic = take(&mut reply.get(2..).unwrap_or_default())?;
    // Elsewhere, a wrong guess at an index's own password counts towards a lockout.
    let is_open = public.attributes.contains(TpmaNv::AUTHREAD | TpmaNv::NO_DA);
    let handles = [if is_open { index } else { Hierarchy::Owner.handle() }, index];
    let (size, step) = (public.data_size.value(), Limits::read(tpm)?.transfer_bytes.clamp(1, 1024));
    let mut contents = Vec::new();
    for offset in (0..size).step_by(step as usize) {
        let range = [(size - offset).min(step as u16), offset].map(u16::to_be_bytes);
        let reply = raw::order(tpm, TpmCc::NvRead, &handles, range.as_flattened())?;
        let Ok(reply) = reply else { return Ok(Vec::new()) };
        let rest = &mut reply.get(4..).unwrap_or_default();
        let length = take::<TpmUint16>(rest)?.value().into();
        contents.extend(rest.get(..length).ok_or_else(garbled)?);
    }
    Ok(contents)
}

fn padded<const N: usize>(bytes: &[u8], length: usize) -> io::Result<TpmBuffer<N>> {
    let mut padded = bytes.to_vec();
    padded.resize(length.max(bytes.len()), 0);
    padded[..].try_into().map_err(|_| garbled())
}
