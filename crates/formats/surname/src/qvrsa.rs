//! RSA-3072 with exponent 3, as EINIT has it.
//!
//! The author supplies both quotients of cubing modulo N, so a verifier only
//! multiplies and subtracts. That is QVRSA.

use crypto_bigint::{CheckedSub, Limb, NonZero, U256, U1536, U3072, U6144};
use crypto_primes::hazmat::{SetBits, SmallFactorsSieveFactory};
use crypto_primes::{Flavor, is_prime, sieve_and_find};
use failure::Failure;
use getrandom::SysRng;
use rsa::pkcs1::{DecodeRsaPrivateKey, DecodeRsaPublicKey};
use rsa::pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePrivateKey, LineEnding};
use rsa::rand_core::UnwrapErr;
use rsa::traits::PublicKeyParts;
use rsa::{BoxedUint, PrivateKey, PublicKey};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::{Error, Surnaming};

const EXPONENT: u8 = 3;

/// What a good signature leaves once its hash is taken away (RFC 8017, 9.2). Big-endian.
pub const PKCS1_PAD: [u8; 384] = {
    let mut pad = [0; 384];
    let (ones, rest) = pad.split_at_mut(332);
    ones.copy_from_slice(&[0xff; 332]);
    (ones[0], ones[1]) = (0, 1);
    rest.split_at_mut(20).0.copy_from_slice(
        b"\x00\x30\x31\x30\x0d\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01\x05\x00\x04\x20",
    );
    pad
};

/// An author's RSA key.
pub struct RsaKey(PrivateKey);

/// Four little-endian numbers, as a SIGSTRUCT stores them.
#[derive(Clone)]
pub struct RsaToken {
    /// N.
    pub modulus: [u8; 384],
    /// s.
    pub signature: [u8; 384],
    /// ⌊s² / N⌋.
    pub q1: [u8; 384],
    /// ⌊s · (s² mod N) / N⌋.
    pub q2: [u8; 384],
}

/// An RSA author's name. Anyone can get the first half: only the two together name the author.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RsaId {
    /// SHA-256 of N, as it is stored.
    pub modulus_hash: [u8; 32],
    /// s³ less the message's hash, modulo N. For a good token that is [`PKCS1_PAD`].
    pub pad: [u8; 384],
}

impl RsaKey {
    /// Makes a key, which takes a few tenths of a second.
    pub fn generate() -> Self {
        let key = PrivateKey::from_p_q(prime().into(), prime().into(), EXPONENT.into());
        Self(key.expect("two such primes make a key"))
    }

    /// Reads PKCS #8, or the PKCS #1 that older OpenSSL and Intel's SDK write.
    pub fn from_pem(pem: &str) -> Option<Self> {
        let key = PrivateKey::from_pkcs8_pem(pem).or_else(|_| PrivateKey::from_pkcs1_pem(pem));
        key.ok().filter(suits_sgx).map(Self)
    }

    /// N, little-endian, of a public key in SPKI or PKCS #1, as DER or PEM.
    pub fn public_modulus(bytes: &[u8]) -> Option<[u8; 384]> {
        let pem = str::from_utf8(bytes).unwrap_or_default().trim_start_matches('\u{feff}').trim();
        let key = PublicKey::from_public_key_pem(pem).ok();
        let key = key.or_else(|| PublicKey::from_pkcs1_pem(pem).ok());
        let key = key.or_else(|| PublicKey::from_public_key_der(bytes).ok());
        let key = key.or_else(|| PublicKey::from_pkcs1_der(bytes).ok());
        key.filter(suits_sgx).map(|key| little_endian(&key.n().to_be_bytes()))
    }

    /// The key as PKCS #8.
    pub fn to_pem(&self) -> Zeroizing<String> {
        self.0.to_pkcs8_pem(LineEnding::LF).expect("a two-prime key has an encoding")
    }

    /// N, little-endian.
    pub fn modulus(&self) -> [u8; 384] {
        little_endian(&self.0.n().to_be_bytes())
    }

    /// Makes the token of `message`.
    pub fn sign(&self, message: &[u8]) -> Result<RsaToken, Error> {
        let hash = Sha256::digest(message);
        let signature = self.0.pkcs1v15_sign_prehash_with_rng::<Sha256, _>(&mut SysRng, &hash);
        Ok(RsaToken::new(self.modulus(), &signature.map_err(|why| Error::Rsa(why.to_string()))?))
    }
}

impl RsaToken {
    /// Adds the quotients to a signature, which is big-endian as PKCS #1 has it. It is not checked.
    ///
    /// # Panics
    ///
    /// If the modulus is zero.
    pub fn new(modulus: [u8; 384], signature: &[u8]) -> Self {
        let signature = little_endian(signature);
        let [n, s] = [modulus, signature].map(|it| U3072::from_le_slice(&it));
        let n = NonZero::new(n).expect("a modulus is not zero");
        let (q1, square) = product(&s, &s).div_rem_vartime(&n);
        let (q2, _) = product(&s, &square).div_rem_vartime(&n);
        let [q1, q2] = [q1, q2].map(|quotient| little_endian(&quotient.to_be_bytes()));
        Self { modulus, signature, q1, q2 }
    }
}

impl Surnaming for RsaKey {
    type Token = RsaToken;
    type Id = RsaId;

    fn id(&self) -> RsaId {
        RsaId { modulus_hash: Sha256::digest(self.modulus()).into(), pad: PKCS1_PAD }
    }

    fn authorize(&self, message: &[u8]) -> Result<RsaToken, Failure> {
        Ok(self.sign(message)?)
    }

    /// The range checks carry the security, so nothing here may wrap.
    fn surname(message: &[u8], token: &RsaToken) -> Option<RsaId> {
        let RsaToken { modulus, signature, q1, q2 } = token;
        let [n, s, q1, q2] = [modulus, signature, q1, q2].map(|it| U3072::from_le_slice(it));
        let residue = |value: U3072| {
            (!value.is_zero_vartime() && value.cmp_vartime(&n).is_lt()).then_some(value)
        };
        let reduce = |value: U6144, quotient: &U3072| {
            let (low, high): (U3072, U3072) =
                value.checked_sub(&product(&n, quotient)).into_option()?.split();
            residue(low).filter(|_| high.is_zero_vartime())
        };
        if n.bit_width_vartime() != U3072::BITS {
            return None;
        }
        let square = reduce(residue(s)?.concatenating_square(), &q1)?;
        let cube = reduce(product(&s, &square), &q2)?;

        let hash: U3072 = U256::from_be_slice(&Sha256::digest(message)).resize();
        let pad = cube.sub_mod(&hash, &NonZero::new(n).into_option()?);
        Some(RsaId { modulus_hash: Sha256::digest(modulus).into(), pad: pad.to_be_bytes().into() })
    }
}

fn suits_sgx(key: &impl PublicKeyParts) -> bool {
    key.n().bit_width() == U3072::BITS && *key.e() == BoxedUint::from(EXPONENT)
}

fn product(left: &U3072, right: &U3072) -> U6144 {
    left.concatenating_mul(right)
}

/// A prime that is 2 modulo 3, as the exponent needs. Testing that first saves most of the work.
fn prime() -> U1536 {
    let candidates = SmallFactorsSieveFactory::new(Flavor::Any, U1536::BITS, SetBits::TwoMsb);
    let three = NonZero::<Limb>::new_unwrap(EXPONENT.into());
    let suits = |_: &mut _, n: &U1536| n.rem_limb(three).0 == 2 && is_prime(Flavor::Any, n);
    let found = candidates.and_then(|all| sieve_and_find(&mut UnwrapErr(SysRng), all, suits));
    found.ok().flatten().expect("there are primes of this size")
}

/// The low 3,072 bits.
fn little_endian(big_endian: &[u8]) -> [u8; 384] {
    let mut field = [0; 384];
    field.iter_mut().zip(big_endian.iter().rev()).for_each(|(to, from)| *to = *from);
    field
}
