//! Reads, writes and seeks through descriptors.

use tree::{Id, Medium, Unsaved};

use crate::descriptors::{APPEND, Object, SYNCED};
use crate::errno::{Answer, Errno, require};
use crate::memory::Buffer;
use crate::{Call, rights};

const SET: u64 = 0;
const CURRENT: u64 = 1;
const END: u64 = 2;
const LAST_ADVICE: u64 = 5;
/// C's offsets have a sign.
const MAX_OFFSET: u64 = i64::MAX as u64;

impl Call<'_, '_> {
    pub fn fd_read(&mut self, [fd, list, count, result]: [u64; 4]) -> Answer {
        let it = *self.descriptors.get(fd, rights::FD_READ)?;
        let buffers = self.buffers(list, count, result)?;
        let read = match it.object {
            Object::File(file) => {
                let read = self.read_file(file, it.position, &buffers)?;
                self.descriptors.get(fd, 0)?.position += read;
                read
            }
            _ => self.read_input(&buffers)?,
        };
        self.memory.put_u32(result, read)
    }

    pub fn fd_pread(&mut self, [fd, list, count, offset, result]: [u64; 5]) -> Answer {
        let (file, _) = self.descriptors.file(fd, rights::FD_READ | rights::FD_SEEK)?;
        let buffers = self.buffers(list, count, result)?;
        let read = self.read_file(file, offset, &buffers)?;
        self.memory.put_u32(result, read)
    }

    pub fn fd_write(&mut self, [fd, list, count, result]: [u64; 4]) -> Answer {
        let it = *self.descriptors.get(fd, rights::FD_WRITE)?;
        let buffers = self.buffers(list, count, result)?;
        let written = match it.object {
            Object::Output(stream) => self.write_output(stream, &buffers)?,
            _ => {
                let file = it.node().ok_or(Errno::Badf)?;
                let appends = it.flags & APPEND != 0 && !buffers.is_empty();
                let offset = if appends { self.tree.stat(file)?.size } else { it.position };
                let written = self.write_file(file, offset, &buffers)?;
                self.descriptors.get(fd, 0)?.position = offset + written;
                self.sync_if(it.flags & SYNCED != 0, file)?;
                written
            }
        };
        self.memory.put_u32(result, written)
    }

    pub fn fd_pwrite(&mut self, [fd, list, count, offset, result]: [u64; 5]) -> Answer {
        let (file, &mut it) = self.descriptors.file(fd, rights::FD_WRITE | rights::FD_SEEK)?;
        let buffers = self.buffers(list, count, result)?;
        let written = self.write_file(file, offset, &buffers)?;
        self.sync_if(it.flags & SYNCED != 0, file)?;
        self.memory.put_u32(result, written)
    }

    pub fn fd_seek(&mut self, [fd, step, whence, result]: [u64; 4]) -> Answer {
        let right = if (step, whence) == (0, CURRENT) { rights::FD_TELL } else { rights::FD_SEEK };
        let (file, descriptor) = self.descriptors.file(fd, right)?;
        let from = match whence {
            SET => 0,
            CURRENT => descriptor.position,
            END => self.tree.stat(file)?.size,
            _ => return Err(Errno::Inval),
        };
        let to = from.checked_add_signed(step.cast_signed()).filter(|&to| to <= MAX_OFFSET);
        let to = to.ok_or(Errno::Inval)?;
        self.memory.put_words(result, [to])?;
        descriptor.position = to;
        Ok(())
    }

    pub fn fd_tell(&mut self, [fd, result]: [u64; 2]) -> Answer {
        self.fd_seek([fd, 0, CURRENT, result])
    }

    pub fn fd_filestat_set_size(&mut self, [fd, size]: [u64; 2]) -> Answer {
        let (file, _) = self.descriptors.file(fd, rights::FD_FILESTAT_SET_SIZE)?;
        require(size <= MAX_OFFSET, Errno::Inval)?;
        Ok(self.tree.resize(file, size)?)
    }

    pub fn fd_allocate(&mut self, [fd, offset, length]: [u64; 3]) -> Answer {
        let (file, _) = self.descriptors.file(fd, rights::FD_ALLOCATE)?;
        let end = offset.saturating_add(length);
        require(end <= MAX_OFFSET, Errno::Inval)?;
        if end > self.tree.stat(file)?.size {
            self.tree.resize(file, end)?;
        }
        Ok(())
    }

    pub fn fd_advise(&mut self, [fd, _offset, _length, advice]: [u64; 4]) -> Answer {
        self.descriptors.file(fd, rights::FD_ADVISE)?;
        require(advice <= LAST_ADVICE, Errno::Inval)
    }

    pub fn fd_sync(&mut self, [fd]: [u64; 1]) -> Answer {
        self.sync(fd, rights::FD_SYNC)
    }

    pub fn fd_datasync(&mut self, [fd]: [u64; 1]) -> Answer {
        self.sync(fd, rights::FD_DATASYNC)
    }

    /// Programs count on a rename or a removal to outlive them with no sync. So one is committed
    /// before the program is next heard from, or waits.
    pub fn commit_removals(&mut self) {
        if self.tree.unsaved() == Unsaved::Removal {
            self.host.commit(self.tree);
        }
    }

    /// A stream answers as a pipe does.
    fn sync(&mut self, fd: u64, right: u64) -> Answer {
        let id = self.descriptors.get(fd, 0)?.node().ok_or(Errno::Inval)?;
        self.descriptors.get(fd, right)?;
        self.sync_if(true, id)
    }

    /// Only a state has a disk to wait for.
    fn sync_if(&mut self, wanted: bool, id: Id) -> Answer {
        if wanted && self.tree.medium(id)? == Medium::State {
            self.host.commit(self.tree);
        }
        Ok(())
    }

    fn buffers(&mut self, list: u64, count: u64, result: u64) -> Answer<Vec<Buffer>> {
        self.memory.check(result, 4)?;
        self.memory.buffers(list, count)
    }

    fn read_file(&mut self, file: Id, offset: u64, buffers: &[Buffer]) -> Answer<u64> {
        let Some(extent) = self.tree.extent(file) else {
            let rest = self.tree.contents(file)?.get(offset as usize..);
            return self.memory.scatter(buffers, rest.unwrap_or_default());
        };
        let (left, mut read) = (extent.length.saturating_sub(offset), 0);
        for &Buffer { at, length } in buffers.iter().filter(|_| left > 0) {
            let length = length.min(left - read);
            self.host.read_volume(extent, offset + read, self.memory.slice_mut(at, length)?)?;
            read += length;
        }
        Ok(read)
    }

    /// Stops at the first buffer that has no room, which is an error only if it is the first.
    fn write_file(&mut self, file: Id, offset: u64, buffers: &[Buffer]) -> Answer<u64> {
        require(offset <= MAX_OFFSET, Errno::Inval)?;
        let mut written = 0;
        for &Buffer { at, length } in buffers {
            match self.tree.write(file, offset + written, self.memory.slice(at, length)?) {
                Ok(()) => written += length,
                Err(error) if written == 0 => return Err(error.into()),
                Err(_) => break,
            }
        }
        self.memory.work += written;
        Ok(written)
    }
}
