//! A TPM whose vendor certifies only its RSA key.
//!
//! That key vouches for the chip's P-256 one, at each provisioning. So no launch waits for a chip
//! to make an RSA key, and no enclave on its path has code for one.

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The modulus of an RSA endorsement key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<u8>")]
pub struct RsaKey(Vec<u8>);

impl RsaKey {
    /// Where the TCG's provisioning guidance has a TPM keep it. The host puts it there.
    pub const HANDLE: u32 = 0x8101_0001;
    /// The length of the modulus.
    pub const BYTES: usize = 256;
    /// The exponent of every such key.
    pub const EXPONENT: u32 = 65_537;

    /// Takes a big-endian modulus.
    pub fn from_bytes(modulus: &[u8]) -> Result<Self> {
        modulus.to_vec().try_into()
    }

    /// The modulus, big-endian.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Checks that the TPM which holds this key also holds `key`.
    ///
    /// Only that TPM can read the session's salt, and so authenticate its reply. The reply shows the
    /// key's attributes, by which it never leaves the chip.
    #[cfg(feature = "rsa")]
    pub fn vouch_for(
        &self,
        key: &crate::EndorsementKey,
        transport: &mut impl crate::Transport,
    ) -> Result<()> {
        use rsa::traits::PaddingScheme;
        use rsa::{BoxedUint, Oaep, PublicKey};
        use tpm2_protocol::data::{TpmRh, TpmaSession};

        use crate::{Auth, channel::Channel, crypto, primary::Template, wire};

        let salt = zeroize::Zeroizing::new(crypto::random()?);
        let modulus = BoxedUint::from_be_slice_vartime(&self.0);
        let public = PublicKey::new(modulus, Self::EXPONENT.into()).map_err(|_| INVALID)?;
        let padding = Oaep::<sha2::Sha256>::new_with_label(*b"SECRET\0");
        let hidden = padding.encrypt(&mut getrandom::SysRng, &public, &*salt);
        let salt = (crypto::Key::new(&*salt, &[]), hidden.map_err(|_| Error::Random)?);
        let mut channel = Channel::salted(&mut *transport, Self::HANDLE.into(), &salt)?;

        let (template, hierarchy) = (Template::endorsement(key.curve())?, TpmRh::Endorsement);
        let call = channel.begin(&Auth::empty())?.after_password();
        let names = wire::permanent(hierarchy);
        let reply = call.send(&template.command, names.as_bytes(), TpmaSession::AUDIT)?;
        let found = template.accept(channel.tpm, reply)?;
        wire::flush(channel.tpm, found.handle);
        (found.point == key.to_bytes()).then_some(()).ok_or(Error::WrongTpm)
    }
}

const INVALID: Error = Error::Invalid("an RSA endorsement key must have 2048 bits");

impl TryFrom<Vec<u8>> for RsaKey {
    type Error = Error;

    fn try_from(modulus: Vec<u8>) -> Result<Self> {
        let is_full = modulus.len() == Self::BYTES && modulus.first() >= Some(&0x80);
        is_full.then_some(Self(modulus)).ok_or(INVALID)
    }
}
