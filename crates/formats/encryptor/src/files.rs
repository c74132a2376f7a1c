//! Gathers folders and variables into the form that [`tree::Packed`] reads.

mod error;
pub(crate) mod listing;

use std::path::Path;

use tree::MAX_PATH;
use tree::packed::{self, MAX_BYTES, MAX_MOUNTS, MAX_VARIABLES, put_bytes, put_number};
use zeroize::Zeroizing;

pub use error::FilesError;
use listing::Listing;

/// The most names in the path of an entry, from its mount.
const MAX_DEPTH: usize = 64;
/// The bytes of the whole, of a variable, of a mount and of an entry, beside their strings.
const HEAD: usize = 1 + 4 + 4;
const VARIABLE: usize = 4 + 4;
const MOUNT: usize = 4 + 8 + 4;
const ENTRY: usize = 4 + 4 + 1 + 8 + 4;

/// The folders and variables that a program is to have. No file is read before [`Self::encode`].
#[derive(Default)]
pub struct Files {
    variables: Vec<(Vec<u8>, Zeroizing<Vec<u8>>)>,
    mounts: Vec<Mount>,
}

type Result<T = ()> = std::result::Result<T, FilesError>;

struct Mount {
    guest: String,
    listing: Listing,
}

impl Files {
    /// Adds all that is under `dir`, for the program to see at `guest`. That starts from `/`, even
    /// if it is relative. Links stay links, and each name of a hard link becomes a file.
    pub fn add_dir(&mut self, dir: &Path, guest: &str) -> Result {
        let guest = guest_path(guest)?;
        if self.mounts.iter().any(|mount| mount.guest == guest) {
            return Err(FilesError::GuestPathTaken(guest));
        }
        at_most(self.mounts.len() + 1, MAX_MOUNTS, "folders")?;
        let mount = Mount { guest, listing: Listing::new(dir, self.entries())? };
        fits(self.size().saturating_add(mount.size()))?;
        self.mounts.push(mount);
        Ok(())
    }

    /// Sets a variable of the program's environment, in place of any with that name.
    pub fn set_variable(&mut self, name: &[u8], value: &[u8]) -> Result {
        if !packed::is_variable(name, value) {
            // What follows an `=` may be a value.
            let shown = name.split_inclusive(|&byte| byte == b'=').next().unwrap_or_default();
            return Err(FilesError::BadVariable(String::from_utf8_lossy(shown).into()));
        }
        self.variables.retain(|(other, _)| other != name);
        at_most(self.variables.len() + 1, MAX_VARIABLES, "variables")?;
        self.variables.push((name.into(), Zeroizing::new(value.into())));
        Ok(())
    }

    /// Whether there is no folder and no variable.
    pub fn is_empty(&self) -> bool {
        self.variables.is_empty() && self.mounts.is_empty()
    }

    /// How many files, folders and links are under the added folders.
    pub fn entries(&self) -> usize {
        self.mounts.iter().map(|mount| mount.listing.entries.len()).sum()
    }

    /// Reads the files, and gives the stored form. That has no bytes if nothing was added.
    pub fn encode(&self) -> Result<Zeroizing<Vec<u8>>> {
        if self.is_empty() {
            return Ok(Zeroizing::default());
        }
        // A vector that grew would leave copies behind.
        let mut out = Zeroizing::new(Vec::with_capacity(fits(self.size())?));
        out.push(packed::FORMAT.latest.0);
        put_number(&mut out, self.variables.len());
        for (name, value) in &self.variables {
            put_bytes(&mut out, name);
            put_bytes(&mut out, value);
        }
        put_number(&mut out, self.mounts.len());
        self.mounts.iter().try_for_each(|mount| mount.encode(&mut out))?;
        Ok(out)
    }

    fn size(&self) -> usize {
        let variables = self.variables.iter().map(|(name, it)| VARIABLE + name.len() + it.len());
        HEAD + variables.chain(self.mounts.iter().map(Mount::size)).sum::<usize>()
    }
}

impl Mount {
    fn encode(&self, out: &mut Vec<u8>) -> Result {
        let mut buffer = Zeroizing::new(vec![0; 64 << 10]);
        put_bytes(out, self.guest.as_bytes());
        out.extend(self.listing.modified.to_le_bytes());
        put_number(out, self.listing.entries.len());
        for entry in &self.listing.entries {
            if !entry.put(out) {
                put_number(out, entry.length as usize);
                entry.read(&mut buffer, |piece| {
                    out.extend_from_slice(piece);
                    Result::Ok(())
                })?;
            }
        }
        Ok(())
    }

    fn size(&self) -> usize {
        let entries = self.listing.entries.iter();
        let entries =
            entries.map(|it| (ENTRY + it.name().len()).saturating_add(it.length as usize));
        entries.fold(MOUNT + self.guest.len(), usize::saturating_add)
    }
}

/// The one spelling of a path in the program. To wasi-libc, `data` and `/data/` are the same.
pub fn guest_path(guest: &str) -> Result<String> {
    let names: Vec<_> = guest.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    let path = format!("/{}", names.join("/"));
    if guest.is_empty() || !packed::is_mount(path.as_bytes()) {
        return Err(FilesError::BadGuestPath(guest.chars().take(MAX_PATH).collect()));
    }
    Ok(path)
}

fn at_most(count: usize, most: usize, what: &'static str) -> Result {
    if count <= most { Ok(()) } else { Err(FilesError::TooMany { most, what }) }
}

fn fits(size: usize) -> Result<usize> {
    if size <= MAX_BYTES { Ok(size) } else { Err(FilesError::TooLarge) }
}
