//! The tree's nodes, and how long each lives.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Bound;

use crate::budget::{self, Budget};
use crate::packed::Mount;
use crate::{Block, Error, Packed, Result, Unsaved};

type Name<'a> = Cow<'a, [u8]>;

/// Folders, files and links under some mounts.
pub struct Tree<'a> {
    pub(crate) mounts: Vec<(&'a [u8], Id)>,
    pub(crate) nodes: BTreeMap<Id, Node<'a>>,
    /// Each folder's names, with their places in `listing`.
    pub(crate) names: BTreeMap<(Id, Name<'a>), (u64, Id)>,
    /// The same in the order of their making, so that a listing can go on after any change.
    pub(crate) listing: BTreeMap<(Id, u64), (Name<'a>, Id)>,
    /// The last number that a node or a name was given.
    serial: u64,
    pub(crate) budget: Budget,
    pub(crate) now: u64,
    pub(crate) unsaved: Unsaved,
}

/// A node. No other ever has the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(u64);

/// What a node is, with its number in the stored form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It holds names.
    Folder = 0,
    /// It holds bytes.
    File = 1,
    /// It holds a relative path.
    Link = 2,
}

/// Where a node is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// In memory, for one run.
    Memory,
    /// In the volume of this number. The tree knows only where a file lies in it.
    Volume(u8),
    /// In memory, and by the host from one commit to the next.
    State,
}

/// What is known of a node. Times are nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    /// What it is.
    pub kind: Kind,
    /// The length of its contents.
    pub size: u64,
    /// How many names it has.
    pub names: u64,
    /// Reading does not move this.
    pub accessed: u64,
    /// When its contents last changed.
    pub modified: u64,
}

/// One name in a folder.
pub struct Listed<'t> {
    /// Where the listing goes on. It is above 0.
    pub place: u64,
    /// The name.
    pub name: &'t [u8],
    /// What it names.
    pub id: Id,
}

pub(crate) struct Node<'a> {
    pub kind: Kind,
    pub medium: Medium,
    pub contents: Cow<'a, [u8]>,
    /// For a file of a state: each block that is still as the host has it.
    pub saved: Vec<Option<Block>>,
    /// The folder that last gave it a name; a mount is its own. A folder has one name at most.
    pub parent: Id,
    pub names: u64,
    holds: u64,
    pub is_packed: bool,
    accessed: u64,
    pub modified: u64,
}

impl<'a> Tree<'a> {
    /// The packed files, to which `budget` bytes may be added.
    ///
    /// The index of the packed ones is not counted: it takes about 400 bytes of heap for each.
    pub fn new(packed: &Packed<'a>, budget: usize) -> Self {
        let mut tree = Self {
            mounts: Vec::new(),
            nodes: BTreeMap::new(),
            names: BTreeMap::new(),
            listing: BTreeMap::new(),
            serial: 0,
            budget: Budget::new(budget),
            now: 0,
            unsaved: Unsaved::Nothing,
        };
        for mount in &packed.mounts {
            tree.graft(mount.path, mount, Medium::Memory);
        }
        tree
    }

    /// Each mount's absolute path and its folder, in the order of packing.
    pub fn mounts(&self) -> &[(&'a [u8], Id)] {
        &self.mounts
    }

    /// How much of the budget is spent.
    pub fn used(&self) -> usize {
        self.budget.used
    }

    /// Whether anything was ever refused for want of space.
    pub fn ran_out_of_space(&self) -> bool {
        self.budget.ran_out
    }

    /// Sets the time with which changes are stamped.
    pub fn set_clock(&mut self, now: u64) {
        self.now = now;
    }

    /// Describes a node.
    pub fn stat(&self, id: Id) -> Result<Stat> {
        let &Node { kind, ref contents, names, accessed, modified, .. } = self.node(id)?;
        let size = self.extent(id).map_or(contents.len() as u64, |extent| extent.length);
        Ok(Stat { kind, size, names, accessed, modified })
    }

    /// Where a node is kept.
    pub fn medium(&self, id: Id) -> Result<Medium> {
        Ok(self.node(id)?.medium)
    }

    /// Refuses what is in a volume.
    pub fn check_writable(&self, id: Id) -> Result {
        if let Medium::Volume(_) = self.medium(id)? { Err(Error::ReadOnly) } else { Ok(()) }
    }

    /// Changes the times that are given.
    pub fn set_times(&mut self, id: Id, accessed: Option<u64>, modified: Option<u64>) -> Result {
        self.check_writable(id)?;
        self.note(id, Unsaved::Contents);
        let node = self.nodes.get_mut(&id).ok_or(Error::NotFound)?;
        node.accessed = accessed.unwrap_or(node.accessed);
        node.modified = modified.unwrap_or(node.modified);
        Ok(())
    }

    /// The names in `folder` that come after the place `after`, which is 0 at first.
    pub fn list(&self, folder: Id, after: u64) -> impl Iterator<Item = Listed<'_>> {
        let rest = self.listing.range((Bound::Excluded((folder, after)), Bound::Unbounded));
        rest.take_while(move |((owner, _), _)| *owner == folder)
            .map(|(&(_, place), (name, id))| Listed { place, name, id: *id })
    }

    /// The number of the folder above `folder`. It is not an [`Id`], since it may be out of reach.
    pub fn number_above(&self, folder: Id) -> Result<u64> {
        Ok(self.node(folder)?.parent.number())
    }

    /// Keeps a node, even without a name, until it is released.
    pub fn hold(&mut self, id: Id) {
        self.nodes.entry(id).and_modify(|node| node.holds += 1);
    }

    /// Undoes one [`Self::hold`].
    pub fn release(&mut self, id: Id) {
        self.nodes.entry(id).and_modify(|node| node.holds = node.holds.saturating_sub(1));
        self.collect(id);
    }

    pub(crate) fn node(&self, id: Id) -> Result<&Node<'a>> {
        self.nodes.get(&id).ok_or(Error::NotFound)
    }

    pub(crate) fn is_folder(&self, id: Id) -> bool {
        self.node(id).is_ok_and(|node| node.kind == Kind::Folder)
    }

    /// Adds the nodes of `mount` at `path`, and gives them, its own folder first.
    pub(crate) fn graft(&mut self, path: &'a [u8], mount: &Mount<'a>, medium: Medium) -> Vec<Id> {
        let root = self.add(Kind::Folder, medium, &[], mount.modified);
        self.nodes.entry(root).and_modify(|root| root.names = 1);
        self.mounts.push((path, root));
        let mut ids = vec![root];
        for entry in &mount.entries {
            let id = self.add(entry.kind, medium, entry.contents, entry.modified);
            let folder = ids.get(entry.parent).copied().unwrap_or(root);
            self.attach(folder, Cow::Borrowed(entry.name), id);
            ids.push(id);
        }
        ids
    }

    /// Adds a node as if it were packed, with no name yet.
    pub(crate) fn add(
        &mut self,
        kind: Kind,
        medium: Medium,
        contents: &'a [u8],
        modified: u64,
    ) -> Id {
        self.serial += 1;
        let (id, contents, accessed) = (Id(self.serial), Cow::Borrowed(contents), modified);
        let (parent, names, holds, is_packed) = (id, 0, 0, true);
        let saved = Vec::new();
        let node = Node {
            kind,
            medium,
            contents,
            saved,
            parent,
            names,
            holds,
            is_packed,
            accessed,
            modified,
        };
        self.nodes.insert(id, node);
        id
    }

    /// Gives `id` a name that is free, and that the budget can afford.
    pub(crate) fn attach(&mut self, folder: Id, name: Name<'a>, id: Id) {
        self.serial += 1;
        self.budget.used += budget::paid(&name, budget::of_name);
        self.names.insert((folder, name.clone()), (self.serial, id));
        self.listing.insert((folder, self.serial), (name, id));
        self.nodes
            .entry(id)
            .and_modify(|node| (node.parent, node.names) = (folder, node.names + 1));
    }

    /// Takes a name away, and its node too if nothing else keeps that.
    pub(crate) fn detach(&mut self, folder: Id, name: Vec<u8>) {
        let Some((place, id)) = self.names.remove(&(folder, Cow::Owned(name))) else { return };
        if let Some((name, _)) = self.listing.remove(&(folder, place)) {
            self.budget.used -= budget::paid(&name, budget::of_name);
        }
        self.nodes.entry(id).and_modify(|node| node.names -= 1);
        self.touch(folder);
        self.note(folder, Unsaved::Removal);
        self.collect(id);
    }

    pub(crate) fn touch(&mut self, id: Id) {
        self.nodes.entry(id).and_modify(|node| node.modified = self.now);
        self.note(id, Unsaved::Contents);
    }

    fn collect(&mut self, id: Id) {
        let is_unused = self.node(id).is_ok_and(|node| node.names == 0 && node.holds == 0);
        if is_unused && let Some(node) = self.nodes.remove(&id) {
            let record = if node.is_packed { 0 } else { budget::RECORD };
            self.budget.used -= record + budget::paid(&node.contents, <[u8]>::len);
        }
    }
}

impl Id {
    /// Its inode number, which is above 0.
    pub fn number(self) -> u64 {
        self.0
    }
}
