//! A judge for each format: it gives any bytes a verdict, and panics if a rule of the format breaks.
//!
//! `tests/vectors/README.md` defines the verdicts.

mod companions;
mod enclaves;
mod keys;
mod messages;
mod programs;
mod services;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub use companions::SENSOR;
pub use keys::{SEAL_KEY, SVN};

type Judge = fn(&[u8]) -> Result<&'static str, String>;

const JUDGES: [(&str, Judge); 13] = [
    ("authenticator", keys::authenticator),
    ("files", programs::files),
    ("hases", companions::hases),
    ("keystore", keys::keystore),
    ("layout", enclaves::layout),
    ("package", keys::package),
    ("receipt", companions::receipt),
    ("service", services::judge),
    ("sigstruct", enclaves::signature),
    ("surname", companions::surname),
    ("tpm", messages::tpm),
    ("wasi", programs::calls),
    ("wire", messages::wire),
];

/// The payload key (κ) that every authenticator delivers.
pub const PAYLOAD_KEY: [u8; 32] = [5; 32];
/// The purpose (φ) of a launch.
pub const PURPOSE: [u8; 32] = [6; 32];
/// The key inside every package, which its inputs and results depend on.
pub const PACKAGE_KEY: [u8; 32] = [7; 32];
/// What each input and result holds, and the nonce of each result.
pub const PLAINTEXT: &[u8] = b"Pegasus";

/// Each format's vectors, by the names of their files.
pub static VECTORS: LazyLock<BTreeMap<&str, BTreeMap<String, Vec<u8>>>> = LazyLock::new(|| {
    let read = |format: &str| {
        let entries = folder(format).read_dir().unwrap().map(Result::unwrap);
        entries.map(|it| (it.file_name().into_string().unwrap(), fs::read(it.path()).unwrap()))
    };
    JUDGES.iter().map(|(format, _)| (*format, read(format).collect())).collect()
});

/// Where the vectors of `format` lie.
pub fn folder(format: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../vectors").join(format)
}

/// The verdict on `bytes`, as one of `format`.
pub fn judge(format: &str, bytes: &[u8]) -> String {
    let (_, judge) = JUDGES.iter().find(|(name, _)| *name == format).expect("a known format");
    let verdict = judge(bytes).map_or_else(|refusal| refusal, String::from);
    // Nobody here has the keys to make another.
    if matches!(&verdict[..], "opens" | "verifies") {
        let is_vector = VECTORS[format].values().any(|vector| vector == bytes);
        assert!(is_vector, "a forged {format} {verdict}: {bytes:?}");
    }
    verdict
}

/// The verdict for an error: `OtherTarget` gives `other-target`.
fn name(error: impl Debug) -> String {
    let variant = format!("{error:?}");
    let letters = variant.chars().take_while(char::is_ascii_alphabetic).enumerate();
    let spell = |(at, letter): (usize, char)| {
        (at > 0 && letter.is_uppercase()).then_some('-').into_iter().chain(letter.to_lowercase())
    };
    letters.flat_map(spell).collect()
}
