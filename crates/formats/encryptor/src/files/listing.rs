//! What is under one folder. No file is read while it is listed.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use tree::packed::{self, MAX_ENTRIES};
use tree::{At, Kind, MAX_NAME, Packed, Tree};

use super::{FilesError, MAX_DEPTH, Result, at_most};

pub struct Listing {
    pub modified: u64,
    /// Breadth first, and by name in each folder.
    pub entries: Vec<Entry>,
}

pub struct Entry {
    parent: usize,
    path: PathBuf,
    pub kind: Kind,
    modified: u64,
    /// Of a file or of a link's target.
    pub length: u64,
    target: Vec<u8>,
    identity: (u64, u64),
}

impl Listing {
    /// Links stay links, and each name of a hard link becomes a file. `others` count towards the limit.
    pub fn new(dir: &Path, others: usize) -> Result<Self> {
        let metadata = fs::metadata(dir).map_err(unreadable(dir))?;
        if !metadata.is_dir() {
            return Err(FilesError::NotAFolder(dir.into()));
        }
        let mut listing = Self { modified: modified(&metadata), entries: Vec::new() };
        listing.walk(dir, others)?;
        listing.check_links(dir).map(|()| listing)
    }

    /// The stored form of this alone, with what `stands_for` gives as each file's contents.
    pub fn outline(&self, mut stands_for: impl FnMut(&Entry) -> Vec<u8>) -> Vec<u8> {
        let mut out = Vec::new();
        packed::put_start(&mut out, b"/", self.modified, self.entries.len());
        for entry in &self.entries {
            if !entry.put(&mut out) {
                packed::put_bytes(&mut out, &stands_for(entry));
            }
        }
        out
    }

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
        let outline = self.outline(|_| Vec::new());
        let packed = Packed::parse(&outline).ok_or(FilesError::Changed(first.path.clone()))?;
        let tree = Tree::new(&packed, 0);
        let leaves = |link: &&Entry| {
            let path = link.path.strip_prefix(dir).unwrap_or(&link.path).as_os_str().as_bytes();
            tree.find(At(tree.mounts()[0].1, path), true) == Err(tree::Error::Outside)
        };
        links.find(leaves).map_or(Ok(()), |link| Err(FilesError::LinkLeaves(link.path.clone())))
    }
}

impl Entry {
    fn new(parent: usize, path: PathBuf) -> Result<Self> {
        let metadata = fs::symlink_metadata(&path).map_err(unreadable(&path))?;
        let (kind, length, target) = if metadata.is_dir() {
            (Kind::Folder, 0, Vec::new())
        } else if metadata.is_file() {
            (Kind::File, metadata.len(), Vec::new())
        } else if metadata.is_symlink() {
            let target = fs::read_link(&path).map_err(unreadable(&path))?;
            let target = target.into_os_string().into_vec();
            if target.starts_with(b"/") {
                return Err(FilesError::LinkLeaves(path));
            }
            (Kind::Link, target.len() as u64, target)
        } else {
            return Err(FilesError::Special(path));
        };
        let (modified, identity) = (modified(&metadata), identity(&metadata));
        Ok(Self { parent, path, kind, modified, length, target, identity })
    }

    pub fn name(&self) -> &[u8] {
        self.path.file_name().map(OsStr::as_bytes).unwrap_or_default()
    }

    /// Writes its stored form, and says whether that is whole. A file's still lacks its contents.
    pub fn put(&self, out: &mut Vec<u8>) -> bool {
        packed::put_entry(out, self.parent, self.name(), self.kind, self.modified);
        if self.kind != Kind::File {
            packed::put_bytes(out, &self.target);
        }
        self.kind != Kind::File
    }

    /// Gives `take` the file's bytes, through `buffer`. It must still be the file that was listed,
    /// and not a link or a FIFO in its place.
    pub fn read<E: From<FilesError>>(
        &self,
        buffer: &mut [u8],
        mut take: impl FnMut(&[u8]) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let changed = || FilesError::Changed(self.path.clone());
        let failed = |cause: io::Error| match cause.kind() {
            ErrorKind::UnexpectedEof => changed(),
            _ => unreadable(&self.path)(cause),
        };
        let check = |now: io::Result<Metadata>| {
            let now = now.map_err(failed)?;
            (now.is_file() && identity(&now) == self.identity).then_some(()).ok_or_else(changed)
        };
        check(fs::symlink_metadata(&self.path))?;
        let (mut file, room) = (File::open(&self.path).map_err(failed)?, buffer.len());
        check(file.metadata())?;
        for start in (0..self.length).step_by(room) {
            let piece = &mut buffer[..(self.length - start).min(room as u64) as usize];
            file.read_exact(piece).map_err(failed)?;
            take(piece)?;
        }
        Ok((file.read(&mut [0]).map_err(failed)? == 0).then_some(()).ok_or_else(changed)?)
    }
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
