//! A program that has been decrypted in its enclave, and can run.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use platform::Enclave;
use platform::runner::{Network, Stream, World};

use crate::steps::{self, Surroundings};
use crate::{Host, Result};

/// A program that has been decrypted in its enclave. It can reach any TCP address that this process can.
pub struct Program {
    pub(crate) enclave: Enclave,
    pub(crate) host: Host,
    /// What it sees as its own name.
    pub(crate) name: PathBuf,
}

impl Program {
    /// Runs it to its end, on this process's standard streams.
    pub fn run(self, args: &[impl AsRef<OsStr>]) -> Result<()> {
        self.run_on(args, Network.standard_streams())
    }

    /// Runs it to its end on `input`, and gives what it printed. Its errors go to this process's.
    pub fn output(self, args: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        let [stdin, stdout] =
            [input, &[]].map(|bytes| Arc::new(Pipe(Mutex::new(bytes.to_vec().into()))));
        let [_, _, stderr] = Network.standard_streams();
        self.run_on(args, [Some(stdin), Some(stdout.clone()), stderr])?;
        Ok(std::mem::take(&mut *stdout.0.lock().unwrap()).into())
    }

    fn run_on(
        self,
        args: &[impl AsRef<OsStr>],
        streams: [Option<Arc<dyn Stream>>; 3],
    ) -> Result<()> {
        let args = [self.name.as_os_str()].into_iter().chain(args.iter().map(AsRef::as_ref));
        let args: Vec<&[u8]> = args.map(OsStrExt::as_bytes).collect();
        let world = Arc::new(Surroundings::new(self.host, streams));
        world.witness.judge(steps::run(self.enclave, &args, world.clone()))
    }
}

struct Pipe(Mutex<VecDeque<u8>>);

impl Stream for Pipe {
    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.lock().unwrap().read(buffer)
    }

    fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }
}
