//! TOML files that say what they are: each starts with `kind` and `version`.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use toml::Table;
use zeroize::Zeroizing;

use crate::{Access, Failure, Result};

const VERSION: i64 = 1;
pub(crate) const MAX_SIZE: u64 = 1 << 20;

/// A TOML file of ours.
pub trait Document: Serialize + DeserializeOwned {
    /// The value of `kind`.
    const KIND: &str;
    /// The comment at the top.
    const ABOUT: &str;
    /// Whether it holds a secret. If so, no message quotes it.
    const ACCESS: Access = Access::Public;

    /// Reads the file.
    fn load(path: &Path) -> Result<Self> {
        let bytes = Zeroizing::new(crate::read_start(path, MAX_SIZE + 1)?);
        let wanted = noun(Self::KIND);
        let invalid = |why: &str| {
            Failure::usage(format!("{} is not valid as {wanted}: {why}", path.display()))
        };
        if describe(&bytes).is_some_and(|found| found != wanted) {
            return Err(wrong_kind(path, &bytes, &wanted));
        }
        let mut table = parse(&bytes).map_err(|why| invalid(&why))?;
        if table.remove("kind").is_none_or(|kind| !kind.is_str()) {
            return Err(invalid(&format!("it lacks the line kind = {:?}", Self::KIND)));
        }
        if table.remove("version") != Some(VERSION.into()) {
            return Err(invalid("its version is not 1; a newer Bellerophon may have written it"));
        }
        // A time means the same with or without quotes.
        for (_, value) in table.iter_mut().filter(|(_, value)| value.is_datetime()) {
            *value = value.to_string().into();
        }
        table.try_into().map_err(|error| match Self::ACCESS {
            Access::Public => invalid(&error.to_string().trim().replace('\n', " ")),
            Access::Private => invalid("a field is missing, unknown or malformed"),
        })
    }

    /// The file's text.
    fn to_text(&self) -> Zeroizing<String> {
        let body = Zeroizing::new(toml::to_string(self).expect("our documents are tables"));
        format!("# {}\nkind = {:?}\nversion = {VERSION}\n\n{}", Self::ABOUT, Self::KIND, *body)
            .into()
    }

    /// Writes or replaces the file.
    fn save(&self, path: &Path) -> Result<()> {
        crate::write(path, Self::ACCESS, |out| out.write_all(self.to_text().as_bytes()))
    }

    /// Writes the file, which must not exist.
    fn create(&self, path: &Path) -> Result<()> {
        match crate::write_new(path, Self::ACCESS, self.to_text().as_bytes())? {
            true => Ok(()),
            false => Err(Failure::usage(format!("{} already exists, and is kept", path.display()))),
        }
    }
}

/// What a file is, if its first bytes show it.
pub fn describe(bytes: &[u8]) -> Option<String> {
    let starts: [(&[u8], &str); _] = [
        (b"BLRPHPKG", "a package"),
        (b"BLRPHIMG", "a signed enclave"),
        (b"BLRPHRES", "a sealed result"),
        (b"BLRPHRCT", "a receipt"),
        (b"BLRPHKEY", "a server's sealed keys"),
        (b"BLRPHBAK", "a manufacturer's backup or delegation"),
        (b"\x7fELF", "an ELF program"),
        (b"\x06\0\0\0\xe1\0\0\0", "a SIGSTRUCT"),
        (b"\0asm", "a WebAssembly module"),
        (b"-----BEGIN ", "a PEM file"),
    ];
    match starts.iter().find(|(start, _)| bytes.starts_with(start)) {
        Some((_, what)) => Some((*what).into()),
        None => Some(noun(parse(bytes).ok()?.get("kind")?.as_str()?)),
    }
}

/// Says that `path`, which holds `bytes`, is not the `wanted` kind of file, and what it is.
pub fn wrong_kind(path: &Path, bytes: &[u8], wanted: &str) -> Failure {
    Failure::usage(match describe(bytes) {
        Some(found) => format!("{} is {found}, not {wanted}", path.display()),
        None if bytes.is_empty() => format!("{} is empty, not {wanted}", path.display()),
        None => format!("{} is not {wanted}", path.display()),
    })
}

/// Why [`describe`] makes nothing of `bytes`.
pub fn why_not_a_document(bytes: &[u8]) -> String {
    parse(bytes).err().unwrap_or("it has no line that gives its kind".into())
}

fn noun(kind: &str) -> String {
    let kind = if kind.is_empty() { "unnamed kind of".into() } else { kind.to_lowercase() };
    let article = if kind.starts_with(['a', 'e', 'i', 'o', 'u']) { "an" } else { "a" };
    format!("{article} {} file", kind.escape_debug())
}

fn parse(bytes: &[u8]) -> Result<Table, String> {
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
