//! The files that were given to `bellerophon pack --dir`. They are read in place, and cannot be changed.
//!
//! ```no_run
//! use bellerophon_sdk::files;
//!
//! for name in files::list("/data")? {
//!     println!("{name} has {} bytes", files::read(format!("/data/{name}"))?.len());
//! }
//! # std::io::Result::Ok(())
//! ```

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::OnceLock;

use tree::{At, Packed, Tree, View};

use crate::table;

/// The whole of a file. A native build has none.
pub fn read(path: impl AsRef<Path>) -> io::Result<&'static [u8]> {
    view()?.read(bytes(path.as_ref()))
}

/// The whole of a file of text.
pub fn read_to_str(path: impl AsRef<Path>) -> io::Result<&'static str> {
    str::from_utf8(read(path)?).map_err(|why| io::Error::new(ErrorKind::InvalidData, why))
}

/// The names in a folder, in order. It fails if one is not UTF-8.
pub fn list(path: impl AsRef<Path>) -> io::Result<Vec<String>> {
    as_text(view()?.list(bytes(path.as_ref()))?)
}

/// Whether there is a folder at `path`.
pub fn is_dir(path: impl AsRef<Path>) -> bool {
    view().is_ok_and(|view| view.is_folder(bytes(path.as_ref())))
}

/// The value that `bellerophon pack --env` gave to `name`, if it is text.
///
/// In an enclave, [`std::env::var`] knows only what the program itself has set.
pub fn variable(name: &str) -> Option<&'static str> {
    let (_, value) = packed()?.variables().find(|(packed, _)| *packed == name.as_bytes())?;
    str::from_utf8(value).ok()
}

pub(crate) fn as_text(names: Vec<Vec<u8>>) -> io::Result<Vec<String>> {
    let names = names.into_iter().map(String::from_utf8);
    names.collect::<Result<_, _>>().map_err(|why| io::Error::new(ErrorKind::InvalidData, why))
}

/// `path`, from the only mount of `tree`.
pub(crate) fn within<'p>(tree: &Tree, path: &'p Path) -> io::Result<At<'p>> {
    let (_, root) = tree.mounts().first().ok_or(ErrorKind::NotFound)?;
    Ok(At(*root, if bytes(path).is_empty() { b"." } else { bytes(path) }))
}

fn packed() -> Option<&'static Packed<'static>> {
    static PACKED: OnceLock<Option<Packed>> = OnceLock::new();
    PACKED.get_or_init(|| Packed::parse(table::entry(table::FILES).unwrap_or_default())).as_ref()
}

fn view() -> io::Result<&'static View<'static>> {
    static VIEW: OnceLock<Option<View>> = OnceLock::new();
    let newer = || io::Error::other("the files were packed by a newer Bellerophon than this SDK");
    VIEW.get_or_init(|| packed().map(View::new)).as_ref().ok_or_else(newer)
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}
