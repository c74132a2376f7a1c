//! Arguments, variables, random bytes, and the calls that have nothing to act on.

use crate::Call;
use crate::errno::{Answer, Errno};
use crate::memory::Memory;

/// How many times slower RDRAND is than a copy, roughly.
const RANDOM_WORK: u64 = 9;

/// C strings, end to end.
pub struct Strings {
    text: Vec<u8>,
    starts: Vec<u64>,
}

impl Strings {
    pub fn new(strings: impl IntoIterator<Item = Vec<u8>>) -> Self {
        let (mut text, mut starts) = (Vec::new(), Vec::new());
        for string in strings {
            starts.push(text.len() as u64);
            text.extend(string);
            text.push(0);
        }
        Self { text, starts }
    }

    fn put(&self, memory: &mut Memory, [pointers, text]: [u64; 2]) -> Answer {
        memory.put(text, &self.text)?;
        let mut places = (pointers..).step_by(4).zip(&self.starts);
        places.try_for_each(|(pointer, start)| memory.put_u32(pointer, text + start))
    }

    fn put_sizes(&self, memory: &mut Memory, [count, size]: [u64; 2]) -> Answer {
        memory.put_u32(count, self.starts.len() as u64)?;
        memory.put_u32(size, self.text.len() as u64)
    }
}

impl Call<'_, '_> {
    pub fn args_get(&mut self, places: [u64; 2]) -> Answer {
        self.args.put(&mut self.memory, places)
    }

    pub fn args_sizes_get(&mut self, places: [u64; 2]) -> Answer {
        self.args.put_sizes(&mut self.memory, places)
    }

    pub fn environ_get(&mut self, places: [u64; 2]) -> Answer {
        self.variables.put(&mut self.memory, places)
    }

    pub fn environ_sizes_get(&mut self, places: [u64; 2]) -> Answer {
        self.variables.put_sizes(&mut self.memory, places)
    }

    /// In an enclave the bytes come from the CPU, and not from the host.
    pub fn random_get(&mut self, [at, length]: [u64; 2]) -> Answer {
        getrandom::fill(self.memory.slice_mut(at, length)?).map_err(|_| Errno::Io)?;
        self.memory.work += RANDOM_WORK * length;
        Ok(())
    }

    pub fn sched_yield(&mut self, []: [u64; 0]) -> Answer {
        Ok(())
    }

    pub fn proc_raise(&mut self, [_signal]: [u64; 1]) -> Answer {
        Err(Errno::Notsup)
    }

    pub fn no_socket<const N: usize>(&mut self, args: [u64; N]) -> Answer {
        self.descriptors.get(*args.first().ok_or(Errno::Badf)?, 0)?;
        Err(Errno::Notsock)
    }
}
