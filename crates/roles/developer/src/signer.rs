//! What signs a developer's images: a key in this process, or a command.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use base64ct::{Base64, Encoding};
use image::{Author, Claims, Image, PublicKey, SignedImage};

use crate::{Error, Result};

const SIGNATURE: usize = 384;

/// The public half of a key that never enters this process, as in an HSM.
pub struct ExternalKey(PublicKey);

pub(crate) enum Signer {
    Key(Author),
    Command(ExternalKey, String),
    /// For a holder of an app's key alone, who seals and opens.
    Absent([u8; 32]),
}

impl ExternalKey {
    /// Reads an RSA public key of 3072 bits with exponent 3, as PEM or DER.
    pub fn load(path: &Path) -> Result<Self> {
        let key = PublicKey::parse(&zeroize::Zeroizing::new(disk::read(path, 64 << 10)?));
        key.map(Self).ok_or_else(|| Error::BadPublicKey(path.into()))
    }

    /// MRSIGNER of the programs that it signs.
    pub fn mrsigner(&self) -> [u8; 32] {
        self.0.mrsigner()
    }
}

impl Signer {
    pub fn mrsigner(&self) -> [u8; 32] {
        match self {
            Self::Key(author) => author.mrsigner(),
            Self::Command(key, _) => key.mrsigner(),
            Self::Absent(mrsigner) => *mrsigner,
        }
    }

    pub fn sign<'a>(&self, image: Image<'a>, claims: Claims) -> Result<SignedImage<'a>> {
        match self {
            Self::Key(author) => {
                let draft = author.draft(image, claims);
                let (sigstruct, token) = author.sign_draft(&draft)?;
                Ok(SignedImage { sigstruct, token, ..draft })
            }
            Self::Command(key, command) => {
                let draft = key.0.draft(image, claims);
                let sigstruct = key.0.sign_draft(&draft, |bytes| ask(command, bytes))?;
                Ok(SignedImage { sigstruct: sigstruct.ok_or(Error::WrongSignature)?, ..draft })
            }
            Self::Absent(_) => Err(Error::NoSigner),
        }
    }
}

/// No failure repeats the command, which may hold a PIN.
fn ask(command: &str, bytes: &[u8]) -> Result<Vec<u8>> {
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let output = shell.spawn().and_then(|mut child| {
        // The pipe has room for them. A command that does not read them fails below.
        let _ = child.stdin.take().map(|mut input| input.write_all(bytes));
        child.wait_with_output()
    });
    let output = output.map_err(|cause| Error::SignerFailed(cause.to_string()))?;
    if !output.status.success() {
        return Err(Error::SignerFailed(output.status.to_string()));
    }
    let text = String::from_utf8_lossy(&output.stdout).replace(char::is_whitespace, "");
    let forms = [Some(output.stdout), hex::decode(&text).ok(), Base64::decode_vec(&text).ok()];
    forms.into_iter().flatten().find(|form| form.len() == SIGNATURE).ok_or(Error::NotASignature)
}
