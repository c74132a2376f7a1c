//! The author's side of a SIGSTRUCT.

use failure::Failure;
use sgx_isa::{Attributes, AttributesFlags, SIGSTRUCT_HEADER1, SIGSTRUCT_HEADER2, Sigstruct};
use sha2::{Digest, Sha256};
use surname::{HashKey, RsaKey, RsaToken, Surnaming};
use zeroize::Zeroizing;

use crate::sigstruct::{RSA_EXPONENT, padded, signed_fields};
use crate::{Error, Image, SignedImage};

/// What an author states about an enclave, beside its measurement.
#[derive(Clone, Copy, Debug)]
pub struct Claims {
    /// The attributes that it must be loaded with, exactly.
    pub attributes: Attributes,
    /// ISVPRODID.
    pub product: u16,
    /// ISVSVN.
    pub version: u16,
}

impl Default for Claims {
    /// A 64-bit production enclave that uses x87, SSE and AVX.
    fn default() -> Self {
        let attributes = Attributes { flags: AttributesFlags::MODE64BIT, xfrm: 0b111 };
        Self { attributes, product: 0, version: 0 }
    }
}

/// An enclave author's RSA key.
pub struct SigningKey(RsaKey);

/// The public half of an RSA key that signs elsewhere, as in an HSM.
pub struct PublicKey([u8; 384]);

/// An enclave author's key, in either scheme.
pub enum Author {
    /// For any CPU.
    Rsa(SigningKey),
    /// For the emulated CPU alone.
    Hash(HashKey),
}

impl SigningKey {
    /// Makes a key, which takes a few tenths of a second.
    pub fn generate() -> Self {
        Self(RsaKey::generate())
    }

    /// Reads PKCS #8 or PKCS #1.
    pub fn from_pem(pem: &str) -> Result<Self, Error> {
        RsaKey::from_pem(pem).map(Self).ok_or(Error::BadKey)
    }

    /// The key as PKCS #8.
    pub fn to_pem(&self) -> Zeroizing<String> {
        self.0.to_pem()
    }

    /// MRSIGNER of the enclaves that this key signs.
    pub fn mrsigner(&self) -> [u8; 32] {
        self.0.id().modulus_hash
    }

    /// Measures and signs `image`. Every attribute is pinned, DEBUG included.
    pub fn sign<'a>(&self, image: Image<'a>, claims: Claims) -> SignedImage<'a> {
        self.sign_marked(image, claims, 0)
    }

    /// As [`Self::sign`], with `mark` in SWDEFINED, which the CPU ignores.
    pub fn sign_marked<'a>(&self, image: Image<'a>, claims: Claims, mark: u32) -> SignedImage<'a> {
        let mut sigstruct = unsigned(self.0.modulus(), RSA_EXPONENT, claims);
        (sigstruct.enclavehash, sigstruct.swdefined) = (image.mrenclave(), mark);
        self.fill(&mut sigstruct).expect("a valid key signs a hash");
        SignedImage { image, sigstruct, token: Vec::new() }
    }

    fn fill(&self, sigstruct: &mut Sigstruct) -> Result<(), surname::Error> {
        let RsaToken { signature, q1, q2, .. } = self.0.sign(&signed_fields(sigstruct))?;
        (sigstruct.signature, sigstruct.q1, sigstruct.q2) = (signature, q1, q2);
        Ok(())
    }
}

impl PublicKey {
    /// Reads SPKI or PKCS #1, as DER or PEM.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        RsaKey::public_modulus(bytes).map(Self)
    }

    /// MRSIGNER of the enclaves that this key signs.
    pub fn mrsigner(&self) -> [u8; 32] {
        Sha256::digest(self.0).into()
    }

    /// As [`Author::draft`].
    pub fn draft<'a>(&self, image: Image<'a>, claims: Claims) -> SignedImage<'a> {
        SignedImage { image, token: Vec::new(), sigstruct: unsigned(self.0, RSA_EXPONENT, claims) }
    }

    /// Measures a draft, and has `sign` sign the bytes by PKCS #1 v1.5 with SHA-256.
    /// Gives the SIGSTRUCT only if EINIT would take it.
    pub fn sign_draft<E>(
        &self,
        draft: &SignedImage,
        sign: impl FnOnce(&[u8]) -> Result<Vec<u8>, E>,
    ) -> Result<Option<Box<Sigstruct>>, E> {
        let mut signed = draft.sigstruct.clone();
        signed.enclavehash = draft.image.mrenclave();
        let RsaToken { signature, q1, q2, .. } =
            RsaToken::new(self.0, &sign(&signed_fields(&signed))?);
        (signed.signature, signed.q1, signed.q2) = (signature, q1, q2);
        Ok(crate::sigstruct::verify(&signed, &[]).is_ok().then_some(signed))
    }
}

impl Author {
    /// MRSIGNER of the enclaves that this key signs.
    pub fn mrsigner(&self) -> [u8; 32] {
        Sha256::digest(self.fields().0).into()
    }

    /// `image` with no measurement and no signature yet, but as long as it will be with them.
    pub fn draft<'a>(&self, image: Image<'a>, claims: Claims) -> SignedImage<'a> {
        let (modulus, exponent) = self.fields();
        let sigstruct = unsigned(modulus, exponent, claims);
        SignedImage { image, token: vec![0; crate::sigstruct::token_len(&sigstruct)], sigstruct }
    }

    /// Measures and signs a draft, and gives its SIGSTRUCT and its token.
    pub fn sign_draft(
        &self,
        draft: &SignedImage,
    ) -> Result<(Box<Sigstruct>, Vec<u8>), surname::Error> {
        let mut sigstruct = draft.sigstruct.clone();
        sigstruct.enclavehash = draft.image.mrenclave();
        let token = match self {
            Self::Rsa(key) => key.fill(&mut sigstruct).map(|()| Vec::new()),
            Self::Hash(key) => key.sign(&signed_fields(&sigstruct)),
        };
        Ok((sigstruct, token?))
    }

    /// The first release's [`Self::sign_draft`], whose error has no type.
    #[doc(hidden)]
    pub fn complete(&self, draft: &SignedImage) -> Result<(Box<Sigstruct>, Vec<u8>), Failure> {
        Ok(self.sign_draft(draft)?)
    }

    /// What goes into the fields of the modulus and the exponent.
    fn fields(&self) -> ([u8; 384], u32) {
        match self {
            Self::Rsa(key) => (key.0.modulus(), RSA_EXPONENT),
            Self::Hash(key) => (padded(&key.id()), key.strength().token_len() as u32),
        }
    }
}

fn unsigned(modulus: [u8; 384], exponent: u32, claims: Claims) -> Box<Sigstruct> {
    Box::new(Sigstruct {
        header: SIGSTRUCT_HEADER1,
        header2: SIGSTRUCT_HEADER2,
        modulus,
        exponent,
        miscmask: !0,
        attributes: claims.attributes,
        attributemask: [!0; 2],
        isvprodid: claims.product,
        isvsvn: claims.version,
        ..Sigstruct::default()
    })
}
