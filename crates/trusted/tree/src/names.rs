//! Makes, moves and removes names, as POSIX does. What fails changes nothing.

use std::borrow::Cow;
use std::iter;

use crate::budget::{self, RECORD};
use crate::path::{self, Place};
use crate::{At, Error, Id, Kind, Medium, Result, Tree};

impl Tree<'_> {
    /// Makes an empty file. With `follow`, a link that leads to no file says where.
    pub fn create_file(&mut self, at: At, follow: bool) -> Result<Id> {
        self.create(self.locate(at, follow)?, Kind::File, &[])
    }

    /// Makes an empty folder.
    pub fn create_folder(&mut self, at: At) -> Result<Id> {
        self.create(self.locate(at, false)?, Kind::Folder, &[])
    }

    /// Makes a symbolic link to a relative path.
    pub fn create_link(&mut self, at: At, target: &[u8]) -> Result<Id> {
        path::check(target)?;
        self.create(self.locate(at, false)?, Kind::Link, target)
    }

    /// Gives a file or a link one more name.
    pub fn add_name(&mut self, at: At, id: Id) -> Result {
        let kind = self.node(id)?.kind;
        if kind == Kind::Folder {
            return Err(Error::IsFolder);
        }
        let (folder, name) = self.vacancy(self.locate(at, false)?, kind)?;
        if [self.medium(id)?, self.medium(folder)?] != [Medium::Memory; 2] {
            return Err(Error::OtherMedium);
        }
        self.budget.afford(budget::of_name(&name))?;
        self.name(folder, name, id);
        Ok(())
    }

    /// Removes a name of a file or a link.
    pub fn remove_file(&mut self, at: At) -> Result {
        self.remove(at, false)
    }

    /// Removes an empty folder.
    pub fn remove_folder(&mut self, at: At) -> Result {
        self.remove(at, true)
    }

    /// Moves a name, in place of any file or empty folder at `to`.
    pub fn rename(&mut self, from: At, to: At) -> Result {
        let (from, to) = (self.locate(from, false)?, self.locate(to, false)?);
        let id = self.occupant(&from)?;
        let (old, new) = from.name.zip(to.name).ok_or(Error::Invalid)?;
        let is_folder = self.is_folder(id);
        if to.wants_folder && !is_folder {
            return Err(Error::NotFolder);
        }
        if to.node == Some(id) {
            return Ok(());
        }
        self.check_named(to.folder)?;
        if self.medium(id)? != self.medium(to.folder)? {
            return Err(Error::OtherMedium);
        }
        if is_folder && self.ancestry(to.folder).any(|above| above == id) {
            return Err(Error::Invalid);
        }
        if let Some(replaced) = to.node {
            self.check_removable(replaced, is_folder)?;
        }
        let freed = self.paid_for(from.folder, &old) + self.paid_for(to.folder, &new);
        self.budget.afford(budget::of_name(&new).saturating_sub(freed))?;
        self.detach(to.folder, new.clone());
        self.name(to.folder, new, id);
        self.detach(from.folder, old);
        Ok(())
    }

    fn create(&mut self, place: Place, kind: Kind, contents: &[u8]) -> Result<Id> {
        let (folder, name) = self.vacancy(place, kind)?;
        self.budget.afford(RECORD + contents.len() + budget::of_name(&name))?;
        self.budget.used += RECORD + contents.len();
        let id = self.add(kind, self.medium(folder)?, &[], self.now);
        self.nodes.entry(id).and_modify(|node| {
            (node.is_packed, node.contents) = (false, Cow::Owned(contents.into()));
        });
        self.name(folder, name, id);
        Ok(id)
    }

    fn name(&mut self, folder: Id, name: Vec<u8>, id: Id) {
        self.attach(folder, Cow::Owned(name), id);
        self.touch(folder);
    }

    fn remove(&mut self, at: At, as_folder: bool) -> Result {
        let place = self.locate(at, false)?;
        self.check_removable(self.occupant(&place)?, as_folder)?;
        self.check_writable(place.folder)?;
        self.detach(place.folder, place.name.ok_or(Error::Invalid)?);
        Ok(())
    }

    /// The folder and the name that a new node of `kind` may take at `place`.
    fn vacancy(&self, place: Place, kind: Kind) -> Result<(Id, Vec<u8>)> {
        let name = place.name.filter(|_| place.node.is_none()).ok_or(Error::Exists)?;
        if place.wants_folder && kind != Kind::Folder {
            return Err(Error::NotFound);
        }
        self.check_named(place.folder)?;
        Ok((place.folder, name))
    }

    /// A folder that was removed takes no names: nothing would ever free them.
    fn check_named(&self, folder: Id) -> Result {
        if self.node(folder)?.names == 0 {
            Err(Error::NotFound)
        } else {
            self.check_writable(folder)
        }
    }

    fn check_removable(&self, id: Id, as_folder: bool) -> Result {
        match (self.is_folder(id), as_folder) {
            (true, false) => Err(Error::IsFolder),
            (false, true) => Err(Error::NotFolder),
            _ if self.list(id, 0).next().is_some() => Err(Error::NotEmpty),
            _ => Ok(()),
        }
    }

    /// `folder`, and each one above it up to its mount.
    fn ancestry(&self, folder: Id) -> impl Iterator<Item = Id> {
        let above = |&id: &Id| Some(self.node(id).ok()?.parent).filter(|&parent| parent != id);
        iter::successors(Some(folder), above)
    }

    fn paid_for(&self, folder: Id, name: &[u8]) -> usize {
        let found = self.names.get_key_value(&(folder, Cow::Borrowed(name)));
        found.map_or(0, |((_, name), _)| budget::paid(name, budget::of_name))
    }
}
