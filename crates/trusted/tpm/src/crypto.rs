//! The key derivations and the cipher of a session (Part 1, "Key Derivation Function").

use aes::{Aes128, cipher::KeyIvInit};
use hmac::{Hmac, KeyInit, Mac};
use p256::elliptic_curve::sec1::{FromSec1Point, ModulusSize, ToSec1Point};
use p256::elliptic_curve::{CurveArithmetic, Generate, PublicKey, ecdh::EphemeralSecret};
use sha2::{Digest, Sha256};
use tpm2_protocol::TpmMarshal;
use tpm2_protocol::data::TpmsEccPoint;
use zeroize::Zeroizing;

use crate::wire::{buffer, marshal};
use crate::{Error, Result};

/// An HMAC-SHA-256 key, padded with zeros to one block as HMAC itself would pad it.
///
/// The padding is also why auth values can keep the trailing zeros that a TPM strips.
pub(crate) struct Key(Zeroizing<[u8; 64]>);

impl Key {
    /// Joins two parts of at most 64 bytes in all.
    pub fn new(first: &[u8], second: &[u8]) -> Self {
        let mut key = Zeroizing::new([0; 64]);
        key.iter_mut().zip(first.iter().chain(second)).for_each(|(to, from)| *to = *from);
        Self(key)
    }

    pub fn mac(&self, parts: &[&[u8]]) -> [u8; 32] {
        let mut mac = Hmac::<Sha256>::new((&*self.0).into());
        parts.iter().for_each(|part| mac.update(part));
        mac.finalize().into_bytes().into()
    }

    /// KDFa, for 256 bits.
    pub fn derive(&self, label: &[u8], newer: &[u8], older: &[u8]) -> Zeroizing<[u8; 32]> {
        self.mac(&[&1u32.to_be_bytes(), label, &[0], newer, older, &256u32.to_be_bytes()]).into()
    }

    /// AES-128-CFB for the one message that has these nonces.
    pub fn cipher<C: KeyIvInit>(&self, newer: &[u8], older: &[u8]) -> Result<C> {
        let derived = self.derive(b"CFB", newer, older);
        let (key, iv) = derived.split_at(16);
        C::new_from_slices(key, iv).map_err(|_| Error::Invalid("the cipher is not AES-128"))
    }
}

/// A session's salt, and the form in which only the TPM can read it.
pub(crate) type Salt = (Key, Vec<u8>);
pub(crate) type Encryptor = cfb_mode::Encryptor<Aes128>;
pub(crate) type Decryptor = cfb_mode::Decryptor<Aes128>;

/// Makes a salt, and the point from which only the key at `point` (SEC1) can derive it again.
/// `D` is that key's name hash (Part 1, "ECDH" and "KDFe for ECDH").
pub(crate) fn salt<C, D: Digest>(point: &[u8]) -> Result<Salt>
where
    C: CurveArithmetic<FieldBytesSize: ModulusSize, AffinePoint: FromSec1Point<C> + ToSec1Point<C>>,
{
    let public = PublicKey::<C>::from_sec1_bytes(point).map_err(|_| Error::Forged)?;
    let secret = EphemeralSecret::<C>::try_generate().map_err(|_| Error::Random)?;
    let (ours, theirs) = (coordinates(&secret.public_key())?, coordinates(&public)?);
    let salt = D::new()
        .chain_update(1u32.to_be_bytes())
        .chain_update(secret.diffie_hellman(&public).raw_secret_bytes())
        .chain_update(b"SECRET\0")
        .chain_update(&*ours.x)
        .chain_update(&*theirs.x)
        .finalize();
    Ok((Key::new(&Zeroizing::new(salt), &[]), marshal(|writer| ours.marshal(writer))?))
}

fn coordinates<C>(key: &PublicKey<C>) -> Result<TpmsEccPoint>
where
    C: CurveArithmetic<FieldBytesSize: ModulusSize, AffinePoint: FromSec1Point<C> + ToSec1Point<C>>,
{
    let point = key.to_sec1_point(false);
    let (x, y) = point.x().zip(point.y()).ok_or(Error::Forged)?;
    Ok(TpmsEccPoint { x: buffer(x)?, y: buffer(y)? })
}

pub(crate) fn random() -> Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|_| Error::Random)?;
    Ok(bytes)
}
