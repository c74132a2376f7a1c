//! What a host does for a service with no key at all: its volumes, its state and its gateway.

use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use platform::runner::Stream;
use sdk::link::gateway;
use sdk::link::storage::{self, AUTHENTICATOR, COMMIT, GET, LIST, MAX_VOLUMES, PUT, READ, ROOT};

use crate::gateway::Gateway;
use crate::state::StateFolder;
use crate::{Error, Result};

/// The host's end of `sdk::link::storage` and `sdk::link::gateway`.
#[derive(Default)]
pub struct Services {
    volumes: Vec<Volume>,
    state: Option<(String, Mutex<StateFolder>)>,
}

struct Volume {
    path: String,
    /// It stays open, so it may be re-encrypted or removed while the program runs.
    file: File,
    payload_at: u64,
    authenticator: Vec<u8>,
}

struct StorageLink<F> {
    services: Arc<Services>,
    report: F,
    answer: Mutex<Answer>,
}

enum Answer {
    Bytes(Cursor<Vec<u8>>),
    Volume { number: usize, offset: u64 },
}

impl Services {
    /// Offers at `path` the volume whose payload starts at `payload_at` of `file`.
    pub fn add_volume(
        &mut self,
        file: File,
        payload_at: u64,
        authenticator: &[u8],
        path: &str,
    ) -> Result<()> {
        if self.volumes.len() == MAX_VOLUMES {
            return Err(Error::TooManyVolumes);
        }
        let path = self.vacant(path)?;
        self.volumes.push(Volume { path, file, payload_at, authenticator: authenticator.into() });
        Ok(())
    }

    /// Offers the state in `dir` at `path`, in place of any other.
    pub fn set_state(&mut self, dir: &Path, path: &str) -> Result<()> {
        self.state = None;
        self.state = Some((self.vacant(path)?, StateFolder::open(dir)?.into()));
        Ok(())
    }

    /// The stream for `address`, if it is one of these. `report` learns why a request failed.
    pub fn connect(
        self: &Arc<Self>,
        address: &str,
        report: impl Fn(Error) + Send + Sync + 'static,
    ) -> Option<io::Result<Arc<dyn Stream>>> {
        let answer = Answer::Bytes(Cursor::default()).into();
        match address {
            storage::ADDRESS => {
                Some(Ok(Arc::new(StorageLink { services: self.clone(), report, answer })))
            }
            gateway::ADDRESS => Some(Gateway::new(report).map(|gateway| Arc::new(gateway) as _)),
            _ => None,
        }
    }

    fn mounts(&self) -> impl Iterator<Item = (u8, &str)> {
        let volumes = self.volumes.iter().map(|volume| (storage::VOLUME, &volume.path[..]));
        volumes.chain(self.state.iter().map(|(path, _)| (storage::STATE, &path[..])))
    }

    fn vacant(&self, path: &str) -> Result<String> {
        let path = encryptor::guest_path(path)?;
        match self.mounts().any(|(_, taken)| taken == path) {
            true => Err(encryptor::FilesError::GuestPathTaken(path).into()),
            false => Ok(path),
        }
    }

    fn answer(&self, request: &[u8]) -> Result<Answer> {
        let volume = |number: u8| self.volumes.get(usize::from(number)).ok_or(Error::NewerSdk);
        let state = || self.state.as_ref().map(|(_, it)| it.lock().unwrap()).ok_or(Error::NewerSdk);
        let bytes = match *request {
            [LIST] => {
                let lines =
                    self.mounts().map(|(kind, path)| [&[kind], path.as_bytes(), &[0]].concat());
                lines.collect::<Vec<_>>().concat()
            }
            [AUTHENTICATOR, number] => volume(number)?.authenticator.clone(),
            [READ, number, ref offset @ ..] => {
                let offset = u64::from_le_bytes(split(offset)?.0);
                let offset = volume(number)?.payload_at.saturating_add(offset);
                return Ok(Answer::Volume { number: number.into(), offset });
            }
            [ROOT] => state()?.root()?,
            [GET, ref name @ ..] => state()?.get(&split(name)?.0)?,
            [PUT, ref rest @ ..] => {
                let (name, bytes) = split(rest)?;
                state()?.put(&name, bytes).map(|()| Vec::new())?
            }
            [COMMIT, ref rest @ ..] => {
                let (count, rest) = split(rest)?;
                let parts = rest.split_at_checked(32 * u32::from_le_bytes(count) as usize);
                let (names, root) = parts.ok_or(Error::NewerSdk)?;
                state()?.commit(names.as_chunks().0, root).map(|()| Vec::new())?
            }
            _ => return Err(Error::NewerSdk),
        };
        Ok(Answer::Bytes(Cursor::new(bytes)))
    }
}

impl<F: Fn(Error) + Send + Sync> Stream for StorageLink<F> {
    fn write(&self, request: &[u8]) -> io::Result<usize> {
        let answer = self.services.answer(request).map_err(&self.report);
        *self.answer.lock().unwrap() = answer.map_err(|()| ErrorKind::Other)?;
        Ok(request.len())
    }

    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut *self.answer.lock().unwrap() {
            Answer::Bytes(bytes) => bytes.read(buffer),
            Answer::Volume { number, offset } => {
                let read = self.services.volumes[*number].file.read_at(buffer, *offset);
                read.inspect(|count| *offset += *count as u64)
            }
        }
    }
}

fn split<const N: usize>(bytes: &[u8]) -> Result<([u8; N], &[u8])> {
    bytes.split_first_chunk().map(|(first, rest)| (*first, rest)).ok_or(Error::NewerSdk)
}
