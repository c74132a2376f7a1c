//! A volume: bytes that an app reads at any offset, in chunks that each open alone.
//!
//! Its key needs both κ, which expires, and the key of one of the app's versions, which no host
//! has. A chunk's nonce is its number, and the key covers the size, so none can be moved or cut.

use std::io::{self, Read, Write};
use std::ops::Range;

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use unlock::{PayloadKey, Purpose, hash};
use zeroize::Zeroizing;

use crate::app::{AppId, VersionKey};
use crate::{head, invalid};

/// The first bytes of a volume's payload.
pub const MAGIC: [u8; 8] = *b"BLRPHVOL";
/// The most bytes in a volume: 256 TiB.
pub const MAX_SIZE: u64 = 1 << 48;
/// The plaintext of every chunk but the last.
pub const CHUNK: usize = 16 << 10;
const TAG: usize = 16;
const SEALED_CHUNK: usize = CHUNK + TAG;
/// The most chunks that are fetched at once. Each fetch leaves the enclave several times.
const MAX_WINDOW: u64 = 32;

/// The clear start of the payload.
pub struct Label {
    /// The app's version whose key it is under.
    pub version: u16,
    /// The length of the plaintext.
    pub size: u64,
    /// Random, so that no two volumes share a purpose.
    pub salt: [u8; 32],
}

/// Fills a buffer from an offset of the payload. It may lie.
pub trait Source {
    /// Fails unless it fills all of `into`.
    fn fetch(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()>;
}

/// Encrypts exactly as many bytes as its label says.
pub struct Writer<W> {
    cipher: Aes256Gcm,
    buffer: Zeroizing<Vec<u8>>,
    written: u64,
    size: u64,
    out: W,
}

/// Decrypts on demand, and fetches further ahead the longer it is read in order.
pub struct Reader<S> {
    cipher: Aes256Gcm,
    size: u64,
    source: S,
    /// The chunks of `window`, each with its spent tag after it.
    buffer: Zeroizing<Vec<u8>>,
    window: Range<u64>,
}

impl Label {
    /// The length of its stored form.
    pub const LENGTH: usize = 12 + 2 + 8 + 32;

    /// Reads the start of a payload.
    pub fn read(source: &mut impl Read) -> io::Result<Self> {
        head::read_version(source, MAGIC, format::VOLUME)?;
        let version = u16::from_le_bytes(head::take(source)?);
        match u64::from_le_bytes(head::take(source)?) {
            size @ ..=MAX_SIZE => Ok(Self { version, size, salt: head::take(source)? }),
            _ => Err(invalid("it is larger than any volume")),
        }
    }

    /// The length of the whole payload.
    pub fn payload_length(&self) -> u64 {
        Self::LENGTH as u64 + self.size + self.size.div_ceil(CHUNK as u64) * TAG as u64
    }

    /// Its purpose (φ).
    pub fn purpose(&self, app: AppId) -> Purpose {
        Purpose(hash("bellerophon volume", &[&app.0, &self.salt]))
    }

    /// Writes this, and starts the chunks after it.
    pub fn seal<W: Write>(
        &self,
        key: &PayloadKey,
        app: &VersionKey,
        mut out: W,
    ) -> io::Result<Writer<W>> {
        out.write_all(&self.encode())?;
        let buffer = Vec::with_capacity(SEALED_CHUNK).into();
        Ok(Writer { cipher: self.cipher(key, app), buffer, written: 0, size: self.size, out })
    }

    /// Starts to read the chunks. Nothing is checked until one is read.
    pub fn open<S: Source>(&self, key: &PayloadKey, app: &VersionKey, source: S) -> Reader<S> {
        let buffer =
            vec![0; (MAX_WINDOW.min(self.size / CHUNK as u64 + 1)) as usize * SEALED_CHUNK];
        let cipher = self.cipher(key, app);
        Reader { cipher, size: self.size, source, buffer: buffer.into(), window: 0..0 }
    }

    fn encode(&self) -> Vec<u8> {
        let mark = head::latest_mark(MAGIC, format::VOLUME);
        [&mark[..], &self.version.to_le_bytes(), &self.size.to_le_bytes(), &self.salt].concat()
    }

    fn cipher(&self, key: &PayloadKey, app: &VersionKey) -> Aes256Gcm {
        let numbers = [self.version.into(), self.size].map(u64::to_le_bytes);
        let fields = [key.expose(), app.expose(), &self.salt, numbers.as_flattened()];
        Aes256Gcm::new((&*Zeroizing::new(hash("bellerophon volume key", &fields))).into())
    }
}

impl<W: Write> Writer<W> {
    /// Adds `bytes`. The last chunk is written with the last byte. After a failure, drop it.
    pub fn put(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while let Some(piece) = bytes.split_off(..bytes.len().min(CHUNK - self.buffer.len()))
            && !piece.is_empty()
        {
            let nonce = nonce(self.written / CHUNK as u64).into();
            self.buffer.extend_from_slice(piece);
            self.written += piece.len() as u64;
            if self.buffer.len() == CHUNK || self.written == self.size {
                let plain = self.buffer.as_mut_slice().into();
                let tag = self.cipher.encrypt_inout_detached(&nonce, &[], plain);
                self.buffer.extend(tag.map_err(|_| invalid("a chunk is too long"))?);
                let written = self.out.write_all(&self.buffer);
                self.buffer.clear();
                written?;
            }
        }
        Ok(())
    }
}

impl<S: Source> Reader<S> {
    /// The length of the plaintext. It is authentic once anything has been read.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Fills `into` from `offset`. What it gives is authentic, even if it then fails.
    pub fn read_exact_at(&mut self, mut offset: u64, mut into: &mut [u8]) -> io::Result<()> {
        if offset.saturating_add(into.len() as u64) > self.size {
            return Err(invalid("it is shorter than its contents"));
        }
        while !into.is_empty() {
            let (number, start) = (offset / CHUNK as u64, offset as usize % CHUNK);
            if !self.window.contains(&number) {
                self.load(number, (start + into.len()).div_ceil(CHUNK) as u64)?;
            }
            let chunk = (number - self.window.start) as usize * SEALED_CHUNK;
            let plain = self.buffer.get(chunk + start..chunk + CHUNK).ok_or_else(refused)?;
            offset += into.write(plain)? as u64;
        }
        Ok(())
    }

    fn load(&mut self, first: u64, wanted: u64) -> io::Result<()> {
        let Range { start, end } = std::mem::take(&mut self.window);
        let ahead = if first == end { 2 * (end - start) } else { 0 };
        let left = self.size - first * CHUNK as u64;
        let count = wanted.max(ahead).min(MAX_WINDOW).min(left.div_ceil(CHUNK as u64));
        let length = left.min(count * CHUNK as u64) + count * TAG as u64;
        let sealed = self.buffer.get_mut(..length as usize).ok_or_else(refused)?;
        let offset = Label::LENGTH as u64 + first * SEALED_CHUNK as u64;
        // The host chooses an error's kind, and callers take `UnexpectedEof` for a clean end.
        self.source.fetch(offset, sealed).map_err(|_| refused())?;
        for (number, chunk) in (first..).zip(sealed.chunks_mut(SEALED_CHUNK)) {
            let (body, tag) = chunk.split_last_chunk_mut::<TAG>().ok_or_else(refused)?;
            self.cipher
                .decrypt_inout_detached(&nonce(number).into(), &[], body.into(), (&*tag).into())
                .map_err(|_| refused())?;
        }
        self.window = first..first + count;
        Ok(())
    }
}

impl Source for &[u8] {
    fn fetch(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.get(offset as usize..).unwrap_or_default().read_exact(into)
    }
}

fn nonce(chunk: u64) -> [u8; 12] {
    let [a, b, c, d, e, f, g, h] = chunk.to_le_bytes();
    [a, b, c, d, e, f, g, h, 0, 0, 0, 0]
}

fn refused() -> io::Error {
    invalid("it was cut or changed, or is not this app's")
}
