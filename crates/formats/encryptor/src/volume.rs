//! A folder as the plaintext of a volume: the length of its index, the index, and each file's bytes.

use std::io::{self, Write};
use std::path::Path;

use sealed::volume::{MAX_SIZE, Writer};
use tree::Kind;
use zeroize::Zeroizing;

use crate::FilesError;
use crate::files::listing::Listing;

/// What is to go into a volume. No file is read before [`Self::write`].
pub struct Contents {
    listing: Listing,
    index: Vec<u8>,
    size: u64,
}

/// Which side failed.
pub enum Failure {
    /// The folder.
    Reading(FilesError),
    /// The volume.
    Writing(io::Error),
}

impl Contents {
    /// Lists `dir`. The name has at most 255 bytes.
    pub fn new(dir: &Path, name: &str, serial: u64) -> Result<Self, FilesError> {
        let length = u8::try_from(name.len()).ok().filter(|length| *length > 0);
        let length = length.ok_or(FilesError::BadVolumeName)?;
        let (listing, mut end) = (Listing::new(dir, 0)?, 0u64);
        let outline = listing.outline(|file| {
            let extent = [end, file.length].map(u64::to_le_bytes).concat();
            end = end.saturating_add(file.length);
            extent
        });
        let index = [&serial.to_le_bytes()[..], &[length], name.as_bytes(), &outline].concat();
        match end.saturating_add(8 + index.len() as u64) {
            size @ ..=MAX_SIZE => Ok(Self { listing, index, size }),
            _ => Err(FilesError::TooMany { most: MAX_SIZE as usize, what: "bytes" }),
        }
    }

    /// The length of the plaintext.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Reads each file, a piece at a time, into `out`.
    pub fn write(&self, mut out: Writer<impl Write>) -> Result<(), Failure> {
        let mut put = |bytes: &[u8]| out.put(bytes).map_err(Failure::Writing);
        put(&(self.index.len() as u64).to_le_bytes())?;
        put(&self.index)?;
        let mut buffer = Zeroizing::new(vec![0; 256 << 10]);
        let mut files = self.listing.entries.iter().filter(|entry| entry.kind == Kind::File);
        files.try_for_each(|file| file.read(&mut buffer, &mut put))
    }
}

impl From<FilesError> for Failure {
    fn from(error: FilesError) -> Self {
        Self::Reading(error)
    }
}
