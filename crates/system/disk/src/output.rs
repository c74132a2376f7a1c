//! What an output that a user has named may replace.

use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use zeroize::Zeroizing;

use crate::{Error, FileKind, Result, document, is_key, read_start};

/// Fails if writing `output` would replace one of `inputs`, a file in one that is a folder, or a key.
///
/// The last two are allowed for a file of the kind that the command `renews`.
pub fn check_output(output: &Path, inputs: &[PathBuf], renews: Option<FileKind>) -> Result<()> {
    let refuse = |why| Err(Error::WouldReplace { path: output.into(), why });
    // Nothing replaces a folder or a device.
    if output.metadata().is_ok_and(|old| !old.is_file()) {
        return Ok(());
    }
    if inputs.iter().any(|input| is_same(input, output)) {
        return refuse("this command reads");
    }
    let Ok(real) = output.canonicalize() else { return Ok(()) };
    let old = Zeroizing::new(read_start(output, document::MAX_SIZE)?);
    if old.is_empty() || renews.is_some() && FileKind::of(&old) == renews {
        return Ok(());
    }
    // A keystore's files have no mark.
    let in_keystore = real.parent().is_some_and(|folder| {
        folder.ends_with("keystore") && folder.with_file_name("host.toml").exists()
    });
    if is_key(&old) || in_keystore {
        return refuse("holds a key");
    }
    if real.ancestors().any(|folder| inputs.iter().any(|input| is_same(input, folder))) {
        return refuse("belongs to a folder that this command reads");
    }
    Ok(())
}

/// Also for files that are not there yet, since a command may make its key before its output.
fn is_same(one: &Path, other: &Path) -> bool {
    match (one.metadata(), other.metadata()) {
        (Ok(one), Ok(other)) => (one.dev(), one.ino()) == (other.dev(), other.ino()),
        _ => resolve(one).is_some_and(|one| Some(one) == resolve(other)),
    }
}

/// `path`, with no link in as much of it as exists.
fn resolve(path: &Path) -> Option<PathBuf> {
    let path = path::absolute(path).ok()?;
    path.ancestors()
        .find_map(|start| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?)))
}
