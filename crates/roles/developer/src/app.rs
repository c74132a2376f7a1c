//! An app: a signer, a product number and a secret, which last from one package to the next.

use std::num::NonZeroU16;

use disk::{Access, Document, Secret};
use image::Claims;
use protocol::Bytes;
use protocol::authenticator::Body;
use sealed::app::{AppId, VersionKey};
use serde::{Deserialize, Deserializer, Serialize};
use sgx_isa::{AttributesFlags, Report};
use unlock::{PayloadKey, Purpose};

use crate::{Error, Recipient, Result, random};

/// An app's secret. It makes volumes, and it opens every version's state and every package's results.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AppKey {
    signer: Bytes<32>,
    product: NonZeroU16,
    #[serde(deserialize_with = "whole_secret")]
    secret: Secret,
}

/// What anyone may know of an app, to seal a [`crate::Request`] for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct App {
    /// Its name.
    pub id: Bytes<32>,
    /// MRSIGNER of its packages.
    pub signer: Bytes<32>,
    /// Their ISVPRODID. A package of no app has zero.
    pub product: NonZeroU16,
    /// The oldest version that may read a request.
    pub min_version: NonZeroU16,
}

/// Which version of its app a program is, and what it takes from its host.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Release {
    /// Its ISVSVN. No older version can read what it writes.
    pub version: NonZeroU16,
    /// The oldest version whose volumes and state it takes. Raise it past one that was broken into.
    pub floor: NonZeroU16,
    /// A volume's name and its path. If there are any, the program takes exactly these.
    pub volumes: Vec<(String, String)>,
}

impl Document for AppKey {
    const KIND: &str = "app key";
    const ABOUT: &str =
        "The secret of a Bellerophon app. Keep it safe: its state opens with no other.";
    const ACCESS: Access = Access::Private;
}

impl Document for App {
    const KIND: &str = "app";
    const ABOUT: &str = "A Bellerophon app that requests can be sealed for. This file is public.";
}

impl Default for Release {
    fn default() -> Self {
        Self { version: NonZeroU16::MIN, floor: NonZeroU16::MIN, volumes: Vec::new() }
    }
}

impl AppKey {
    /// A new app of the signer with this MRSIGNER. Without a product number, it gets a random one.
    pub fn generate(signer: [u8; 32], product: Option<NonZeroU16>) -> Self {
        let [low, high, ..] = random();
        let product = product.or(NonZeroU16::new(u16::from_le_bytes([low, high])));
        let product = product.unwrap_or(NonZeroU16::MAX);
        Self { signer: Bytes(signer), product, secret: Secret::generate() }
    }

    /// Its public file, which admits every version.
    pub fn public(&self) -> App {
        let id = Bytes(unlock::hash("bellerophon app", &[self.secret.expose()]));
        App { id, signer: self.signer, product: self.product, min_version: NonZeroU16::MIN }
    }

    pub(crate) fn secret(&self) -> &[u8] {
        self.secret.expose()
    }

    pub(crate) fn version_key(&self, recipient: &Recipient, version: NonZeroU16) -> VersionKey {
        let manufacturer = recipient.identity().manufacturer.fingerprint;
        VersionKey::new(self.secret.expose(), &manufacturer.0, version.get())
    }

    /// What a package of `release` has in its table of secrets.
    pub(crate) fn entries(&self, release: &Release, recipient: &Recipient) -> Result<Vec<Entry>> {
        let Release { version, floor, volumes } = release;
        if floor > version {
            return Err(Error::FloorAboveVersion);
        }
        let (app, key) = (AppId(self.public().id.0), self.version_key(recipient, *version));
        let own = sealed::app::Release { app, key, floor: floor.get() }.encode();
        let mut entries = vec![(sdk::table::APP.into(), own)];
        for (name, path) in volumes {
            let key = [sdk::table::VOLUME, encryptor::guest_path(path)?.as_bytes()].concat();
            entries.push((key, name.as_bytes().to_vec().into()));
        }
        Ok(entries)
    }
}

/// A name and a value.
pub(crate) type Entry = (Vec<u8>, zeroize::Zeroizing<Vec<u8>>);

impl App {
    /// What the packages of its oldest version are signed with.
    pub(crate) fn claims(&self) -> Claims {
        Claims { product: self.product.get(), version: self.min_version.get(), ..Claims::default() }
    }

    /// Gives `key` to its packages from that version on.
    pub(crate) fn body(&self, key: &PayloadKey, purpose: Purpose) -> Body {
        let Claims { mut attributes, product: isvprodid, version: isvsvn } = self.claims();
        attributes.flags |= AttributesFlags::INIT;
        let oldest =
            Report { mrsigner: self.signer.0, isvprodid, isvsvn, attributes, ..Report::default() };
        Body::for_app(key, &oldest, purpose)
    }
}

/// A key that lost some digits would otherwise be another app's, and a weak one.
pub(crate) fn whole_secret<'de, D: Deserializer<'de>>(source: D) -> Result<Secret, D::Error> {
    let secret = Secret::deserialize(source)?;
    let is_whole = secret.expose().len() == 32;
    is_whole.then_some(secret).ok_or_else(|| serde::de::Error::custom("a key has 64 hex digits"))
}
