//! Reads and writes files. A packed one is copied out of the package when it is first written.

use std::borrow::Cow;

use crate::budget;
use crate::{Error, Id, Kind, Result, Tree};

impl<'a> Tree<'a> {
    /// The bytes of a file, or the target of a link. A file in a volume has [`Self::extent`] instead.
    pub fn contents(&self, id: Id) -> Result<&[u8]> {
        let node = self.node(id)?;
        match node.kind {
            Kind::Folder => Err(Error::IsFolder),
            _ if self.extent(id).is_some() => Err(Error::Invalid),
            _ => Ok(&node.contents),
        }
    }

    /// Writes all of `bytes` or none. Zeros fill any gap before `offset`.
    pub fn write(&mut self, file: Id, offset: u64, bytes: &[u8]) -> Result {
        let length = self.file(file)?.len();
        if bytes.is_empty() {
            return Ok(());
        }
        let start = usize::try_from(offset).unwrap_or(usize::MAX);
        let end = start.saturating_add(bytes.len());
        let place = self.grow(file, end.max(length))?.get_mut(start..end).ok_or(Error::Invalid)?;
        place.copy_from_slice(bytes);
        self.forget_blocks(file, start.min(length)..end);
        self.touch(file);
        Ok(())
    }

    /// Cuts a file short, or extends it with zeros.
    pub fn resize(&mut self, file: Id, length: u64) -> Result {
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        let old = self.file(file)?.len();
        match self.file(file)? {
            contents if length > contents.len() => _ = self.grow(file, length)?,
            Cow::Borrowed(bytes) => *bytes = bytes.get(..length).unwrap_or_default(),
            Cow::Owned(bytes) => {
                let freed = bytes.len() - length;
                bytes.truncate(length);
                bytes.shrink_to(with_slack(length));
                self.budget.used -= freed;
            }
        }
        self.forget_blocks(file, old.min(length)..old.max(length));
        self.touch(file);
        Ok(())
    }

    /// Makes the contents the tree's own, and `length` long, which is no less than they are.
    fn grow(&mut self, file: Id, length: usize) -> Result<&mut [u8]> {
        let contents = &mut self.nodes.get_mut(&file).ok_or(Error::NotFound)?.contents;
        let more = length - budget::paid(contents, <[u8]>::len);
        self.budget.afford(more)?;
        match contents {
            Cow::Owned(bytes) => reserve(bytes, length).ok_or_else(|| self.budget.refuse())?,
            Cow::Borrowed(packed) => {
                let mut copy = Vec::new();
                reserve(&mut copy, length).ok_or_else(|| self.budget.refuse())?;
                copy.extend_from_slice(packed);
                *contents = Cow::Owned(copy);
            }
        }
        self.budget.used += more;
        let bytes = contents.to_mut();
        bytes.resize(length, 0);
        Ok(bytes)
    }

    fn file(&mut self, id: Id) -> Result<&mut Cow<'a, [u8]>> {
        self.check_writable(id)?;
        let node = self.nodes.get_mut(&id).ok_or(Error::NotFound)?;
        match node.kind {
            Kind::File => Ok(&mut node.contents),
            Kind::Folder => Err(Error::IsFolder),
            Kind::Link => Err(Error::Invalid),
        }
    }
}

fn reserve(bytes: &mut Vec<u8>, length: usize) -> Option<()> {
    if length <= bytes.capacity() {
        return Some(());
    }
    let mut up_to = |capacity: usize| bytes.try_reserve_exact(capacity - bytes.len()).ok();
    up_to(with_slack(length)).or_else(|| up_to(length))
}

/// An eighth to spare keeps appending linear, and the heap close to what the budget counts.
fn with_slack(length: usize) -> usize {
    length.saturating_add(length / 8)
}
