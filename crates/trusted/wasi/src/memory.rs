//! The program's linear memory. Every address is checked here.

use std::ops::Range;

use crate::errno::{Answer, Errno, require};

/// The most buffers in one read or write, which is wasi-libc's `IOV_MAX`. Any more are left out.
const MAX_BUFFERS: u64 = 1024;

pub struct Memory<'c> {
    bytes: &'c mut [u8],
    /// The bytes that this call has moved.
    pub work: u64,
}

/// A part of memory.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub at: u64,
    pub length: u64,
}

impl<'c> Memory<'c> {
    pub fn new(bytes: &'c mut [u8]) -> Self {
        Self { bytes, work: 0 }
    }

    /// Lets a call fail before it has any effect.
    pub fn check(&self, at: u64, length: u64) -> Answer {
        self.slice(at, length).map(drop)
    }

    pub fn slice(&self, at: u64, length: u64) -> Answer<&[u8]> {
        self.bytes.get(range(at, length)?).ok_or(Errno::Fault)
    }

    pub fn slice_mut(&mut self, at: u64, length: u64) -> Answer<&mut [u8]> {
        self.bytes.get_mut(range(at, length)?).ok_or(Errno::Fault)
    }

    /// Reads a structure as its 64-bit words.
    pub fn words<const N: usize>(&mut self, at: u64) -> Answer<[u64; N]> {
        self.work += 8 * N as u64;
        let (words, _) = self.slice(at, 8 * N as u64)?.as_chunks();
        Ok(<[[u8; 8]; N]>::try_from(words).map_err(|_| Errno::Fault)?.map(u64::from_le_bytes))
    }

    pub fn put(&mut self, at: u64, bytes: &[u8]) -> Answer {
        self.slice_mut(at, bytes.len() as u64)?.copy_from_slice(bytes);
        self.work += bytes.len() as u64;
        Ok(())
    }

    /// Writes a structure as its 64-bit words.
    pub fn put_words<const N: usize>(&mut self, at: u64, words: [u64; N]) -> Answer {
        self.put(at, words.map(u64::to_le_bytes).as_flattened())
    }

    pub fn put_u32(&mut self, at: u64, value: u64) -> Answer {
        self.put(at, &u32::try_from(value).map_err(|_| Errno::Overflow)?.to_le_bytes())
    }

    /// The buffers that are not empty in a list of iovecs. All are in memory, and their lengths add
    /// up to a 32-bit number.
    pub fn buffers(&mut self, list: u64, count: u64) -> Answer<Vec<Buffer>> {
        let mut buffers = Vec::new();
        for index in 0..count.min(MAX_BUFFERS) {
            let [both] = self.words(list + 8 * index)?;
            let (at, length) = (both & 0xffff_ffff, both >> 32);
            if length > 0 {
                self.check(at, length)?;
                buffers.push(Buffer { at, length });
            }
        }
        require(total(&buffers) <= u32::MAX.into(), Errno::Inval)?;
        Ok(buffers)
    }

    /// Fills `buffers` in turn with as much of `bytes` as fits, and says how much that was.
    pub fn scatter(&mut self, buffers: &[Buffer], bytes: &[u8]) -> Answer<u64> {
        let mut rest = bytes;
        for buffer in buffers {
            let (part, after) = rest.split_at(rest.len().min(buffer.length as usize));
            self.put(buffer.at, part)?;
            rest = after;
        }
        Ok((bytes.len() - rest.len()) as u64)
    }
}

pub fn total(buffers: &[Buffer]) -> u64 {
    buffers.iter().map(|buffer| buffer.length).sum()
}

fn range(at: u64, length: u64) -> Answer<Range<usize>> {
    let index = |number: u64| usize::try_from(number).map_err(|_| Errno::Fault);
    Ok(index(at)?..index(at.saturating_add(length))?)
}
