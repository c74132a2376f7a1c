//! Checks a SIGSTRUCT as EINIT does.
//!
//! The emulated CPU also takes a hash-based surname. The SIGSTRUCT then has the author's id for
//! its modulus, the token's length for its exponent, and zeros for its signature and quotients.

use sgx_isa::{ErrorCode, SIGSTRUCT_HEADER1, SIGSTRUCT_HEADER2, Sigstruct};
use sha2::{Digest, Sha256};
use surname::{HashKey, RsaKey, RsaToken, Strength, Surnaming};

pub use surname::PKCS1_PAD;

pub(crate) const RSA_EXPONENT: u32 = 3;

/// An author's identity as the CPU derives keys from it.
///
/// The pad is what the signature gave, so a forgery that slipped past
/// the comparison would still get other keys than the author's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Surname {
    /// The hash of the modulus field.
    pub mrsigner: [u8; 32],
    /// The recovered message less its hash.
    pub pad: [u8; 384],
}

/// Parses a bare SIGSTRUCT: the right length and header, whatever its signature.
pub fn parse(bytes: &[u8]) -> Option<Box<Sigstruct>> {
    let sigstruct = Sigstruct::try_copy_from(bytes)?;
    (sigstruct.header == SIGSTRUCT_HEADER1).then(|| Box::new(sigstruct))
}

/// The hash of the signer's modulus.
pub fn mrsigner(sigstruct: &Sigstruct) -> [u8; 32] {
    Sha256::digest(sigstruct.modulus).into()
}

/// The strength of its signature, if that is hash-based.
pub fn strength(sigstruct: &Sigstruct) -> Option<Strength> {
    Strength::with_token_len(sigstruct.exponent as usize)
}

/// Checks the structure and the signature, and names the author. RSA has no `token`.
pub fn verify(sigstruct: &Sigstruct, token: &[u8]) -> Result<Surname, ErrorCode> {
    let Sigstruct { _reserved1, _reserved2, _reserved3, _reserved4, signature, q1, q2, .. } =
        sigstruct;
    let mut reserved = _reserved1.iter().chain(_reserved3).chain(_reserved4);
    let fits_scheme = match strength(sigstruct) {
        None => sigstruct.exponent == RSA_EXPONENT,
        Some(_) => [signature, q1, q2] == [&[0; 384]; 3],
    };
    if sigstruct.header != SIGSTRUCT_HEADER1
        || sigstruct.header2 != SIGSTRUCT_HEADER2
        || !matches!(sigstruct.vendor, 0 | 0x8086)
        || !fits_scheme
        || token.len() != token_len(sigstruct)
        || *_reserved2 != 0
        || reserved.any(|&byte| byte != 0)
    {
        return Err(ErrorCode::InvalidSigStruct);
    }
    let author = surname(sigstruct, token).filter(|author| author.pad == PKCS1_PAD);
    author.ok_or(ErrorCode::InvalidSignature)
}

/// Whom the signature names, before [`verify`] compares the pad.
pub fn surname(sigstruct: &Sigstruct, token: &[u8]) -> Option<Surname> {
    let (message, &Sigstruct { modulus, signature, q1, q2, .. }) =
        (signed_fields(sigstruct), sigstruct);
    let pad = match strength(sigstruct) {
        None => RsaKey::surname(&message, &RsaToken { modulus, signature, q1, q2 })?.pad,
        Some(_) => {
            let id = padded(&HashKey::surname(&message, &token.into())?);
            // So this too is the good pad exactly when the signature is good.
            std::array::from_fn(|at| PKCS1_PAD[at] ^ id[at] ^ modulus[at])
        }
    };
    Some(Surname { mrsigner: mrsigner(sigstruct), pad })
}

pub(crate) fn token_len(sigstruct: &Sigstruct) -> usize {
    strength(sigstruct).map_or(0, Strength::token_len)
}

/// The fields that the signature covers.
pub(crate) fn signed_fields(sigstruct: &Sigstruct) -> Vec<u8> {
    let (header, body) = sigstruct.signature_data();
    [header, body].concat()
}

pub(crate) fn padded(id: &[u8]) -> [u8; 384] {
    std::array::from_fn(|at| id.get(at).copied().unwrap_or(0))
}
