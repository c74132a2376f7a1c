//! Carries κ under a fresh ECDH secret, and a second one that no quantum computer finds. Its users bind
//! each public key into a report.

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use p256::elliptic_curve::sec1::ToSec1Point;
use p256::{PublicKey, SecretKey};
use sha2::Sha256;
use zeroize::{Zeroize, Zeroizing};

use crate::PayloadKey;
use crate::message::Point;

/// The other side is not who it must be, or the host changed a message.
#[derive(Clone, Copy, Debug)]
pub struct Rejected;

/// What goes into the key beside the ECDH secret.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// A hash of all that both ends have sent.
    pub transcript: &'a [u8; 32],
    /// Only the first version of local attestation has none.
    pub second_secret: Option<&'a [u8]>,
}

/// A key pair for one exchange.
#[derive(Zeroize)]
pub struct Ephemeral {
    secret: Zeroizing<[u8; 32]>,
    /// Its public half.
    pub public: Point,
}

impl Ephemeral {
    /// Makes one. One draw in 2^32 is not a scalar; that launch fails, and the next one works.
    pub fn new() -> Result<Self, Rejected> {
        let mut secret = Zeroizing::new([0; 32]);
        getrandom::fill(&mut *secret).map_err(|_| Rejected)?;
        let public = SecretKey::from_slice(&*secret).map_err(|_| Rejected)?.public_key();
        let public = public.to_sec1_point(false).as_bytes().try_into().map_err(|_| Rejected)?;
        Ok(Self { secret, public })
    }

    /// Encrypts `key` for `peer`, and gives it with its tag.
    pub fn seal(
        self,
        peer: &Point,
        context: Context,
        key: &PayloadKey,
    ) -> Result<([u8; 32], [u8; 16]), Rejected> {
        let (cipher, mut sealed) = (self.cipher(peer, context)?, key.0);
        let tag = cipher.encrypt_inout_detached(&[0; 12].into(), &[], (&mut sealed[..]).into());
        Ok((sealed, tag.map_err(|_| Rejected)?.into()))
    }

    /// Decrypts what `peer` gave by [`Self::seal`].
    pub fn open(
        &self,
        peer: &Point,
        context: Context,
        (sealed, tag): ([u8; 32], [u8; 16]),
    ) -> Result<PayloadKey, Rejected> {
        let (cipher, mut key) = (self.cipher(peer, context)?, PayloadKey(sealed));
        let text = (&mut key.0[..]).into();
        cipher
            .decrypt_inout_detached(&[0; 12].into(), &[], text, &tag.into())
            .map_err(|_| Rejected)?;
        Ok(key)
    }

    /// For the one message that an exchange encrypts.
    fn cipher(&self, peer: &Point, context: Context) -> Result<Aes256Gcm, Rejected> {
        let secret = SecretKey::from_slice(&*self.secret).map_err(|_| Rejected)?;
        let peer = PublicKey::from_sec1_bytes(peer).map_err(|_| Rejected)?;
        let shared = p256::ecdh::diffie_hellman(secret.to_nonzero_scalar(), peer.as_affine());
        let mut key = Zeroizing::new([0; 32]);
        let both = shared.extract::<Sha256>(context.second_secret);
        both.expand(context.transcript, &mut *key).map_err(|_| Rejected)?;
        Ok(Aes256Gcm::new((&*key).into()))
    }
}
