//! Gathers folders and variables into the form that [`tree::Packed`] reads.

mod error;

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use tree::packed::{self, MAX_BYTES, MAX_ENTRIES, MAX_MOUNTS, MAX_VARIABLES};
use tree::{At, Kind, MAX_NAME, MAX_PATH, Packed, Tree};
use zeroize::Zeroizing;

pub use error::FilesError;

/// The most names in the path of an entry, from its mount.
const MAX_DEPTH: usize = 64;
/// The bytes of the whole, of a variable, of a mount and of an entry, beside their strings.
const HEAD: usize = 1 + 4 + 4;
const VARIABLE: usize = 4 + 4;
const MOUNT: usize = 4 + 8 + 4;
const ENTRY: usize = 4 + 4 + 1 + 8 + 4;

/// The folders and variables that a program is to have. No file is read before [`Self::encode`].
#[derive(Default)]
pub struct Files {
    variables: Vec<(Vec<u8>, Zeroizing<Vec<u8>>)>,
    mounts: Vec<Mount>,
}

type Result<T = ()> = std::result::Result<T, FilesError>;

struct Mount {
    guest: String,
    modified: u64,
    /// Breadth first, and by name in each folder.
    entries: Vec<Entry>,
}

struct Entry {
    parent: usize,
    path: PathBuf,
    kind: Kind,
    modified: u64,
    /// Of a file or of a link's target.
    length: usize,
    target: Vec<u8>,
    identity: (u64, u64),
}

impl Files {
    /// Adds all that is under `dir`, for the program to see at `guest`. That starts from `/`, even
    /// if it is relative. Links stay links, and each name of a hard link becomes a file.
    pub fn add_dir(&mut self, dir: &Path, guest: &str) -> Result {
        let guest = absolute(guest)?;
        if self.mounts.iter().any(|mount| mount.guest == guest) {
            return Err(FilesError::GuestPathTaken(guest));
        }
        at_most(self.mounts.len() + 1, MAX_MOUNTS, "folders")?;
        let metadata = fs::metadata(dir).map_err(unreadable(dir))?;
        if !metadata.is_dir() {
            return Err(FilesError::NotAFolder(dir.into()));
        }
        let mut mount = Mount { guest, modified: modified(&metadata), entries: Vec::new() };
        mount.walk(dir, self.entries())?;
        fits(self.size() + mount.size())?;
        mount.check_links(dir)?;
        self.mounts.push(mount);
        Ok(())
    }

    /// Sets a variable of the program's environment, in place of any with that name.
    pub fn set_variable(&mut self, name: &[u8], value: &[u8]) -> Result {
        if !packed::is_variable(name, value) {
            // What follows an `=` may be a value.
            let shown = name.split_inclusive(|&byte| byte == b'=').next().unwrap_or_default();
            return Err(FilesError::BadVariable(String::from_utf8_lossy(shown).into()));
        }
        self.variables.retain(|(other, _)| other != name);
        at_most(self.variables.len() + 1, MAX_VARIABLES, "variables")?;
        self.variables.push((name.into(), Zeroizing::new(value.into())));
        Ok(())
    }

    /// Whether there is no folder and no variable.
    pub fn is_empty(&self) -> bool {
        self.variables.is_empty() && self.mounts.is_empty()
    }

    /// How many files, folders and links are under the added folders.
    pub fn entries(&self) -> usize {
        self.mounts.iter().map(|mount| mount.entries.len()).sum()
    }

    /// Reads the files, and gives the stored form. That has no bytes if nothing was added.
    pub fn encode(&self) -> Result<Zeroizing<Vec<u8>>> {
        if self.is_empty() {
            return Ok(Zeroizing::default());
        }
        // A vector that grew would leave copies behind.
        let mut out = Zeroizing::new(Vec::with_capacity(fits(self.size())?));
        out.push(packed::FORMAT.latest.0);
        put_number(&mut out, self.variables.len());
        for (name, value) in &self.variables {
            put_bytes(&mut out, name);
            put_bytes(&mut out, value);
        }
        put_number(&mut out, self.mounts.len());
        self.mounts.iter().try_for_each(|mount| mount.encode(&mut out, Entry::put_file))?;
        Ok(out)
    }

    fn size(&self) -> usize {
        let variables = self.variables.iter().map(|(name, it)| VARIABLE + name.len() + it.len());
        HEAD + variables.chain(self.mounts.iter().map(Mount::size)).sum::<usize>()
    }
}

impl Mount {
    /// Lists what is under `dir`, in a package that has `others` entries already.
    fn walk(&mut self, dir: &Path, others: usize) -> Result {
        let mut folders = std::collections::VecDeque::from([(0, dir.to_owned(), 0)]);
        while let Some((parent, folder, depth)) = folders.pop_front() {
            let mut paths = Vec::new();
            for found in fs::read_dir(&folder).map_err(unreadable(&folder))? {
                paths.push(found.map_err(unreadable(&folder))?.path());
                let count = others + self.entries.len() + paths.len();
                at_most(count, MAX_ENTRIES, "files, folders and links")?;
            }
            paths.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
            for path in paths {
                let entry = Entry::new(parent, path)?;
                if depth == MAX_DEPTH || entry.name().len() > MAX_NAME {
                    return Err(FilesError::PathTooLong(entry.path));
                }
                if entry.kind == Kind::Folder {
                    folders.push_back((self.entries.len() + 1, entry.path.clone(), depth + 1));
                }
                self.entries.push(entry);
            }
        }
        Ok(())
    }

    /// Follows each link as the program would, in a tree whose files are empty.
    fn check_links(&self, dir: &Path) -> Result {
        let mut links = self.entries.iter().filter(|entry| entry.kind == Kind::Link).peekable();
        let Some(first) = links.peek() else { return Ok(()) };
        let mut outline = vec![packed::FORMAT.latest.0];
        [0, 1].into_iter().for_each(|count| put_number(&mut outline, count));
        self.encode(&mut outline, |_, out| {
            put_bytes(out, &[]);
            Ok(())
        })?;
        let packed = Packed::parse(&outline).ok_or(FilesError::Changed(first.path.clone()))?;
        let tree = Tree::new(&packed, 0);
        let leaves = |link: &&Entry| {
            let path = link.path.strip_prefix(dir).unwrap_or(&link.path).as_os_str().as_bytes();
            tree.find(At(tree.mounts()[0].1, path), true) == Err(tree::Error::Outside)
        };
        links.find(leaves).map_or(Ok(()), |link| Err(FilesError::LinkLeaves(link.path.clone())))
    }

    fn encode(&self, out: &mut Vec<u8>, put_file: fn(&Entry, &mut Vec<u8>) -> Result) -> Result {
        put_bytes(out, self.guest.as_bytes());
        out.extend(self.modified.to_le_bytes());
        put_number(out, self.entries.len());
        for entry in &self.entries {
            put_number(out, entry.parent);
            put_bytes(out, entry.name());
            out.push(entry.kind as u8);
            out.extend(entry.modified.to_le_bytes());
            match entry.kind {
                Kind::File => put_file(entry, out)?,
                Kind::Folder | Kind::Link => put_bytes(out, &entry.target),
            }
        }
        Ok(())
    }

    fn size(&self) -> usize {
        let entries = self.entries.iter().map(|entry| ENTRY + entry.name().len() + entry.length);
        MOUNT + self.guest.len() + entries.sum::<usize>()
    }
}

impl Entry {
    fn new(parent: usize, path: PathBuf) -> Result<Self> {
        let metadata = fs::symlink_metadata(&path).map_err(unreadable(&path))?;
        let (kind, length, target) = if metadata.is_dir() {
            (Kind::Folder, 0, Vec::new())
        } else if metadata.is_file() {
            (Kind::File, fits(metadata.len().try_into().unwrap_or(usize::MAX))?, Vec::new())
        } else if metadata.is_symlink() {
            let target = fs::read_link(&path).map_err(unreadable(&path))?;
            let target = target.into_os_string().into_vec();
            if target.starts_with(b"/") {
                return Err(FilesError::LinkLeaves(path));
            }
            (Kind::Link, target.len(), target)
        } else {
            return Err(FilesError::Special(path));
        };
        let (modified, identity) = (modified(&metadata), identity(&metadata));
        Ok(Self { parent, path, kind, modified, length, target, identity })
    }

    fn name(&self) -> &[u8] {
        self.path.file_name().map(OsStr::as_bytes).unwrap_or_default()
    }

    fn put_file(&self, out: &mut Vec<u8>) -> Result {
        put_number(out, self.length);
        let start = out.len();
        out.resize(start + self.length, 0);
        match self.read(&mut out[start..]) {
            Ok(true) => Ok(()),
            Err(cause) if cause.kind() != ErrorKind::UnexpectedEof => {
                Err(unreadable(&self.path)(cause))
            }
            _ => Err(FilesError::Changed(self.path.clone())),
        }
    }

    /// Says whether it is still the file that was listed, and not a link or a FIFO in its place.
    fn read(&self, into: &mut [u8]) -> io::Result<bool> {
        let is_same = |now: Metadata| now.is_file() && identity(&now) == self.identity;
        if !is_same(fs::symlink_metadata(&self.path)?) {
            return Ok(false);
        }
        let mut file = File::open(&self.path)?;
        file.read_exact(into)?;
        Ok(is_same(file.metadata()?) && file.read(&mut [0])? == 0)
    }
}

/// The one spelling of a path in the program. To wasi-libc, `data` and `/data/` are the same.
fn absolute(guest: &str) -> Result<String> {
    let names: Vec<_> = guest.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    let path = format!("/{}", names.join("/"));
    if guest.is_empty() || !packed::is_mount(path.as_bytes()) {
        return Err(FilesError::BadGuestPath(guest.chars().take(MAX_PATH).collect()));
    }
    Ok(path)
}

fn at_most(count: usize, most: usize, what: &'static str) -> Result {
    if count <= most { Ok(()) } else { Err(FilesError::TooMany { most, what }) }
}

fn fits(size: usize) -> Result<usize> {
    if size <= MAX_BYTES { Ok(size) } else { Err(FilesError::TooLarge) }
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> FilesError {
    move |cause| FilesError::Unreadable { path: path.into(), cause }
}

fn modified(metadata: &Metadata) -> u64 {
    let since = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    since.unwrap_or_default().as_nanos().try_into().unwrap_or(u64::MAX)
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// The limits keep every count and length within 32 bits.
fn put_number(out: &mut Vec<u8>, number: usize) {
    out.extend((number as u32).to_le_bytes());
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len());
    out.extend_from_slice(bytes);
}
