//! Opens, makes, moves and removes by path. The tree keeps each path inside its folder.

use tree::{At, Error, Id, Kind};

use crate::descriptors::{Descriptor, Descriptors, Object, check_flags};
use crate::errno::{Answer, Errno, require};
use crate::memory::{Buffer, Memory};
use crate::{Call, rights};

const CREATE: u64 = 1;
const DIRECTORY: u64 = 2;
const EXCLUSIVE: u64 = 4;
const TRUNCATE: u64 = 8;

/// A path in memory, from a folder that has the rights `needed`.
pub fn at<'m>(
    descriptors: &mut Descriptors,
    memory: &'m Memory,
    [fd, path, length]: [u64; 3],
    needed: u64,
) -> Answer<At<'m>> {
    Ok(At(descriptors.folder(fd, needed)?, memory.slice(path, length)?))
}

pub fn follows(lookup: u64) -> bool {
    lookup & 1 != 0
}

impl Call<'_, '_> {
    pub fn path_open(&mut self, args: [u64; 9]) -> Answer {
        let [folder, lookup, path, length, how, wanted, _inherited, flags, result] = args;
        self.descriptors.folder(folder, rights::PATH_OPEN)?;
        let inherited = self.descriptors.get(folder, 0)?.inherited;
        let access = wanted & (rights::FD_READ | rights::FD_WRITE);
        require(access & !inherited == 0, Errno::Notcapable)?;
        require(how < 16 && how & (CREATE | DIRECTORY) != CREATE | DIRECTORY, Errno::Inval)?;
        check_flags(flags)?;
        self.memory.check(result, 4)?;
        let fd = self.descriptors.vacancy()?;
        let changes = how & (CREATE | TRUNCATE) != 0 || wanted & rights::FD_WRITE != 0;
        if changes {
            self.now();
        }
        let id = self.find_or_create([folder, path, length], follows(lookup), how)?;
        let mut opened = match self.tree.stat(id)?.kind {
            Kind::Link => return Err(Errno::Loop),
            Kind::Folder if changes => return Err(Errno::Isdir),
            Kind::Folder => {
                Descriptor::new(Object::Folder(id), rights::FOLDER & inherited, inherited)
            }
            Kind::File if how & DIRECTORY != 0 => return Err(Errno::Notdir),
            Kind::File => Descriptor::new(Object::File(id), rights::of_file(wanted) & inherited, 0),
        };
        if changes {
            self.tree.check_writable(id)?;
        }
        if how & TRUNCATE != 0 {
            self.tree.resize(id, 0)?;
        }
        opened.flags = flags;
        self.descriptors.set(self.tree, fd, Some(opened))?;
        self.memory.put_u32(result, fd)
    }

    pub fn path_create_directory(&mut self, path: [u64; 3]) -> Answer {
        self.now();
        let at = at(self.descriptors, &self.memory, path, rights::PATH_CREATE_DIRECTORY)?;
        Ok(self.tree.create_folder(at).map(drop)?)
    }

    pub fn path_remove_directory(&mut self, path: [u64; 3]) -> Answer {
        self.now();
        let at = at(self.descriptors, &self.memory, path, rights::PATH_REMOVE_DIRECTORY)?;
        Ok(self.tree.remove_folder(at)?)
    }

    pub fn path_unlink_file(&mut self, path: [u64; 3]) -> Answer {
        self.now();
        let at = at(self.descriptors, &self.memory, path, rights::PATH_UNLINK_FILE)?;
        Ok(self.tree.remove_file(at)?)
    }

    pub fn path_rename(&mut self, [fd, path, length, to @ ..]: [u64; 6]) -> Answer {
        self.now();
        let from = [fd, path, length];
        let from = at(self.descriptors, &self.memory, from, rights::PATH_RENAME_SOURCE)?;
        let to = at(self.descriptors, &self.memory, to, rights::PATH_RENAME_TARGET)?;
        Ok(self.tree.rename(from, to)?)
    }

    pub fn path_link(&mut self, [fd, lookup, path, length, to @ ..]: [u64; 7]) -> Answer {
        self.now();
        let from =
            at(self.descriptors, &self.memory, [fd, path, length], rights::PATH_LINK_SOURCE)?;
        let to = at(self.descriptors, &self.memory, to, rights::PATH_LINK_TARGET)?;
        match self.tree.add_name(to, self.tree.find(from, follows(lookup))?) {
            Err(Error::IsFolder) => Err(Errno::Perm),
            outcome => Ok(outcome?),
        }
    }

    pub fn path_symlink(&mut self, [target, length, path @ ..]: [u64; 5]) -> Answer {
        self.now();
        let at = at(self.descriptors, &self.memory, path, rights::PATH_SYMLINK)?;
        Ok(self.tree.create_link(at, self.memory.slice(target, length)?).map(drop)?)
    }

    pub fn path_readlink(&mut self, [path @ .., into, room, result]: [u64; 6]) -> Answer {
        let at = at(self.descriptors, &self.memory, path, rights::PATH_READLINK)?;
        let link = self.tree.find(at, false)?;
        require(self.tree.stat(link)?.kind == Kind::Link, Errno::Inval)?;
        let buffer = Buffer { at: into, length: room };
        let used = self.memory.scatter(&[buffer], self.tree.contents(link)?)?;
        self.memory.put_u32(result, used)
    }

    fn find_or_create(&mut self, path: [u64; 3], follow: bool, how: u64) -> Answer<Id> {
        let right = |flag, right| if how & flag == 0 { 0 } else { right };
        let needed = right(CREATE, rights::PATH_CREATE_FILE)
            | right(TRUNCATE, rights::PATH_FILESTAT_SET_SIZE);
        let at = at(self.descriptors, &self.memory, path, needed)?;
        if how & (CREATE | EXCLUSIVE) == CREATE | EXCLUSIVE {
            return Ok(self.tree.create_file(at, false)?);
        }
        Ok(match self.tree.find(at, follow) {
            Err(Error::NotFound) if how & CREATE != 0 => self.tree.create_file(at, follow),
            found => found,
        }?)
    }
}
