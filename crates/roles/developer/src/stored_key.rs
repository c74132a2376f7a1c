//! Signing keys in the forms that people keep them in.

use std::path::{Path, PathBuf};

use base64ct::{Base64, Encoding};
use disk::FileKind;
use image::{Author, SigningKey};
use pkcs8::der::Decode;
use pkcs8::{EncryptedPrivateKeyInfoRef, LineEnding, PrivateKeyInfoRef, SecretDocument, pkcs5};
use surname::HashKey;
use zeroize::Zeroizing;

use crate::{Developer, Error, Result};

const MAX_KEY_FILE: u64 = 64 << 10;

/// A signing key that has been read, and may yet need its passphrase.
///
/// It is a hash key's file, or an RSA key in PKCS #8 or PKCS #1, as PEM or DER.
pub struct StoredKey {
    name: PathBuf,
    form: Form,
}

enum Form {
    Der(Zeroizing<Vec<u8>>),
    HashKeyFile,
}

/// Why a key cannot sign enclaves.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence says what it is")]
pub enum KeyFlaw {
    #[error("it is cut short or damaged")]
    Damaged,
    #[error("it holds no private key")]
    NotPrivate,
    #[error("it holds several private keys")]
    Several,
    #[error("it is not an RSA key in PKCS #8 or PKCS #1")]
    NotRsa,
    #[error("it has {0} bits, and SGX takes only 3072")]
    Size(usize),
    #[error("its exponent is {0}, and SGX takes only 3")]
    Exponent(u64),
    #[error("it is encrypted in an old or unusual way")]
    Encryption,
    #[error("it has a passphrase")]
    NeedsPassphrase,
    #[error("the passphrase is wrong")]
    WrongPassphrase,
}

impl StoredKey {
    /// Reads a key's file.
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = Zeroizing::new(disk::read(path, MAX_KEY_FILE)?);
        if FileKind::of(&bytes) == Some(HashKey::file_kind()) {
            return Ok(Self { name: path.into(), form: Form::HashKeyFile });
        }
        Self::new(path, &bytes)
    }

    /// Takes an RSA key from memory. Errors call it `name`.
    pub fn new(name: impl Into<PathBuf>, bytes: &[u8]) -> Result<Self> {
        let name = name.into();
        let der = match FileKind::of(bytes) {
            Some(FileKind::DerKey) => Ok(Zeroizing::new(bytes.into())),
            Some(kind) if kind == HashKey::file_kind() => Err(surname::Error::NotAFile)?,
            _ if find(bytes, BEGIN).is_some() => from_pem(bytes),
            _ => {
                let wanted = "a PEM key or a hash key in UTF-8 text, or a DER key";
                Err(disk::Error::wrong_kind(&name, bytes, wanted))?
            }
        };
        match der {
            Ok(der) => Ok(Self { name, form: Form::Der(der) }),
            Err(flaw) => Err(Error::BadKey(name, flaw)),
        }
    }

    /// Whether [`Self::open`] needs a passphrase.
    pub fn is_encrypted(&self) -> bool {
        matches!(&self.form, Form::Der(der) if EncryptedPrivateKeyInfoRef::from_der(der).is_ok())
    }

    /// The key's holder. Every form of one key gives the same.
    pub fn open(self, passphrase: Option<&[u8]>) -> Result<Developer> {
        let author = match &self.form {
            Form::HashKeyFile => Author::Hash(HashKey::load(&self.name)?),
            Form::Der(der) => {
                Author::Rsa(from_der(der, passphrase).map_err(|it| Error::BadKey(self.name, it))?)
            }
        };
        Ok(Developer::new(author))
    }
}

const BEGIN: &[u8] = b"-----BEGIN ";

/// The one private key among any other text and blocks, however its lines are broken or indented.
fn from_pem(text: &[u8]) -> Result<Zeroizing<Vec<u8>>, KeyFlaw> {
    let starts = (0..text.len()).filter_map(|at| text[at..].strip_prefix(BEGIN));
    let blocks = starts.filter_map(|block| find(block, b"-----"));
    let keys = Vec::from_iter(blocks.filter(|(label, _)| label.ends_with(b"PRIVATE KEY")));
    let body = match keys[..] {
        [] => return Err(KeyFlaw::NotPrivate),
        [(b"PRIVATE KEY" | b"RSA PRIVATE KEY" | b"ENCRYPTED PRIVATE KEY", rest)] => {
            find(rest, b"-----END ").ok_or(KeyFlaw::Damaged)?.0
        }
        [_] => return Err(KeyFlaw::NotRsa),
        _ => return Err(KeyFlaw::Several),
    };
    if find(body, b"Proc-Type:").is_some() {
        return Err(KeyFlaw::Encryption);
    }
    let (mut base64, mut bytes) = (Zeroizing::new(Vec::with_capacity(body.len())), body.iter());
    while let Some(&byte) = bytes.next() {
        match byte {
            // A variable or a JSON string may spell a line's end as \n.
            b'\\' => _ = bytes.next(),
            _ if byte.is_ascii_whitespace() => {}
            _ => base64.push(byte),
        }
    }
    let length = Base64::decode_in_place(&mut base64).map_err(|_| KeyFlaw::Damaged)?.len();
    base64.truncate(length);
    Ok(base64)
}

/// What stands before and after the first `mark`.
fn find<'a>(text: &'a [u8], mark: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = text.windows(mark.len()).position(|found| found == mark)?;
    Some((&text[..at], &text[at + mark.len()..]))
}

fn from_der(der: &[u8], passphrase: Option<&[u8]>) -> Result<SigningKey, KeyFlaw> {
    let Ok(encrypted) = EncryptedPrivateKeyInfoRef::from_der(der) else {
        return from_plain_der(der);
    };
    match encrypted.decrypt(passphrase.ok_or(KeyFlaw::NeedsPassphrase)?) {
        Ok(plain) => from_plain_der(plain.as_bytes()),
        Err(pkcs8::Error::EncryptedPrivateKey(
            pkcs5::Error::UnsupportedAlgorithm { .. } | pkcs5::Error::NoPbes1CryptSupport,
        )) => Err(KeyFlaw::Encryption),
        Err(_) => Err(KeyFlaw::WrongPassphrase),
    }
}

fn from_plain_der(der: &[u8]) -> Result<SigningKey, KeyFlaw> {
    let document = SecretDocument::try_from(der).map_err(|_| KeyFlaw::Damaged)?;
    let (label, numbers) = match PrivateKeyInfoRef::from_der(der) {
        Ok(key) if key.algorithm.oid.as_bytes().starts_with(RSA_FAMILY) => {
            ("PRIVATE KEY", key.private_key.as_bytes())
        }
        Ok(_) => return Err(KeyFlaw::NotRsa),
        // Where a plain key has its version, an encrypted one has its scheme.
        Err(_) if der.get(4) == Some(&0x30) => return Err(KeyFlaw::Encryption),
        Err(_) => ("RSA PRIVATE KEY", der),
    };
    let numbers = pkcs1::RsaPrivateKeyRef::from_der(numbers).map_err(|_| KeyFlaw::NotRsa)?;
    let modulus = numbers.modulus.as_bytes();
    let bits = 8 * modulus.len() - modulus.first().map_or(0, |top| top.leading_zeros() as usize);
    if bits != 3072 {
        return Err(KeyFlaw::Size(bits));
    }
    let digits = numbers.public_exponent.as_bytes().iter();
    let exponent = digits.fold(0u64, |high, &low| high.saturating_mul(256) | u64::from(low));
    if exponent != 3 {
        return Err(KeyFlaw::Exponent(exponent));
    }
    let pem = document.to_pem(label, LineEnding::LF).map_err(|_| KeyFlaw::Damaged)?;
    SigningKey::from_pem(&pem).map_err(|_| KeyFlaw::Damaged)
}

/// 1.2.840.113549.1.1, under which PKCS #1 names its algorithms.
const RSA_FAMILY: &[u8] = b"\x2a\x86\x48\x86\xf7\x0d\x01\x01";
