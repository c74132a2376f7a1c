use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use zeroize::Zeroizing;

use crate::{Access, Result};

pub trait Document: Serialize + DeserializeOwned {
    const KIND: &str;
    const ABOUT: &str;
    const ACCESS: Access = Access::Public;

    fn load(path: &Path) -> Result<Self> {
        match <Foreign<Self> as disk::Document>::load(path)? {
            Foreign::Read(document) => Ok(document),
            Foreign::ToWrite(_) => unreachable!("reading gives the other variant"),
        }
    }

    fn to_text(&self) -> Zeroizing<String> {
        disk::Document::to_text(&Foreign::ToWrite(self))
    }

    fn save(&self, path: &Path) -> Result<()> {
        crate::write(path, Self::ACCESS, |out| out.write_all(self.to_text().as_bytes()))
    }

    fn create(&self, path: &Path) -> Result<()> {
        Ok(disk::create(path, Self::ACCESS, self.to_text().as_bytes())?)
    }
}

impl<D: disk::Document> Document for D {
    const KIND: &str = <D as disk::Document>::KIND;
    const ABOUT: &str = <D as disk::Document>::ABOUT;
    const ACCESS: Access = <D as disk::Document>::ACCESS;

    fn load(path: &Path) -> Result<Self> {
        Ok(disk::Document::load(path)?)
    }

    fn to_text(&self) -> Zeroizing<String> {
        disk::Document::to_text(self)
    }
}

/// Lets a caller's own [`Document`] pass for a [`disk::Document`].
enum Foreign<'a, D> {
    Read(D),
    ToWrite(&'a D),
}

impl<D: Document> disk::Document for Foreign<'_, D> {
    const KIND: &'static str = D::KIND;
    const ABOUT: &'static str = D::ABOUT;
    const ACCESS: Access = D::ACCESS;
}

impl<D: Serialize> Serialize for Foreign<'_, D> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Read(document) => document.serialize(out),
            Self::ToWrite(document) => document.serialize(out),
        }
    }
}

impl<'de, D: Deserialize<'de>> Deserialize<'de> for Foreign<'_, D> {
    fn deserialize<S: Deserializer<'de>>(source: S) -> Result<Self, S::Error> {
        D::deserialize(source).map(Self::Read)
    }
}
