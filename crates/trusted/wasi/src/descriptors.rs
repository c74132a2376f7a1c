//! The table of open streams, files and folders, and the calls on the table itself.

use tree::{Id, Tree};

use crate::errno::{Answer, Errno, require};
use crate::{Call, Output, metadata, rights};

const MAX_DESCRIPTORS: usize = 4096;
pub const APPEND: u64 = 1;
/// Either flag that asks for each write to reach the disk.
pub const SYNCED: u64 = 0b10010;
/// The others are about reads and waiting, for which files need nothing.
const FLAGS: u64 = 0b11111;

pub struct Descriptors<'a>(Vec<Option<Descriptor<'a>>>);

#[derive(Clone, Copy)]
pub struct Descriptor<'a> {
    pub object: Object,
    pub rights: u64,
    /// The most rights of what is opened through it.
    pub inherited: u64,
    pub flags: u64,
    pub position: u64,
    /// Where the program is to see it, if it was open from the start.
    mount: Option<&'a [u8]>,
}

#[derive(Clone, Copy)]
pub enum Object {
    Input,
    Output(Output),
    File(Id),
    Folder(Id),
}

impl<'a> Descriptors<'a> {
    pub fn new(tree: &mut Tree<'a>) -> Self {
        let stream = |object, right| Descriptor::new(object, rights::STREAM | right, 0);
        let mut table = vec![
            Some(stream(Object::Input, rights::FD_READ)),
            Some(stream(Object::Output(Output::Standard), rights::FD_WRITE)),
            Some(stream(Object::Output(Output::Error), rights::FD_WRITE)),
        ];
        for (path, root) in tree.mounts().to_vec() {
            let folder = Descriptor::new(Object::Folder(root), rights::FOLDER, rights::ALL);
            tree.hold(root);
            table.push(Some(Descriptor { mount: Some(path), ..folder }));
        }
        Self(table)
    }

    /// A descriptor that has all of `needed`.
    pub fn get(&mut self, fd: u64, needed: u64) -> Answer<&mut Descriptor<'a>> {
        let descriptor = self.slot(fd)?.as_mut().ok_or(Errno::Badf)?;
        let missing = needed & !descriptor.rights;
        // POSIX's answer, for a file that was not opened for this.
        require(missing & (rights::FD_READ | rights::FD_WRITE) == 0, Errno::Badf)?;
        require(missing == 0, Errno::Notcapable)?;
        Ok(descriptor)
    }

    pub fn folder(&mut self, fd: u64, needed: u64) -> Answer<Id> {
        let Object::Folder(id) = self.get(fd, 0)?.object else { return Err(Errno::Notdir) };
        self.get(fd, needed).map(|_| id)
    }

    pub fn file(&mut self, fd: u64, needed: u64) -> Answer<(Id, &mut Descriptor<'a>)> {
        match self.get(fd, 0)?.object {
            Object::File(id) => Ok((id, self.get(fd, needed)?)),
            Object::Folder(_) => Err(Errno::Badf),
            Object::Input | Object::Output(_) => Err(Errno::Spipe),
        }
    }

    /// The lowest number that is free.
    pub fn vacancy(&mut self) -> Answer<u64> {
        let fd = self.0.iter().position(Option::is_none).unwrap_or(self.0.len());
        require(fd < MAX_DESCRIPTORS, Errno::Mfile)?;
        self.0.resize(self.0.len().max(fd + 1), None);
        Ok(fd as u64)
    }

    /// Puts `new` at `fd`, and closes what was there.
    pub fn set(&mut self, tree: &mut Tree, fd: u64, new: Option<Descriptor<'a>>) -> Answer {
        let old = std::mem::replace(self.slot(fd)?, new);
        new.and_then(Descriptor::node).into_iter().for_each(|id| tree.hold(id));
        old.and_then(Descriptor::node).into_iter().for_each(|id| tree.release(id));
        Ok(())
    }

    fn slot(&mut self, fd: u64) -> Answer<&mut Option<Descriptor<'a>>> {
        self.0.get_mut(fd as usize).ok_or(Errno::Badf)
    }
}

impl Descriptor<'_> {
    pub fn new(object: Object, rights: u64, inherited: u64) -> Self {
        Self { object, rights, inherited, flags: 0, position: 0, mount: None }
    }

    pub fn node(self) -> Option<Id> {
        if let Object::File(id) | Object::Folder(id) = self.object { Some(id) } else { None }
    }
}

pub fn check_flags(flags: u64) -> Answer {
    require(flags & !FLAGS == 0, Errno::Inval)
}

impl Call<'_, '_> {
    pub fn fd_close(&mut self, [fd]: [u64; 1]) -> Answer {
        self.descriptors.get(fd, 0)?;
        self.descriptors.set(self.tree, fd, None)
    }

    pub fn fd_renumber(&mut self, [from, to]: [u64; 2]) -> Answer {
        self.descriptors.get(to, 0)?;
        let moved = *self.descriptors.get(from, 0)?;
        self.descriptors.set(self.tree, to, Some(moved))?;
        if from == to { Ok(()) } else { self.fd_close([from]) }
    }

    pub fn fd_fdstat_get(&mut self, [fd, at]: [u64; 2]) -> Answer {
        let it = *self.descriptors.get(fd, 0)?;
        let kind =
            it.node().map_or(Ok(metadata::UNKNOWN), |id| metadata::file_type(self.tree, id))?;
        self.memory.put_words(at, [kind | it.flags << 16, it.rights, it.inherited])
    }

    pub fn fd_fdstat_set_flags(&mut self, [fd, flags]: [u64; 2]) -> Answer {
        let descriptor = self.descriptors.get(fd, rights::FD_FDSTAT_SET_FLAGS)?;
        check_flags(flags)?;
        descriptor.flags = flags;
        Ok(())
    }

    pub fn fd_fdstat_set_rights(&mut self, [fd, rights, inherited]: [u64; 3]) -> Answer {
        let it = self.descriptors.get(fd, 0)?;
        require(rights & !it.rights == 0 && inherited & !it.inherited == 0, Errno::Notcapable)?;
        (it.rights, it.inherited) = (rights, inherited);
        Ok(())
    }

    pub fn fd_prestat_get(&mut self, [fd, at]: [u64; 2]) -> Answer {
        let path = self.descriptors.get(fd, 0)?.mount.ok_or(Errno::Badf)?;
        self.memory.put_words(at, [(path.len() as u64) << 32])
    }

    pub fn fd_prestat_dir_name(&mut self, [fd, at, room]: [u64; 3]) -> Answer {
        let path = self.descriptors.get(fd, 0)?.mount.ok_or(Errno::Badf)?;
        require(path.len() as u64 <= room, Errno::Nametoolong)?;
        self.memory.put(at, path)
    }
}
