//! What a WASI program gets from its host: streams and a clock, which may lie, and its volumes and state.

use std::io::{self, Read, Write};
use std::process::abort;
use std::time::{Duration, SystemTime};

use sdk::mounts::{self, State, Volume};
use tree::Tree;
use tree::volume::Extent;
use wasi::Output;

#[derive(Default)]
pub struct Host {
    volumes: Vec<Volume>,
    state: Option<State>,
}

impl Host {
    /// Adds what the host offers to `tree`, if the program is of an app.
    pub fn mount(tree: &mut Tree<'static>) -> io::Result<Self> {
        let mut host = Self::default();
        if sdk::link::release().is_err() {
            return Ok(host);
        }
        for mount in mounts::list()? {
            match mount.is_state {
                true => host.state = Some(State::open(&mount, tree)?),
                false => host.volumes.push(Volume::open(&mount, tree, host.volumes.len() as u8)?),
            }
        }
        Ok(host)
    }
}

impl wasi::Host for Host {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        io::stdin().read(into)
    }

    fn write(&mut self, stream: Output, bytes: &[u8]) -> io::Result<usize> {
        let send = |out: &mut dyn Write| out.write_all(bytes).and_then(|()| out.flush());
        match stream {
            Output::Standard => send(&mut io::stdout()),
            Output::Error => send(&mut io::stderr()),
        }
        .map(|()| bytes.len())
    }

    fn now(&mut self) -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
    }

    fn sleep(&mut self, nanoseconds: u64) {
        std::thread::sleep(Duration::from_nanos(nanoseconds));
    }

    /// Many programs take a failed read for the end of the file, which the host could then choose.
    fn read_volume(&mut self, file: Extent, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let volume = self.volumes.get_mut(usize::from(file.volume)).unwrap_or_else(|| abort());
        volume.read(file, offset, into).or_else(|_| abort())
    }

    fn commit(&mut self, tree: &mut Tree) {
        if self.state.as_ref().is_some_and(|state| state.commit(tree).is_err()) {
            abort()
        }
    }
}
