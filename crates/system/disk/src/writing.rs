//! Writing whole or not at all.

use std::fs::{DirBuilder, File, Metadata, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Advice, AtFlags, CWD, Mode, OFlags};
use tempfile::{NamedTempFile, TempPath};

use crate::{Error, Result};

/// Starts the name of a file that is still being written. Its writer holds its lock.
const PARTIAL: &str = ".partial-";

/// Who may read what is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Whoever the umask allows.
    Public,
    /// The owner only.
    Private,
}

/// A file that is being written beside its path. Until it is committed, the old file is as it was.
///
/// Where the file system allows, it has no name until then, so a writer that is killed leaves nothing.
pub struct Replacement<'a> {
    path: &'a Path,
    file: File,
    partial: Option<TempPath>,
}

/// Otherwise the disk would be idle until the final sync.
struct Eager<'a> {
    file: &'a File,
    started: u64,
    written: u64,
}

impl Write for Eager<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const PART: usize = 4 << 20;
        let count = self.file.write(&bytes[..bytes.len().min(PART)])?;
        self.written += count as u64;
        if self.written - self.started >= PART as u64 {
            // On dirty pages, Linux takes this advice by starting to write them.
            let length = (self.written - self.started).try_into().ok();
            let _ = rustix::fs::fadvise(self.file, self.started, length, Advice::DontNeed);
            self.started = self.written;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Existing {
    Keep,
    Replace,
}

impl<'a> Replacement<'a> {
    /// Starts an empty file that is to become `path`.
    pub fn begin(path: &'a Path, access: Access) -> Result<Self> {
        let (file, partial) = beside(path, access).map_err(Error::io("write", path))?;
        // Some network file systems have no locks, and then nothing is swept either.
        let _ = file.lock();
        Ok(Self { path, file, partial })
    }

    /// Has `step` write, seek or sync the new file.
    pub fn with_file<T>(&self, step: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        step(&self.file).map_err(Error::io("write", self.path))
    }

    /// Has `fill` write the new file from its start. The disk begins on each part while the next is written.
    pub fn stream(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        self.with_file(|file| fill(&mut Eager { file, started: 0, written: 0 }))
    }

    /// Puts the new file in place, durably.
    pub fn commit(self) -> Result<()> {
        self.finish(Existing::Replace)
    }

    fn finish(self, existing: Existing) -> Result<()> {
        let Self { path, file, partial } = self;
        let finish = || {
            file.sync_all()?;
            match (partial, existing) {
                (Some(partial), Existing::Keep) => partial.persist_noclobber(path)?,
                (Some(partial), Existing::Replace) => partial.persist(path)?,
                (None, Existing::Keep) => link(&file, path)?,
                (None, Existing::Replace) => link_over(&file, path)?,
            }
            File::open(folder(path))?.sync_all()
        };
        finish().map_err(Error::io("write", path))
    }
}

/// Replaces `path` with what `fill` writes. After any failure the old file is as it was.
pub fn write(
    path: &Path,
    access: Access,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let new = Replacement::begin(path, access)?;
    new.with_file(|file| {
        let mut out = BufWriter::new(file);
        fill(&mut out).and_then(|()| out.flush())
    })?;
    new.commit()
}

/// Writes `path` unless it exists, and says whether it did.
pub fn write_new(path: &Path, access: Access, bytes: &[u8]) -> Result<bool> {
    let new = Replacement::begin(path, access)?;
    new.with_file(|mut file| file.write_all(bytes))?;
    match new.finish(Existing::Keep) {
        Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::AlreadyExists => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// Writes `path`, and fails if it exists. For keys, which must never be replaced.
pub fn create(path: &Path, access: Access, bytes: &[u8]) -> Result<()> {
    write_new(path, access, bytes)?.then_some(()).ok_or_else(|| Error::Exists(path.into()))
}

/// Makes a folder and its parents, unless they exist.
pub fn create_dir(path: &Path, access: Access) -> Result<()> {
    let mode = if access == Access::Private { 0o700 } else { 0o777 };
    let create = || {
        std::fs::create_dir_all(folder(path))?;
        DirBuilder::new().recursive(true).mode(mode).create(path)
    };
    create().map_err(Error::io("make", path))
}

/// Fails unless `dir` is this user's. Its service could not read the private files of another, such as root.
pub fn check_owner(dir: &Path) -> Result<()> {
    let uid = dir.metadata().map_err(Error::io("read", dir))?.uid();
    let is_ours = uid == rustix::process::geteuid().as_raw();
    is_ours.then_some(()).ok_or_else(|| Error::OtherOwner { dir: dir.into(), uid })
}

/// Fails unless `dir` can take a file of `size` bytes.
pub fn check_room(dir: &Path, size: usize) -> Result<()> {
    let write = || tempfile::tempfile_in(dir)?.write_all(&vec![0; size]);
    write().map_err(Error::io("write in", dir))
}

/// Removes the partial files that writers left beside `path` when they were killed.
pub fn sweep(path: &Path) {
    // An empty one may be so new that it has not been locked yet.
    let was_locked = |file: Metadata| {
        let age = file.modified().ok().and_then(|time| time.elapsed().ok());
        file.is_file() && (file.len() > 0 || age > Some(Duration::from_secs(60)))
    };
    for entry in folder(path).read_dir().into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PARTIAL.as_bytes())
            && entry.metadata().is_ok_and(was_locked)
            && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
        {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

fn beside(path: &Path, access: Access) -> io::Result<(File, Option<TempPath>)> {
    // Renaming would replace a device or a pipe, not write to it.
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
    }
    let mode = if access == Access::Private { 0o600 } else { 0o666 };
    // Says what is wrong with the folder, without naming a temporary file in it.
    folder(path).metadata()?;
    if let Some(file) = unnamed(folder(path), mode) {
        return Ok((file, None));
    }
    named(folder(path), mode).map(|(file, partial)| (file, Some(partial)))
}

/// A file in `dir` that can be given a name later. That takes `O_TMPFILE`, and `/proc`.
fn unnamed(dir: &Path, mode: u32) -> Option<File> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(dir, flags, Mode::from_raw_mode(mode)).ok()?);
    descriptor_path(&file).exists().then_some(file)
}

fn named(dir: &Path, mode: u32) -> io::Result<(File, TempPath)> {
    let mut builder = tempfile::Builder::new();
    builder.permissions(Permissions::from_mode(mode)).prefix(PARTIAL);
    builder.tempfile_in(dir).map(NamedTempFile::into_parts)
}

fn link(file: &File, path: &Path) -> io::Result<()> {
    Ok(rustix::fs::linkat(CWD, descriptor_path(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

/// Only a rename replaces a file, so the new one then has another name for a moment.
fn link_over(file: &File, path: &Path) -> io::Result<()> {
    match link(file, path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            let partial =
                tempfile::Builder::new().prefix(PARTIAL).make_in(folder(path), |to| link(file, to));
            Ok(partial?.persist(path)?)
        }
        outcome => outcome,
    }
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use failure::{Code, Coded};

    use super::*;
    use crate::read;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        assert!(write_new(&path, Access::Private, b"old").unwrap());
        assert!(!write_new(&path, Access::Private, b"new").unwrap());
        let failed = write(&path, Access::Public, |out| {
            out.write_all(&[0; 100_000])?;
            Err(ErrorKind::StorageFull.into())
        });
        assert_eq!(failed.unwrap_err().code(), Code::Io);
        assert_eq!(read(&path, 3).unwrap(), b"old");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(dir.path().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn a_sweep_takes_only_what_a_dead_writer_left() {
        let dir = tempfile::tempdir().unwrap();
        for name in [".partial-dead", ".a user's"] {
            std::fs::write(dir.path().join(name), "half").unwrap();
        }
        File::create(dir.path().join(".partial-new")).unwrap();
        let empty = File::create(dir.path().join(".partial-old")).unwrap();
        empty.set_modified(std::time::UNIX_EPOCH).unwrap();
        let sweeping = |mut file: &File| {
            file.write_all(b"half")?;
            sweep(&dir.path().join("live"));
            file.metadata().map(|new| assert_eq!(new.permissions().mode() & 0o777, 0o600))
        };
        let live = dir.path().join("live");
        // As on a file system that has no unnamed files.
        let (file, partial) = named(dir.path(), 0o600).unwrap();
        file.lock().unwrap();
        let new = Replacement { path: &live, file, partial: Some(partial) };
        new.with_file(sweeping).and_then(|()| new.commit()).unwrap();
        let exists = [".partial-dead", ".partial-old", ".partial-new", ".a user's", "live"]
            .map(|it| dir.path().join(it).exists());
        assert_eq!(exists, [false, false, true, true, true]);
    }
}
