//! A stream of any length under AES-256-GCM, a chunk at a time.
//!
//! Each chunk's nonce is its number. The last chunk, and no other, is short, and it may be
//! empty; so a stream that is cut anywhere, or reordered, does not open.

use std::io::{self, Read, Write};

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use zeroize::Zeroizing;

use crate::invalid;

const CHUNK: usize = 64 << 10;
const TAG: usize = 16;

/// Encrypts what is written to it. Without [`Self::finish`], the stream does not open.
///
/// A failure is final: every later call fails too, so no stream with bytes lost or doubled opens.
pub struct Sealer<W> {
    chunks: Chunks,
    out: W,
    failed: bool,
}

/// Decrypts a stream. What it gives is authentic, but only its end shows that it is whole.
pub struct Opener<R> {
    chunks: Chunks,
    source: R,
    /// The part of the buffer that is plaintext and not yet read.
    unread: std::ops::Range<usize>,
    state: State,
}

#[derive(PartialEq, Eq)]
enum State {
    More,
    Ended,
    Failed,
}

struct Chunks {
    cipher: Aes256Gcm,
    count: u64,
    buffer: Zeroizing<Vec<u8>>,
}

impl Chunks {
    fn new(key: &[u8; 32]) -> Self {
        Self {
            cipher: Aes256Gcm::new(key.into()),
            count: 0,
            buffer: Vec::with_capacity(CHUNK + TAG).into(),
        }
    }

    fn next_nonce(&mut self) -> [u8; 12] {
        let [a, b, c, d, e, f, g, h] = self.count.to_le_bytes();
        self.count += 1;
        [a, b, c, d, e, f, g, h, 0, 0, 0, 0]
    }
}

impl<W: Write> Sealer<W> {
    pub(crate) fn new(key: &[u8; 32], out: W) -> Self {
        Self { chunks: Chunks::new(key), out, failed: false }
    }

    /// Writes the last chunk, and gives the destination back.
    pub fn finish(mut self) -> io::Result<W> {
        self.attempt(Self::emit)?;
        self.flush().map(|()| self.out)
    }

    /// Takes `step` unless an earlier one failed or panicked.
    fn attempt(&mut self, step: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        if std::mem::replace(&mut self.failed, true) {
            return Err(io::Error::other("an earlier write to this sealed stream failed"));
        }
        step(self).map(|()| self.failed = false)
    }

    fn emit(&mut self) -> io::Result<()> {
        let nonce = self.chunks.next_nonce().into();
        let Chunks { cipher, buffer, .. } = &mut self.chunks;
        let tag = cipher.encrypt_inout_detached(&nonce, &[], buffer.as_mut_slice().into());
        buffer.extend(tag.map_err(|_| invalid("a chunk is too long"))?);
        let written = self.out.write_all(buffer);
        buffer.clear();
        written
    }
}

impl<W: Write> Write for Sealer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.get(..CHUNK.saturating_sub(self.chunks.buffer.len())).unwrap_or(bytes);
        self.attempt(|this| {
            this.chunks.buffer.extend_from_slice(taken);
            if this.chunks.buffer.len() == CHUNK { this.emit() } else { Ok(()) }
        })?;
        Ok(taken.len())
    }

    /// Flushes whole chunks. The rest waits, since a short chunk ends the stream.
    fn flush(&mut self) -> io::Result<()> {
        self.attempt(|this| this.out.flush())
    }
}

impl<R: Read> Opener<R> {
    pub(crate) fn new(key: &[u8; 32], source: R) -> Self {
        Self { chunks: Chunks::new(key), source, unread: 0..0, state: State::More }
    }

    /// Opens the next chunk, unless some of the last is still unread.
    pub fn look_ahead(&mut self) -> io::Result<()> {
        let refused = || invalid("it is cut, reordered or changed, or was not sealed for this");
        match self.state {
            State::More if self.unread.is_empty() => self.state = State::Failed,
            State::Failed => return Err(refused()),
            _ => return Ok(()),
        }
        let nonce = self.chunks.next_nonce().into();
        let Chunks { cipher, buffer, .. } = &mut self.chunks;
        buffer.clear();
        // The host chooses an error's kind, and callers take `UnexpectedEof` for a clean end.
        (&mut self.source)
            .take((CHUNK + TAG) as u64)
            .read_to_end(buffer)
            .map_err(io::Error::other)?;
        let (body, tag) = buffer.split_last_chunk_mut::<TAG>().ok_or_else(refused)?;
        let length = body.len();
        cipher
            .decrypt_inout_detached(&nonce, &[], body.into(), (&*tag).into())
            .map_err(|_| refused())?;
        (self.unread, self.state) =
            (0..length, if length < CHUNK { State::Ended } else { State::More });
        Ok(())
    }
}

impl<R: Read> Read for Opener<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.look_ahead()?;
        let length = self.chunks.buffer.get(self.unread.clone()).unwrap_or_default().read(into)?;
        self.unread.start += length;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seal(plain: &[u8]) -> Vec<u8> {
        let mut sealer = Sealer::new(&[1; 32], Vec::new());
        plain.chunks(50_000).for_each(|piece| sealer.write_all(piece).unwrap());
        sealer.finish().unwrap()
    }

    fn open(sealed: &[u8]) -> Option<Vec<u8>> {
        let (mut opener, mut plain) = (Opener::new(&[1; 32], sealed), Vec::new());
        let whole = opener.read_to_end(&mut plain).is_ok();
        assert_eq!(opener.read(&mut [0]).is_ok(), whole, "a failure must not turn into an end");
        whole.then_some(plain)
    }

    #[test]
    fn every_length_around_a_chunk_comes_back() {
        for length in [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK] {
            let plain: Vec<u8> = (0..251).cycle().take(length).collect();
            assert!(open(&seal(&plain)) == Some(plain), "{length}");
        }
    }

    #[test]
    fn a_source_cannot_pass_its_error_off_as_the_end() {
        struct Ending;
        impl Read for Ending {
            fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
                Err(io::ErrorKind::UnexpectedEof.into())
            }
        }
        let error = Opener::new(&[1; 32], Ending).read_exact(&mut [0]).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::Other);
    }

    /// Keeps every byte, but says that its first write failed, or else its first flush.
    struct Lying<'a>(&'a mut Vec<u8>, Option<io::ErrorKind>);

    impl Write for Lying<'_> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.extend(bytes);
            self.flush().map(|()| bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            self.1.take().map_or(Ok(()), |kind| Err(kind.into()))
        }
    }

    #[test]
    fn a_failed_write_or_flush_is_final() {
        for length in [5, CHUNK + 5] {
            let mut sealed = Vec::new();
            let out = Lying(&mut sealed, Some(io::ErrorKind::WouldBlock));
            let mut sealer = Sealer::new(&[1; 32], out);
            sealer.write_all(&vec![7; length]).and_then(|()| sealer.flush()).unwrap_err();
            assert!(sealer.write(b"again").is_err() && sealer.flush().is_err());
            assert!(sealer.finish().is_err() && open(&sealed).is_none());
        }
    }

    #[test]
    fn a_cut_reordered_or_extended_stream_does_not_open() {
        let sealed = seal(&[7; 2 * CHUNK + 5]);
        let [a, b, last] = sealed.chunks(CHUNK + TAG).collect::<Vec<_>>()[..] else { panic!() };
        let changed: [&[&[u8]]; _] = [
            &[],
            &[a],
            &[a, b],
            &[a, last],
            &[b, a, last],
            &[a, a, b, last],
            &[a, b, last, b"x"],
            &[a, b, &last[1..]],
            &[&a[..100]],
        ];
        for (case, chunks) in changed.iter().enumerate() {
            assert!(open(&chunks.concat()).is_none(), "case {case}");
        }
    }
}
