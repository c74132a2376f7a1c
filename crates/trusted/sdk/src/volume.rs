//! Read-only files of any size, from `bellerophon volume pack`.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Mutex;

use tree::volume::Extent;
use tree::{Id, Packed, Tree};

use crate::files::{as_text, within};
use crate::mounts;

/// A volume of this program's app. Its bytes come from the host as they are read, and each is checked.
///
/// ```no_run
/// let volume = bellerophon_sdk::Volume::open("/model")?;
/// println!("{} has {} bytes of weights", volume.name(), volume.read("weights")?.len());
/// # std::io::Result::Ok(())
/// ```
pub struct Volume {
    tree: Tree<'static>,
    name: &'static str,
    serial: u64,
    chunks: Mutex<mounts::Volume>,
}

/// A file in a [`Volume`].
pub struct VolumeFile<'a> {
    volume: &'a Volume,
    extent: Extent,
    position: u64,
}

impl Volume {
    /// The volume that `bellerophon run --volume` put at `path`. Open it once: its names stay in memory.
    ///
    /// The host may put any of the app's volumes there. Check [`Self::name`], or pack with
    /// `--expect-volume`.
    pub fn open(path: &str) -> io::Result<Self> {
        let mut tree = Tree::new(&Packed::default(), 0);
        let volume = mounts::Volume::open(&mounts::find(path, false)?, &mut tree, 0)?;
        Ok(Self { tree, name: volume.name, serial: volume.serial, chunks: volume.into() })
    }

    /// The name that it was packed with.
    pub fn name(&self) -> &str {
        self.name
    }

    /// The serial number that it was packed with. The host may offer an older one until that expires.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Opens a file, by its path in the volume.
    pub fn file(&self, path: impl AsRef<Path>) -> io::Result<VolumeFile<'_>> {
        let extent = self.tree.extent(self.find(path.as_ref())?).ok_or(ErrorKind::IsADirectory)?;
        Ok(VolumeFile { volume: self, extent, position: 0 })
    }

    /// The whole of a file.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let (mut file, mut bytes) = (self.file(path)?, Vec::new());
        bytes.try_reserve_exact(file.size() as usize)?;
        bytes.resize(file.size() as usize, 0);
        file.read_exact(&mut bytes).map(|()| bytes)
    }

    /// The names in a folder, in order. It fails if one is not UTF-8.
    pub fn list(&self, path: impl AsRef<Path>) -> io::Result<Vec<String>> {
        as_text(self.tree.sorted_names(self.find(path.as_ref())?)?)
    }

    fn find(&self, path: &Path) -> io::Result<Id> {
        Ok(self.tree.find(within(&self.tree, path)?, true)?)
    }
}

impl VolumeFile<'_> {
    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.extent.length
    }
}

impl Read for VolumeFile<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = self.size().saturating_sub(self.position).min(into.len() as u64) as usize;
        if let Some(into) = into.get_mut(..length).filter(|into| !into.is_empty()) {
            let mut chunks = self.volume.chunks.lock().map_err(|_| ErrorKind::Other)?;
            chunks.read(self.extent, self.position, into)?;
        }
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for VolumeFile<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(step) => self.size().checked_add_signed(step),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
        };
        self.position = position.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
