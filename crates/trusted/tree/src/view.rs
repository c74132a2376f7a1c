//! Reads packed files by absolute paths, for programs that have no descriptors.

use std::borrow::Cow;
use std::io;

use crate::path::names;
use crate::{At, Error, Id, Kind, Packed, Result, Tree};

/// The packed files, to read.
///
/// A relative path starts from `/`. The longest mount that a path starts with holds it, and it
/// cannot leave that mount. Links are followed.
pub struct View<'a>(Tree<'a>);

impl<'a> View<'a> {
    /// Indexes the files, and copies none.
    pub fn new(packed: &Packed<'a>) -> Self {
        Self(Tree::new(packed, 0))
    }

    /// The contents of a file.
    pub fn read(&self, path: &[u8]) -> io::Result<&'a [u8]> {
        let node = self.0.node(self.0.find_absolute(path)?)?;
        match node.contents {
            Cow::Borrowed(bytes) if node.kind == Kind::File => Ok(bytes),
            _ => Err(Error::IsFolder.into()),
        }
    }

    /// The names in a folder, sorted.
    pub fn list(&self, path: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        Ok(self.0.sorted_names(self.0.find_absolute(path)?)?)
    }

    /// Whether there is a folder at `path`.
    pub fn is_folder(&self, path: &[u8]) -> bool {
        self.0.find_absolute(path).is_ok_and(|id| self.0.is_folder(id))
    }
}

impl Tree<'_> {
    /// The names in a folder, sorted.
    pub fn sorted_names(&self, folder: Id) -> Result<Vec<Vec<u8>>> {
        if !self.is_folder(folder) {
            return Err(Error::NotFolder);
        }
        let mut names = Vec::from_iter(self.list(folder, 0).map(|listed| listed.name.to_vec()));
        names.sort_unstable();
        Ok(names)
    }

    fn find_absolute(&self, path: &[u8]) -> Result<Id> {
        let holders = self.mounts().iter().filter(|_| !path.is_empty());
        let holders =
            holders.filter_map(|&(mount, root)| Some((mount, At(root, under(mount, path)?))));
        let (_, at) = holders.max_by_key(|(mount, _)| mount.len()).ok_or(Error::NotFound)?;
        self.find(at, true)
    }
}

/// What is left of `path` after `mount`, as a relative path.
fn under<'p>(mount: &[u8], path: &'p [u8]) -> Option<&'p [u8]> {
    let mut rest = trim(path);
    for name in names(mount) {
        rest = trim(rest.strip_prefix(name).filter(|rest| matches!(rest, [] | [b'/', ..]))?);
    }
    Some(if rest.is_empty() { b"." } else { rest })
}

fn trim(mut path: &[u8]) -> &[u8] {
    while let [b'/', rest @ ..] | [b'.', b'/', rest @ ..] = path {
        path = rest;
    }
    path
}
