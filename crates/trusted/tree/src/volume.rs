//! The names in a volume. Each file's contents in the stored form say where its bytes lie.

use crate::packed::is_mount;
use crate::path::names;
use crate::{At, Error, Id, Kind, Medium, Packed, Result, Tree};

/// Where a file's bytes lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The volume's number in the tree.
    pub volume: u8,
    /// From the start of its files' bytes.
    pub offset: u64,
    /// The size of the file.
    pub length: u64,
}

/// What a volume says of itself: its serial number, its name after a byte of length, and its tree.
pub struct Index<'a> {
    /// What its developer called it.
    pub name: &'a str,
    /// The number that its developer gave it.
    pub serial: u64,
    /// Its folders, files and links.
    pub names: Packed<'a>,
}

impl<'a> Index<'a> {
    /// Checks `bytes`, and copies none of them.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (serial, rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first()?;
        let (name, names) = rest.split_at_checked((*length).into())?;
        let (name, names) = (str::from_utf8(name).ok()?, Packed::parse(names)?);
        Some(Self { name, serial: u64::from_le_bytes(*serial), names })
    }
}

impl<'a> Tree<'a> {
    /// Shows the one mount of `index` at `path`, as the volume of that number.
    pub fn mount_volume(&mut self, path: &'a [u8], index: &Packed<'a>, number: u8) -> Result {
        self.check_vacant(path)?;
        let [mount] = &index.mounts[..] else { return Err(Error::Invalid) };
        if mount.entries.iter().any(|it| it.kind == Kind::File && it.contents.len() != 16) {
            return Err(Error::Invalid);
        }
        self.graft(path, mount, Medium::Volume(number));
        Ok(())
    }

    /// Where the bytes of a file in a volume lie.
    pub fn extent(&self, file: Id) -> Option<Extent> {
        let node = self.node(file).ok().filter(|node| node.kind == Kind::File)?;
        let (Medium::Volume(volume), &[offset, length]) =
            (node.medium, node.contents.as_chunks().0)
        else {
            return None;
        };
        Some(Extent {
            volume,
            offset: u64::from_le_bytes(offset),
            length: u64::from_le_bytes(length),
        })
    }

    /// The host chooses where its folders go, so none may hide a file or add one to another folder.
    /// A folder that was packed at `/` only keeps its own names.
    pub(crate) fn check_vacant(&self, path: &[u8]) -> Result {
        let clashes = |&(other, root): &(&[u8], Id)| match names(path).next() {
            Some(first) if other == b"/" && self.medium(root) == Ok(Medium::Memory) => {
                self.find(At(root, first), false).is_ok()
            }
            _ => is_within(other, path) || is_within(path, other),
        };
        if is_mount(path) && !self.mounts.iter().any(clashes) { Ok(()) } else { Err(Error::Exists) }
    }
}

fn is_within(outer: &[u8], inner: &[u8]) -> bool {
    let mut inner = names(inner);
    names(outer).all(|name| inner.next() == Some(name))
}
