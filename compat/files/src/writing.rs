//! Writing whole or not at all.

use std::fs::{DirBuilder, File, Metadata, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::failure::failure;
use crate::{Failure, Result};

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

/// Replaces `path` with what `fill` writes. After any failure the old file is as it was.
pub fn write(
    path: &Path,
    access: Access,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    write_file(path, access, |file| {
        let mut out = BufWriter::new(file);
        fill(&mut out).and_then(|()| out.flush())
    })
}

/// As [`write()`], for a `fill` that seeks or syncs. A [`Failure`] inside its error is passed on.
pub fn write_file(
    path: &Path,
    access: Access,
    fill: impl FnOnce(&File) -> io::Result<()>,
) -> Result<()> {
    let write = || {
        beside(path, access, fill)?.persist(path)?;
        File::open(folder(path))?.sync_all()
    };
    write().map_err(|error| error.downcast().unwrap_or_else(|error| failure("write", path, error)))
}

/// Writes `path` unless it exists, and says whether it did. For keys, which must never be replaced.
pub fn write_new(path: &Path, access: Access, bytes: &[u8]) -> Result<bool> {
    let write =
        || match beside(path, access, |mut out| out.write_all(bytes))?.persist_noclobber(path) {
            Ok(_) => File::open(folder(path))?.sync_all().map(|()| true),
            Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(failed) => Err(failed.error),
        };
    write().map_err(|error| failure("write", path, error))
}

/// Makes a folder and its parents, unless they exist.
pub fn create_dir(path: &Path, access: Access) -> Result<()> {
    let mode = if access == Access::Private { 0o700 } else { 0o777 };
    let create = || {
        std::fs::create_dir_all(folder(path))?;
        DirBuilder::new().recursive(true).mode(mode).create(path)
    };
    create().map_err(|error| failure("make", path, error))
}

/// Fails unless `dir` is this user's. Its service could not read the private files of another, such as root.
pub fn check_owner(dir: &Path) -> Result<()> {
    let owner = dir.metadata().map_err(|error| failure("read", dir, error))?.uid();
    if owner == rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    let dir = dir.display();
    Err(Failure::environment(format!(
        "{dir} is another user's; run this with `sudo -u '#{owner}'`"
    )))
}

/// Fails unless `dir` can take a file of `size` bytes.
pub fn check_room(dir: &Path, size: usize) -> Result<()> {
    let write = || tempfile::tempfile_in(dir)?.write_all(&vec![0; size]);
    write().map_err(|error| failure("write in", dir, error))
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

fn beside(
    path: &Path,
    access: Access,
    fill: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<NamedTempFile> {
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
    fill(file.as_file())?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Kind, read};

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
        assert_eq!(failed.unwrap_err().kind, Kind::Environment);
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
        write_file(&dir.path().join("live"), Access::Private, sweeping).unwrap();
        let exists = [".partial-dead", ".partial-old", ".partial-new", ".a user's", "live"]
            .map(|it| dir.path().join(it).exists());
        assert_eq!(exists, [false, false, true, true, true]);
    }
}
