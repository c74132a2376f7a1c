//! Writing whole or not at all.

use std::fs::{DirBuilder, File, Metadata, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use tempfile::{NamedTempFile, PersistError};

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
pub struct Replacement<'a> {
    path: &'a Path,
    partial: NamedTempFile,
}

impl<'a> Replacement<'a> {
    /// Starts an empty file that is to become `path`.
    pub fn begin(path: &'a Path, access: Access) -> Result<Self> {
        Ok(Self { path, partial: beside(path, access).map_err(Error::io("write", path))? })
    }

    /// Has `step` write, seek or sync the new file.
    pub fn with_file<T>(&self, step: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        step(self.partial.as_file()).map_err(Error::io("write", self.path))
    }

    /// Puts the new file in place, durably.
    pub fn commit(self) -> Result<()> {
        self.finish(|partial, path| partial.persist(path))
    }

    fn finish(
        self,
        rename: impl FnOnce(NamedTempFile, &Path) -> Result<File, PersistError>,
    ) -> Result<()> {
        let Self { path, partial } = self;
        let finish = || {
            partial.as_file().sync_all()?;
            rename(partial, path)?;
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
    match new.finish(|partial, path| partial.persist_noclobber(path)) {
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

fn beside(path: &Path, access: Access) -> io::Result<NamedTempFile> {
    // Renaming would replace a device or a pipe, not write to it.
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
    }
    let mode = if access == Access::Private { 0o600 } else { 0o666 };
    // Says what is wrong with the folder, without naming a temporary file in it.
    folder(path).metadata()?;
    let file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .prefix(PARTIAL)
        .tempfile_in(folder(path))?;
    // Some network file systems have no locks, and then nothing is swept either.
    let _ = file.as_file().lock();
    Ok(file)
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
        let new = Replacement::begin(&live, Access::Private).unwrap();
        new.with_file(sweeping).and_then(|()| new.commit()).unwrap();
        let exists = [".partial-dead", ".partial-old", ".partial-new", ".a user's", "live"]
            .map(|it| dir.path().join(it).exists());
        assert_eq!(exists, [false, false, true, true, true]);
    }
}
