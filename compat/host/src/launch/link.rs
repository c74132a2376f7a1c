//! The host's end of `sdk::link`, by which a running program gets receipts, and the keys of sealed inputs.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::{Arc, Mutex};

use files::{Failure, Result};
use platform::runner::{Listener, Network, Stream, World};
use sdk::link::{ADDRESS, BAD_INPUT, RECEIPT, UNLOCK};

use crate::Folder;
use crate::control::{Command, Daemon};

/// A program's world: this process's streams, TCP, and the manufacturer's enclaves.
pub struct Surroundings {
    folder: Folder,
    refusal: Arc<Mutex<Option<Failure>>>,
}

struct Link {
    folder: Folder,
    refusal: Arc<Mutex<Option<Failure>>>,
    /// What the next hello is for, and what the program has yet to read.
    state: Mutex<(Option<Wanted>, VecDeque<u8>)>,
}

enum Wanted {
    Key { authenticator: Vec<u8> },
    Receipt,
}

impl Surroundings {
    /// For a program on the machine of `folder`.
    pub fn new(folder: Folder) -> Arc<Self> {
        Arc::new(Self { folder, refusal: Arc::default() })
    }

    /// Why the program could not open an input or get a receipt, if so. That is then the likely cause of its failure.
    pub fn refusal(&self) -> Option<Failure> {
        self.refusal.lock().unwrap().take()
    }
}

impl World for Surroundings {
    fn standard_streams(&self) -> [Option<Arc<dyn Stream>>; 3] {
        Network.standard_streams()
    }

    fn connect(&self, address: &str) -> io::Result<(Arc<dyn Stream>, [String; 2])> {
        if address != ADDRESS {
            return Network.connect(address);
        }
        let link = Link {
            folder: self.folder.clone(),
            refusal: Arc::clone(&self.refusal),
            state: Mutex::default(),
        };
        Ok((Arc::new(link), Default::default()))
    }

    fn bind(&self, address: &str) -> io::Result<(Arc<dyn Listener>, String)> {
        Network.bind(address)
    }
}

impl Link {
    fn answer(&self, held: &mut Option<Wanted>, message: &[u8]) -> Result<Vec<u8>> {
        let command = match (held.take(), message) {
            (Some(Wanted::Key { authenticator }), hello) => {
                Command::Unlock { authenticator, hello: hello.into() }
            }
            (Some(Wanted::Receipt), hello) => Command::Receipt(hello.into()),
            (None, [RECEIPT]) => {
                *held = Some(Wanted::Receipt);
                Command::IntroduceForReceipt
            }
            (None, [UNLOCK, authenticator @ ..]) => {
                *held = Some(Wanted::Key { authenticator: authenticator.into() });
                Command::Introduce
            }
            (None, [BAD_INPUT]) => {
                return Err(crate::explain::refusal(protocol::Refusal::BadInput, None));
            }
            _ => {
                return Err(Failure::usage(
                    "the program's SDK is newer than this host; update bellerophon",
                ));
            }
        };
        Daemon::connect(&self.folder)?.ask(&command)
    }
}

impl Stream for Link {
    fn write(&self, message: &[u8]) -> io::Result<usize> {
        let (held, unread) = &mut *self.state.lock().unwrap();
        match self.answer(held, message) {
            Ok(answer) => *unread = answer.into(),
            Err(failure) => *self.refusal.lock().unwrap() = Some(failure),
        }
        Ok(message.len())
    }

    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.state.lock().unwrap().1.read(buffer)
    }
}
