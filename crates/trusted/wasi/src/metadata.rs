//! Types, sizes and times, and the listing of folders.

use tree::{Id, Kind, Stat, Tree};

use crate::errno::{Answer, Errno, require};
use crate::memory::Buffer;
use crate::paths::{self, follows};
use crate::{Call, rights};

/// The type of a stream. As a character device, it would be taken for a terminal.
pub const UNKNOWN: u64 = 0;
const DIRECTORY: u64 = 3;
const REGULAR_FILE: u64 = 4;
const SYMBOLIC_LINK: u64 = 7;
/// The device of every node. Streams are on device 0.
const DEVICE: u64 = 1;
/// The cookies of `.` and `..`, which those of real names come after.
const DOTS: u64 = 2;

pub fn file_type(tree: &Tree, id: Id) -> Answer<u64> {
    Ok(match tree.stat(id)?.kind {
        Kind::Folder => DIRECTORY,
        Kind::File => REGULAR_FILE,
        Kind::Link => SYMBOLIC_LINK,
    })
}

impl Call<'_, '_> {
    pub fn fd_filestat_get(&mut self, [fd, result]: [u64; 2]) -> Answer {
        match self.descriptors.get(fd, rights::FD_FILESTAT_GET)?.node() {
            Some(id) => self.put_stat(id, result),
            // Each has an inode of its own, or `cat` would take its input for its output.
            None => self.memory.put_words(result, [0, fd + 1, UNKNOWN, 1, 0, 0, 0, 0]),
        }
    }

    pub fn path_filestat_get(&mut self, [fd, lookup, path, length, result]: [u64; 5]) -> Answer {
        let right = rights::PATH_FILESTAT_GET;
        let at = paths::at(self.descriptors, &self.memory, [fd, path, length], right)?;
        self.put_stat(self.tree.find(at, follows(lookup))?, result)
    }

    pub fn fd_filestat_set_times(&mut self, [fd, times @ ..]: [u64; 4]) -> Answer {
        let id = self.descriptors.get(fd, rights::FD_FILESTAT_SET_TIMES)?.node();
        self.set_times(id.ok_or(Errno::Badf)?, times)
    }

    pub fn path_filestat_set_times(&mut self, args: [u64; 7]) -> Answer {
        let [fd, lookup, path, length, times @ ..] = args;
        let right = rights::PATH_FILESTAT_SET_TIMES;
        let at = paths::at(self.descriptors, &self.memory, [fd, path, length], right)?;
        self.set_times(self.tree.find(at, follows(lookup))?, times)
    }

    /// Fills the buffer to its last byte, even with part of an entry: a short answer means the end.
    pub fn fd_readdir(&mut self, [fd, at, room, cookie, result]: [u64; 5]) -> Answer {
        let folder = self.descriptors.folder(fd, rights::FD_READDIR)?;
        self.memory.check(at, room)?;
        let dots = [
            Ok((1, &b"."[..], folder.number(), DIRECTORY)),
            Ok((2, &b".."[..], self.tree.number_above(folder)?, DIRECTORY)),
        ];
        let names = self.tree.list(folder, cookie.saturating_sub(DOTS)).map(|it| {
            file_type(self.tree, it.id).map(|kind| (it.place + DOTS, it.name, it.id.number(), kind))
        });
        let mut used = 0;
        for entry in dots.into_iter().skip(cookie.min(DOTS) as usize).chain(names) {
            let (next, name, inode, kind) = entry?;
            let head = [next, inode, name.len() as u64 | kind << 32].map(u64::to_le_bytes);
            for part in [head.as_flattened(), name] {
                let rest = Buffer { at: at + used, length: room - used };
                used += self.memory.scatter(&[rest], part)?;
            }
            if used == room {
                break;
            }
        }
        self.memory.put_u32(result, used)
    }

    /// The time of the last change of status is not kept apart from that of the contents.
    fn put_stat(&mut self, id: Id, result: u64) -> Answer {
        let Stat { size, names, accessed, modified, .. } = self.tree.stat(id)?;
        let (inode, kind) = (id.number(), file_type(self.tree, id)?);
        let words = [DEVICE, inode, kind, names, size, accessed, modified, modified];
        self.memory.put_words(result, words)
    }

    /// Two bits of `flags` say of each time whether to keep it, to set it, or to take the present.
    fn set_times(&mut self, id: Id, [accessed, modified, flags]: [u64; 3]) -> Answer {
        require(flags < 16, Errno::Inval)?;
        let mut choose = |given, bits| match bits & 3 {
            0 => Ok(None),
            1 => Ok(Some(given)),
            2 => Ok(Some(self.now())),
            _ => Err(Errno::Inval),
        };
        let (accessed, modified) = (choose(accessed, flags)?, choose(modified, flags >> 2)?);
        Ok(self.tree.set_times(id, accessed, modified)?)
    }
}
