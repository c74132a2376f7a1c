use std::io;
use std::sync::Arc;

use failure::Failure;
use image::SignedImage;
use launch::steps::{self, Stub};
use platform::runner::{Listener, Network, Stream, World};
use platform::{Driver, Enclave};
use unlock::message::{Hello, Peer, Reply};
use unlock::table::{MAX_RANGES, Range};

use crate::control::Daemon;
use crate::{Folder, Result};

pub struct Launch {
    pub enclave: Enclave,
}

impl Launch {
    pub fn load(cpu: &dyn Driver, signed: &SignedImage) -> Result<Self> {
        Ok(Self { enclave: steps::load(cpu, signed)? })
    }

    pub fn unlock(&self, daemon: &mut Daemon, authenticator: &[u8]) -> Result<()> {
        Ok(Stub(&self.enclave).unlock(&mut daemon.0, authenticator)?)
    }

    pub fn fetch_key(
        &self,
        daemon: &mut Daemon,
        authenticator: &[u8],
    ) -> Result<[Range; MAX_RANGES]> {
        Ok(Stub(&self.enclave).fetch_key(&mut daemon.0, authenticator)?)
    }

    pub fn greet(&self, peer: Peer, authenticator: &[u8]) -> Result<Hello> {
        Ok(Stub(&self.enclave).greet(peer, authenticator)?)
    }

    pub fn decrypt(&self, reply: &Reply) -> Result<[Range; MAX_RANGES]> {
        Ok(Stub(&self.enclave).decrypt(reply)?)
    }

    pub fn restrict(&self, ranges: &[Range]) -> Result<()> {
        Ok(Stub(&self.enclave).restrict(ranges)?)
    }

    pub fn open(&self) -> Result<()> {
        Ok(Stub(&self.enclave).open()?)
    }

    pub fn run(self, args: &[&[u8]], world: Arc<dyn World>) -> Result<()> {
        Ok(steps::run(self.enclave, args, world)?)
    }
}

pub struct Surroundings(steps::Surroundings);

impl Surroundings {
    pub fn new(folder: Folder) -> Arc<Self> {
        Arc::new(Self(steps::Surroundings::new(folder.host(), [None, None, None])))
    }

    pub fn refusal(&self) -> Option<Failure> {
        self.0.refusal().map(Failure::from)
    }
}

impl World for Surroundings {
    fn standard_streams(&self) -> [Option<Arc<dyn Stream>>; 3] {
        Network.standard_streams()
    }

    fn connect(&self, address: &str) -> io::Result<(Arc<dyn Stream>, [String; 2])> {
        self.0.connect(address)
    }

    fn bind(&self, address: &str) -> io::Result<(Arc<dyn Listener>, String)> {
        self.0.bind(address)
    }
}
