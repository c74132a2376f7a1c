//! A program that has been decrypted in its enclave, and can run.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use encryptor::{PackageFile, Payload};
use platform::Enclave;
use platform::runner::{Network, Stream, World};

use crate::steps::{self, Surroundings};
use crate::{Error, Host, Result, Services};

/// A program that has been decrypted in its enclave. It can reach any TCP address that this process can.
///
/// One that serves HTTPS through the SDK takes this process's first SIGTERM, to finish its requests.
pub struct Program {
    pub(crate) enclave: Enclave,
    pub(crate) host: Host,
    /// What it sees as its own name.
    pub(crate) name: PathBuf,
    /// `None` if it is of no app.
    pub(crate) services: Option<Services>,
}

impl Program {
    /// Offers it the volume in the file `volume`, at `path`. It checks the volume itself.
    pub fn volume(mut self, volume: &Path, path: &str) -> Result<Self> {
        let start = PackageFile::load_to_describe(volume)?;
        let length = match start.contents()?.payload {
            Payload::Volume { length, .. } => length,
            other => return Err(start.is_not(&other, "a volume").into()),
        };
        let (mut file, authenticator) = self.host.open_at_payload(volume)?;
        let unread = disk::Error::io("read", volume);
        let payload_at = io::Seek::stream_position(&mut file).map_err(&unread)?;
        let (found, expected) = (file.metadata().map_err(&unread)?.len(), payload_at + length);
        if found != expected {
            return Err(Error::VolumeLength { path: volume.into(), found, expected });
        }
        let services = self.services.as_mut().ok_or(Error::NoApp)?;
        services.add_volume(file, payload_at, &authenticator, path).map(|()| self)
    }

    /// Keeps its state in the folder `dir`, which is made if need be, and offers that at `path`.
    pub fn state(mut self, dir: &Path, path: &str) -> Result<Self> {
        self.services.as_mut().ok_or(Error::NoApp)?.set_state(dir, path).map(|()| self)
    }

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
        let world = Surroundings::new(self.host, streams).with(self.services.unwrap_or_default());
        let world = Arc::new(world);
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
