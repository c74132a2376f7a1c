//! Each check of the library, on the stored samples. They also pin every derivation.

mod keys;
mod packing;
mod receipts;
mod recipients;
mod sealing;
mod terms;

use std::path::{Path, PathBuf};

use bellerophon_developer::*;
use encryptor::Package;

/// Asserts that a step fails with an error of this pattern.
macro_rules! refused {
    ($step:expr, $error:pat) => {
        match $step {
            Err($error) => {}
            Err(other) => panic!("refused for another reason: {other}"),
            Ok(_) => panic!("not refused"),
        }
    };
}
use refused;

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/samples/1").join(name)
}

fn read(name: &str) -> Vec<u8> {
    std::fs::read(sample(name)).unwrap()
}

fn package(name: &str) -> PackageFile {
    PackageFile::load(&sample(name)).unwrap()
}

fn developer() -> Developer {
    Developer::load(&sample("developer.pem")).unwrap()
}

/// The samples' hash key, copied into `dir`, since signing changes its file.
fn hash_developer(dir: &Path) -> Developer {
    std::fs::write(dir.join("hash.key"), read("hash.key")).unwrap();
    Developer::load(&dir.join("hash.key")).unwrap()
}

fn published() -> Published {
    Published::load(&sample("manufacturer.toml")).unwrap()
}

fn card() -> Card {
    Card::load(&sample("machine-1/card.toml")).unwrap()
}

/// A day into the samples' first epoch.
fn now() -> Timestamp {
    documents::time::parse_timestamp("2026-12-27T08:52:33Z").unwrap()
}

fn recipient() -> Recipient {
    recipient_under(|_| {})
}

/// The samples' machine, under their manufacturer's file after `change`.
fn recipient_under(change: impl FnOnce(&mut Published)) -> Recipient {
    let mut published = published();
    change(&mut published);
    let id = published.manufacturer.id();
    let card = Card { manufacturer: id.fingerprint, silicon: id.silicon, ..card() };
    Recipient::new(&published, &card, &Terms::until(now().plus(1)), now()).unwrap()
}

/// `hello.pkg`, with its image after `change`.
fn hello_with(change: impl FnOnce(&mut image::SignedImage)) -> PackageFile {
    let (file, mut bytes) = (package("hello.pkg"), Vec::new());
    let (package, mut signed) = file.program().unwrap();
    change(&mut signed);
    Package::write_head(&mut bytes, package.authenticator).unwrap();
    signed.write(&mut bytes).unwrap();
    PackageFile::new("changed.pkg", bytes)
}
