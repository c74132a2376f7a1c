//! Telling what a file is, so that one in the wrong place can be named.

use std::fmt;

use crate::{Document, document};

/// What a file says that it is. Nothing here has checked the rest of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    /// It has no bytes.
    Empty,
    /// A program's or a function's package, or a sealed input.
    Package,
    /// One of the manufacturer's enclaves.
    SignedEnclave,
    /// What a program sealed for its developer.
    SealedResult,
    /// A result with the proof of where it came from.
    Receipt,
    /// A manufacturer's or a server's keys, under a TPM.
    Vault,
    /// A backup or a delegation.
    Bundle,
    /// A program, for Linux or for SGX.
    Elf,
    /// An enclave's signature, on its own.
    Sigstruct,
    /// A WebAssembly module, in binary.
    Wasm,
    /// A key or a certificate, as text.
    Pem,
    /// A private key in binary, with or without a passphrase.
    DerKey,
    /// A [`Document`], by its `kind` in lower case.
    Document(String),
}

const MARKS: [(&[u8], FileKind); 10] = [
    (b"BLRPHPKG", FileKind::Package),
    (b"BLRPHIMG", FileKind::SignedEnclave),
    (b"BLRPHRES", FileKind::SealedResult),
    (b"BLRPHRCT", FileKind::Receipt),
    (b"BLRPHKEY", FileKind::Vault),
    (b"BLRPHBAK", FileKind::Bundle),
    (b"\x7fELF", FileKind::Elf),
    (b"\x06\0\0\0\xe1\0\0\0", FileKind::Sigstruct),
    (b"\0asm", FileKind::Wasm),
    (b"-----BEGIN ", FileKind::Pem),
];

impl FileKind {
    /// What the file that starts with `bytes` is. A document shows that only when it is whole.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        match MARKS.into_iter().find(|(mark, _)| bytes.starts_with(mark)) {
            Some((_, kind)) => Some(kind),
            None if bytes.is_empty() => Some(Self::Empty),
            None if starts_as_der_key(bytes) => Some(Self::DerKey),
            None => match document::parse(bytes) {
                Ok(table) => Some(Self::Document(table.get("kind")?.as_str()?.to_lowercase())),
                Err(_) => str::from_utf8(bytes).ok()?.contains("-----BEGIN ").then_some(Self::Pem),
            },
        }
    }

    /// The kind of the document `D`.
    pub fn document<D: Document>() -> Self {
        Self::Document(D::KIND.to_lowercase())
    }
}

/// Whether `bytes` hold a private key, in a form of ours or of OpenSSL's.
pub fn is_key(bytes: &[u8]) -> bool {
    const PEM: &[u8] = b"PRIVATE KEY-----";
    match FileKind::of(bytes) {
        Some(FileKind::Vault | FileKind::Bundle | FileKind::DerKey) => true,
        Some(FileKind::Document(kind)) => {
            kind.ends_with(" key") || ["fuses", "inventory", "membership"].contains(&&*kind)
        }
        Some(FileKind::Pem) | None => bytes.windows(PEM.len()).any(|text| text == PEM),
        Some(_) => false,
    }
}

/// A SEQUENCE that starts with a version, or with a scheme of PKCS #5 or #12. No certificate does.
fn starts_as_der_key(bytes: &[u8]) -> bool {
    let ([0x30, 0x82, _, _, fields @ ..] | [0x30, 0x81, _, fields @ ..] | [0x30, _, fields @ ..]) =
        bytes
    else {
        return false;
    };
    matches!(
        fields,
        [2, 1, ..] | [0x30, _, 6, _, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 5 | 12, ..]
    )
}

impl fmt::Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Empty => "empty",
            Self::Package => "a package",
            Self::SignedEnclave => "a signed enclave",
            Self::SealedResult => "a sealed result",
            Self::Receipt => "a receipt",
            Self::Vault => "a server's sealed keys",
            Self::Bundle => "a manufacturer's backup or delegation",
            Self::Elf => "an ELF program",
            Self::Sigstruct => "a SIGSTRUCT",
            Self::Wasm => "a WebAssembly module",
            Self::Pem => "a PEM file",
            Self::DerKey => "a DER key",
            Self::Document(kind) if kind.is_empty() => "an unnamed kind of file",
            Self::Document(kind) => {
                let article = if kind.starts_with(['a', 'e', 'i', 'o', 'u']) { "an" } else { "a" };
                return write!(f, "{article} {} file", kind.escape_debug());
            }
        })
    }
}
