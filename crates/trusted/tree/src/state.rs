//! The part of a tree that is kept between runs, and which of it has changed.
//!
//! Its outline has the form of packed files, in which a file's contents are the list of its blocks.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io;
use std::ops::{Bound, Range};

use crate::packed::{self, MAX_BYTES, MAX_ENTRIES};
use crate::{Error, Id, Kind, Medium, Packed, Tree};

/// The length of every block of a file but its last.
pub const BLOCK: usize = 64 << 10;

/// What stands for a block that has been stored.
pub type Block = [u8; 32];

/// What has happened to a state since its last commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unsaved {
    /// It is as it was.
    Nothing,
    /// Something was made or changed.
    Contents,
    /// A name was also removed or moved, which is how programs end a transaction.
    Removal,
}

/// A state at one moment.
pub struct Outline {
    /// Its stored form.
    pub bytes: Vec<u8>,
    /// Every block that this names.
    pub blocks: Vec<Block>,
}

impl<'a> Tree<'a> {
    /// Shows a state at `path`, and has `get` fetch every block. An empty outline is an empty state.
    pub fn mount_state<B: AsRef<[u8]>>(
        &mut self,
        path: &'a [u8],
        outline: &Packed<'a>,
        mut get: impl FnMut(&Block) -> io::Result<B>,
    ) -> io::Result<()> {
        self.check_vacant(path)?;
        let empty = packed::Mount { path, modified: 0, entries: Vec::new() };
        let mount = outline.mounts.first().unwrap_or(&empty);
        // The host would otherwise choose the start of every path in it.
        if mount.path != path {
            return Err(Error::OtherMedium.into());
        }
        let ids = self.graft(path, mount, Medium::State).into_iter().skip(1);
        for (id, entry) in ids.zip(&mount.entries).filter(|(_, it)| it.kind == Kind::File) {
            let blocks = entry.contents.as_chunks().0;
            self.nodes.entry(id).and_modify(|node| node.contents = Cow::Borrowed(&[]));
            for (offset, block) in (0..).step_by(BLOCK).zip(blocks) {
                self.write(id, offset, get(block)?.as_ref())?;
            }
            let saved = blocks.iter().copied().map(Some).collect();
            self.nodes.entry(id).and_modify(|it| (it.saved, it.modified) = (saved, entry.modified));
        }
        self.unsaved = Unsaved::Nothing;
        Ok(())
    }

    /// What the next commit would save.
    pub fn unsaved(&self) -> Unsaved {
        self.unsaved
    }

    /// Makes the next commit store every block anew.
    pub fn forget_all_blocks(&mut self) {
        self.nodes.values_mut().for_each(|node| node.saved.clear());
        self.unsaved = Unsaved::Contents;
    }

    /// Has `put` store each block that has changed, and then `keep` the outline.
    pub fn commit(
        &mut self,
        mut put: impl FnMut(&[u8]) -> io::Result<Block>,
        keep: impl FnOnce(Outline) -> io::Result<()>,
    ) -> io::Result<()> {
        let state = self.mounts.iter().find(|(_, root)| self.medium(*root) == Ok(Medium::State));
        let Some(&(path, root)) = state.filter(|_| self.unsaved != Unsaved::Nothing) else {
            return Ok(());
        };
        let (mut entries, mut blocks, mut count) = (Vec::new(), Vec::new(), 0);
        let mut folders = VecDeque::from([(0, root)]);
        while let Some((parent, folder)) = folders.pop_front() {
            let first = Bound::Included((folder, Cow::Borrowed(&[][..])));
            let names = self.names.range((first, Bound::Unbounded));
            for ((_, name), (_, id)) in names.take_while(|((owner, _), _)| *owner == folder) {
                let node = self.nodes.get_mut(id).ok_or(Error::NotFound)?;
                let start = blocks.len();
                count += 1;
                packed::put_entry(&mut entries, parent, name, node.kind, node.modified);
                if node.kind == Kind::Folder {
                    folders.push_back((count, *id));
                }
                if node.kind != Kind::File {
                    packed::put_bytes(&mut entries, &node.contents);
                    continue;
                }
                node.saved.resize(node.contents.len().div_ceil(BLOCK), None);
                for (saved, bytes) in node.saved.iter_mut().zip(node.contents.chunks(BLOCK)) {
                    blocks.push(*saved.insert(saved.map_or_else(|| put(bytes), Ok)?));
                }
                packed::put_bytes(&mut entries, blocks.get(start..).unwrap_or(&[]).as_flattened());
            }
        }
        let mut bytes = Vec::new();
        packed::put_start(&mut bytes, path, self.node(root)?.modified, count);
        bytes.extend(entries);
        // Past these, the next run could not read it.
        if count > MAX_ENTRIES || bytes.len() > MAX_BYTES {
            return Err(Error::NoSpace.into());
        }
        keep(Outline { bytes, blocks }).map(|()| self.unsaved = Unsaved::Nothing)
    }

    pub(crate) fn note(&mut self, id: Id, change: Unsaved) {
        if self.medium(id) == Ok(Medium::State) {
            self.unsaved = self.unsaved.max(change);
        }
    }

    pub(crate) fn forget_blocks(&mut self, file: Id, bytes: Range<usize>) {
        self.nodes.entry(file).and_modify(|node| {
            let end = bytes.end.div_ceil(BLOCK).min(node.saved.len());
            node.saved.get_mut(bytes.start / BLOCK..end).unwrap_or_default().fill(None);
        });
    }
}
