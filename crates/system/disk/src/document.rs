//! TOML files that say what they are: each starts with `kind` and `version`.

use std::path::Path;

use format::{Format, Unreadable, Version};
use serde::Serialize;
use serde::de::DeserializeOwned;
use toml::Table;
use zeroize::Zeroizing;

use crate::{Access, Error, FileKind, Result};

pub(crate) const MAX_SIZE: u64 = 1 << 20;

/// A TOML file of ours.
pub trait Document: Serialize + DeserializeOwned {
    /// The value of `kind`.
    const KIND: &str;
    /// The latest version. Every one up to it is read.
    const VERSION: u8 = 1;
    /// The comment at the top.
    const ABOUT: &str;
    /// Whether it holds a secret. If so, no message quotes it.
    const ACCESS: Access = Access::Public;

    /// Reads the file.
    fn load(path: &Path) -> Result<Self> {
        Self::load_with_version(path).map(|(_, document)| document)
    }

    /// Reads the file, and says which version it was.
    fn load_with_version(path: &Path) -> Result<(Version, Self)> {
        let bytes = Zeroizing::new(crate::read_start(path, MAX_SIZE + 1)?);
        let wanted = FileKind::document::<Self>();
        let invalid = |why| Error::Invalid { path: path.into(), wanted: wanted.clone(), why };
        if FileKind::of(&bytes).is_some_and(|found| found != wanted && found != FileKind::Empty) {
            return Err(Error::wrong_kind(path, &bytes, wanted));
        }
        let mut table = parse(&bytes).map_err(invalid)?;
        if table.remove("kind").is_none_or(|kind| !kind.is_str()) {
            return Err(invalid(format!("it lacks the line kind = {:?}", Self::KIND)));
        }
        let found = table.remove("version").and_then(|found| found.as_integer()?.try_into().ok());
        let version = match Format::new(Self::KIND, Self::VERSION).accept(found.unwrap_or(0)) {
            Ok(version) => version,
            Err(Unreadable::Newer(newer)) => return Err(Error::Newer { path: path.into(), newer }),
            Err(Unreadable::Damaged) => {
                return Err(invalid(format!("it lacks the line version = {}", Self::VERSION)));
            }
        };
        // A time means the same with or without quotes.
        for (_, value) in table.iter_mut().filter(|(_, value)| value.is_datetime()) {
            *value = value.to_string().into();
        }
        let document = table.try_into().map_err(|error| match Self::ACCESS {
            Access::Public => invalid(error.to_string().trim().replace('\n', " ")),
            Access::Private => invalid("a field is missing, unknown or malformed".into()),
        })?;
        Ok((version, document))
    }

    /// The version that it is written in.
    fn version(&self) -> u8 {
        Self::VERSION
    }

    /// The file's text.
    fn to_text(&self) -> Zeroizing<String> {
        let body = Zeroizing::new(toml::to_string(self).expect("our documents are tables"));
        let (about, kind, version) = (Self::ABOUT, Self::KIND, self.version());
        format!("# {about}\nkind = {kind:?}\nversion = {version}\n\n{}", *body).into()
    }

    /// Writes or replaces the file.
    fn save(&self, path: &Path) -> Result<()> {
        crate::write(path, Self::ACCESS, |out| out.write_all(self.to_text().as_bytes()))
    }

    /// Writes the file, which must not exist.
    fn create(&self, path: &Path) -> Result<()> {
        crate::create(path, Self::ACCESS, self.to_text().as_bytes())
    }
}

/// Why [`FileKind::of`] makes nothing of `bytes`.
pub fn why_not_a_document(bytes: &[u8]) -> String {
    parse(bytes).err().unwrap_or("it has no line that gives its kind".into())
}

pub(crate) fn parse(bytes: &[u8]) -> Result<Table, String> {
    if bytes.len() as u64 > MAX_SIZE {
        return Err("it is larger than the limit of 1 MiB".into());
    }
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or("it is not UTF-8 text; save it as UTF-8")?;
    text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("line {}: {}", before.matches('\n').count() + 1, error.message())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, serde::Serialize, serde::Deserialize)]
    struct Note {}

    impl Document for Note {
        const KIND: &str = "note";
        const VERSION: u8 = 2;
        const ABOUT: &str = "";
    }

    #[test]
    fn a_reader_says_which_version_it_read_and_knows_a_newer_one() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let load = |line: &str| {
            std::fs::write(&file, format!("kind = 'note'\n{line}")).unwrap();
            Note::load_with_version(file.path()).map(|(version, _)| version)
        };
        assert_eq!(load("version = 1").unwrap(), Version(1));
        assert_eq!(load("version = 2").unwrap(), Version(2));
        assert!(matches!(load("version = 3\nlater = true"), Err(Error::Newer { .. })));
        for line in ["", "version = 0", "version = -1", "version = '1'"] {
            assert!(matches!(load(line), Err(Error::Invalid { .. })), "{line}");
        }
    }
}
