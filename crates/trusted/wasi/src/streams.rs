//! The standard streams. Each call of the host leaves the enclave, so small buffers go together.

use crate::errno::{Answer, Errno, require};
use crate::memory::{Buffer, total};
use crate::{Call, Host, Output};

/// The most bytes that are copied to save calls.
const BATCH: u64 = 64 << 10;

impl Call<'_, '_> {
    /// Asks the host once, since a second read might wait with the first one's bytes in hand.
    pub fn read_input(&mut self, buffers: &[Buffer]) -> Answer<u64> {
        let Some(first) = buffers.first() else { return Ok(0) };
        self.commit_removals();
        if buffers.len() == 1 || first.length >= BATCH {
            let count = read(self.host, self.memory.slice_mut(first.at, first.length)?)?.len();
            self.memory.work += count as u64;
            return Ok(count as u64);
        }
        let mut batch = vec![0; total(buffers).min(BATCH) as usize];
        self.memory.work += batch.len() as u64;
        self.memory.scatter(buffers, read(self.host, &mut batch)?)
    }

    /// Writes everything, unless the host fails. That is an error only if it took nothing.
    pub fn write_output(&mut self, stream: Output, buffers: &[Buffer]) -> Answer<u64> {
        self.commit_removals();
        let mut sent = 0;
        let outcome = self.send(stream, buffers, &mut sent);
        self.memory.work += sent;
        if sent > 0 { Ok(sent) } else { outcome.map(|()| 0) }
    }

    fn send(&mut self, stream: Output, buffers: &[Buffer], sent: &mut u64) -> Answer {
        let mut batch = Vec::new();
        for buffer in buffers {
            let bytes = self.memory.slice(buffer.at, buffer.length)?;
            if batch.len() as u64 + buffer.length > BATCH {
                write(self.host, stream, &batch, sent)?;
                batch.clear();
            }
            if buffers.len() == 1 || buffer.length > BATCH {
                write(self.host, stream, bytes, sent)?;
            } else {
                batch.extend_from_slice(bytes);
            }
        }
        write(self.host, stream, &batch, sent)
    }
}

fn read<'b>(host: &mut dyn Host, into: &'b mut [u8]) -> Answer<&'b [u8]> {
    let count = host.read(into)?;
    into.get(..count).ok_or(Errno::Io)
}

fn write(host: &mut dyn Host, stream: Output, mut bytes: &[u8], sent: &mut u64) -> Answer {
    while !bytes.is_empty() {
        let count = host.write(stream, bytes)?;
        require(count > 0, Errno::Io)?;
        bytes = bytes.get(count..).ok_or(Errno::Io)?;
        *sent += count as u64;
    }
    Ok(())
}
