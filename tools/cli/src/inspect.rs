//! `bellerophon inspect`.

use std::path::{Path, PathBuf};

use developer::{App, AppKey, Signature, StoredKey};
use disk::FileKind;
use documents::time::{show, show_seconds};
use documents::{Card, Document, Published};
use encryptor::{Contents, Package, PackageError, PackageFile, Payload};
use failure::Code;
use format::{Unreadable, Version};
use image::SignedImage;
use protocol::authenticator::Header;
use protocol::{Firmware, Identity, Provider, Silicon, Target};

use crate::developer::PassphraseOption;
use crate::error::{Error, Result};
use crate::ui::{self, Facts};
use crate::{app, keygen};

const WANTED: &str = "a package, card, manufacturer file, signing key or SIGSTRUCT";

#[derive(clap::Args)]
pub struct Arguments {
    /// The file
    file: PathBuf,
    #[command(flatten)]
    passphrase: PassphraseOption,
}

pub fn run(Arguments { file, passphrase }: Arguments) -> Result<()> {
    let (facts, version) = match FileKind::of(&disk::read_start(&file, 8)?) {
        Some(FileKind::Package) => package(&file)?,
        Some(FileKind::SignedEnclave) => signed_enclave(&file)?,
        _ => small_file(&file, &passphrase)?,
    };
    let version = version.map(|Version(number)| number);
    if ui::wants_json() { facts.with("format_version", version) } else { facts }.print()
}

/// What a file says, and the version of its format if that is one of ours.
type Description = (Facts, Option<Version>);

fn package(path: &Path) -> Result<Description> {
    let file = PackageFile::load_to_describe(path)?;
    let Contents { package, payload, versions, .. } = file.contents()?;
    ui::mention(package.header.identity.manufacturer.silicon);
    let head = file.head()?;
    let header = header(&package.header)
        .with("post_quantum", head.is_post_quantum())
        .and(fleet(head.headers().map(|it| &it.identity)));
    let facts = match &payload {
        Payload::Program(signed) => kind("package").and(header).and(enclave(signed)),
        Payload::Function { enclave } => kind("function")
            .and(header)
            .with("mrenclave", hex::encode(enclave))
            .with("keep_warm", sealed::is_warm_workload(package.payload)),
        Payload::Guest(size) => {
            kind("vm").and(header).with("memory_mib", size.memory_mib).with("cpus", size.cpus)
        }
        Payload::Input => kind("input").and(header),
        Payload::Request => kind("request").and(header),
        Payload::Volume { min_version, .. } => {
            kind("volume").and(header).with("min_version", min_version)
        }
        _ => kind("package").and(header),
    };
    Ok((facts, Some(versions.package)))
}

fn signed_enclave(path: &Path) -> Result<Description> {
    let bytes = disk::read(path, Package::MAX_SIZE)?;
    let version = SignedImage::version(&bytes);
    if let Err(Unreadable::Newer(newer)) = version {
        return Err(disk::Error::Newer { path: path.into(), newer }.into());
    }
    let signed = SignedImage::parse(&bytes)
        .map_err(|why| PackageError::Damaged { path: path.into(), why: why.to_string() })?;
    Ok((kind("enclave").and(enclave(&signed)), version.ok()))
}

fn small_file(path: &Path, passphrase: &PassphraseOption) -> Result<Description> {
    let bytes = zeroize::Zeroizing::new(disk::read_start(path, 1 << 20)?);
    if let Some(signed) = Signature::of_sigstruct(&bytes) {
        return Ok((kind("sigstruct").and(signature(signed)), None));
    }
    let name = path.display();
    let facts = match FileKind::of(&bytes) {
        Some(found) if found == FileKind::document::<Card>() => card(&Card::load(path)?),
        Some(found) if found == FileKind::document::<App>() => {
            kind("app").and(app::describe(&App::load(path)?))
        }
        Some(found) if found == FileKind::document::<AppKey>() => {
            kind("app key").and(app::describe(&AppKey::load(path)?.public()))
        }
        Some(FileKind::Document(found)) if found == "manufacturer" => {
            manufacturer(&Published::load(path)?)
        }
        Some(found)
            if [FileKind::Pem, FileKind::DerKey, surname::HashKey::file_kind()]
                .contains(&found) =>
        {
            kind("key").and(keygen::describe(&passphrase.open(StoredKey::load(path)?)?)?)
        }
        Some(FileKind::Sigstruct) => {
            return Err(Error::new(Code::Malformed, format!("{name} is a damaged SIGSTRUCT")));
        }
        Some(_) => return Err(disk::Error::wrong_kind(path, &bytes, WANTED).into()),
        None => {
            let why = disk::why_not_a_document(&bytes);
            let message = format!("{name} is not {WANTED}. Read as text: {why}");
            return Err(Error::new(Code::WrongKind, message));
        }
    };
    Ok((facts, document_version(&bytes)))
}

fn document_version(bytes: &[u8]) -> Option<Version> {
    #[derive(serde::Deserialize)]
    struct AnyDocument {
        version: u8,
    }
    toml::from_slice(bytes).ok().map(|AnyDocument { version }| Version(version))
}

fn card(card: &Card) -> Facts {
    ui::mention(card.silicon);
    kind("card")
        .and(silicon(card.silicon))
        .with("manufacturer", card.manufacturer)
        .and(place(&card.provider(), card.firmware, &card.target()))
        .with("cpu", card.cpu)
        .with("post_quantum", card.ml_kem_key.is_some())
}

fn manufacturer(Published { manufacturer, .. }: &Published) -> Facts {
    ui::mention(manufacturer.silicon);
    kind("manufacturer")
        .and(silicon(manufacturer.silicon))
        .with("manufacturer", manufacturer.id().fingerprint)
        .with("origin", show(manufacturer.schedule.origin))
        .with("major_period", show_seconds(manufacturer.schedule.major.seconds()))
        .with("server_key", manufacturer.server_key)
        .with("mrsigner", manufacturer.mrsigner)
}

fn kind(kind: &str) -> Facts {
    Facts::default().with("kind", kind)
}

/// What an authenticator claims.
pub fn header(Header { identity, major, expires, .. }: &Header) -> Facts {
    let end = identity.manufacturer.schedule.end(*major);
    silicon(identity.manufacturer.silicon)
        .with("manufacturer", identity.manufacturer.fingerprint)
        .and(place(&identity.provider, identity.firmware, &identity.target))
        .with("major_epoch", major)
        .with("reencrypt_by", (end < *expires).then(|| show(end)))
        .with("expires", show(*expires))
}

/// Every target, if there are several. The other facts are the first one's.
pub fn fleet<'a>(all: impl Iterator<Item = &'a Identity>) -> Facts {
    let targets = Vec::from_iter(all.map(|identity| identity.target.to_string()));
    if targets.len() > 1 { Facts::default().with("targets", targets) } else { Facts::default() }
}

pub fn silicon(silicon: Silicon) -> Facts {
    Facts::default().with("silicon", silicon)
}

pub fn place(provider: &Provider, firmware: Firmware, target: &Target) -> Facts {
    Facts::default()
        .with("provider", provider.fingerprint())
        .with("minor_period", show_seconds(provider.minor.seconds()))
        .with("firmware", firmware)
        .with("target", target.to_string())
}

fn enclave(signed: &SignedImage) -> Facts {
    signature(Signature::of_image(signed)).with("enclave_bytes", signed.image.size())
}

pub fn signature(signature: Signature) -> Facts {
    Facts::default()
        .with("mrenclave", hex::encode(signature.mrenclave))
        .with("mrsigner", hex::encode(signature.mrsigner))
        .with("scheme", signature.scheme.name())
        .with("product", signature.product)
        .with("version", signature.version)
        .with("debug", signature.debug)
        .with("signature_valid", signature.is_valid)
}
