//! The stored form of packed folders and variables, and its limits. `docs/formats.md` has the bytes.

use format::Format;

use crate::path::{check, is_name};
use crate::{Kind, MAX_PATH};

/// The version in the first byte.
pub const FORMAT: Format = Format::new("packed files", 1);
/// The most bytes of the whole.
pub const MAX_BYTES: usize = 1 << 30;
/// The most folders that are mounted.
pub const MAX_MOUNTS: usize = 64;
/// The most files, folders and links under all of them.
pub const MAX_ENTRIES: usize = 200_000;
/// The most variables.
pub const MAX_VARIABLES: usize = 1024;
/// The most bytes in one variable's name and value.
pub const MAX_VARIABLE: usize = 128 << 10;

/// Folders and variables that are known to be well formed. The default has none.
#[derive(Default)]
pub struct Packed<'a> {
    variables: Vec<(&'a [u8], &'a [u8])>,
    pub(crate) mounts: Vec<Mount<'a>>,
}

pub(crate) struct Mount<'a> {
    /// `/`, or names that each follow one slash.
    pub path: &'a [u8],
    pub modified: u64,
    pub entries: Vec<Entry<'a>>,
}

pub(crate) struct Entry<'a> {
    /// An earlier folder, counted from 1, or 0 for the mount itself.
    pub parent: usize,
    pub name: &'a [u8],
    pub kind: Kind,
    pub modified: u64,
    pub contents: &'a [u8],
}

struct Reader<'a>(&'a [u8]);

impl<'a> Packed<'a> {
    /// Checks `bytes`, and copies none of them. No bytes stand for nothing packed.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut packed = Self::default();
        if bytes.is_empty() {
            return Some(packed);
        }
        require(bytes.len() <= MAX_BYTES)?;
        let mut reader = Reader(FORMAT.split(bytes).ok()?.1);
        for _ in 0..reader.number(MAX_VARIABLES)? {
            let (name, value) = (reader.bytes()?, reader.bytes()?);
            require(is_variable(name, value))?;
            packed.variables.push((name, value));
        }
        for _ in 0..reader.number(MAX_MOUNTS)? {
            let mount = reader.mount(MAX_ENTRIES - packed.entries())?;
            require(packed.mounts.iter().all(|other| other.path != mount.path))?;
            packed.mounts.push(mount);
        }
        reader.0.is_empty().then_some(packed)
    }

    /// Each variable's name and value.
    pub fn variables(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.variables.iter().copied()
    }

    /// How many files, folders and links are under the mounts.
    pub fn entries(&self) -> usize {
        self.mounts.iter().map(|mount| mount.entries.len()).sum()
    }
}

/// Starts the stored form of no variables and one mount. Its entries follow.
pub fn put_start(out: &mut Vec<u8>, path: &[u8], modified: u64, entries: usize) {
    out.push(FORMAT.latest.0);
    [0, 1].into_iter().for_each(|count| put_number(out, count));
    put_bytes(out, path);
    out.extend(modified.to_le_bytes());
    put_number(out, entries);
}

/// Writes all of an entry but its contents, which [`put_bytes`] adds.
pub fn put_entry(out: &mut Vec<u8>, parent: usize, name: &[u8], kind: Kind, modified: u64) {
    put_number(out, parent);
    put_bytes(out, name);
    out.push(kind as u8);
    out.extend(modified.to_le_bytes());
}

/// Writes a count or a length. The limits keep each within 32 bits.
pub fn put_number(out: &mut Vec<u8>, number: usize) {
    out.extend((number as u32).to_le_bytes());
}

/// Writes `bytes` after their length.
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len());
    out.extend_from_slice(bytes);
}

/// Whether a program can be given `name=value` as one C string.
pub fn is_variable(name: &[u8], value: &[u8]) -> bool {
    let is_whole = !name.contains(&b'=') && !name.contains(&0) && !value.contains(&0);
    !name.is_empty() && is_whole && name.len() + value.len() <= MAX_VARIABLE
}

/// Whether `path` is absolute, and in its shortest spelling.
pub fn is_mount(path: &[u8]) -> bool {
    let Some(names) = path.strip_prefix(b"/").filter(|_| path.len() <= MAX_PATH) else {
        return false;
    };
    names.is_empty() || names.split(|&byte| byte == b'/').all(is_name)
}

fn require(holds: bool) -> Option<()> {
    holds.then_some(())
}

impl<'a> Reader<'a> {
    fn mount(&mut self, most: usize) -> Option<Mount<'a>> {
        let path = self.bytes().filter(|path| is_mount(path))?;
        let modified = u64::from_le_bytes(self.array()?);
        let mut entries = Vec::<Entry>::new();
        for _ in 0..self.number(most)? {
            let entry = self.entry()?;
            if let Some(parent) = entry.parent.checked_sub(1) {
                require(entries.get(parent)?.kind == Kind::Folder)?;
            }
            // The order leaves no room for a name twice.
            let last = entries.last().map(|last| (last.parent, last.name));
            require(last < Some((entry.parent, entry.name)))?;
            entries.push(entry);
        }
        Some(Mount { path, modified, entries })
    }

    fn entry(&mut self) -> Option<Entry<'a>> {
        let parent = self.number(MAX_ENTRIES)?;
        let name = self.bytes().filter(|name| is_name(name))?;
        let ([kind], modified) = (self.array()?, u64::from_le_bytes(self.array()?));
        let kind =
            [Kind::Folder, Kind::File, Kind::Link].into_iter().find(|it| *it as u8 == kind)?;
        let contents = self.bytes()?;
        require(match kind {
            Kind::Folder => contents.is_empty(),
            Kind::File => true,
            Kind::Link => check(contents).is_ok(),
        })?;
        Some(Entry { parent, name, kind, modified, contents })
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn number(&mut self, most: usize) -> Option<usize> {
        Some(u32::from_le_bytes(self.array()?) as usize).filter(|&number| number <= most)
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.number(MAX_BYTES)?;
        self.0.split_off(..length)
    }
}
