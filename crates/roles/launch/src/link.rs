//! The host's end of `sdk::link`, by which a running program gets receipts, and the keys of inputs and volumes.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::{Arc, Mutex};

use platform::runner::{Listener, Network, Stream, World};
use sdk::link::{
    ADDRESS, BAD_INPUT, BAD_STORAGE, RECEIPT, STATUS, UNLOCK, UNLOCK_REQUEST, UNLOCK_VOLUME,
};

use crate::cause::{Role, Witness};
use crate::request::{Introduce, IntroduceForReceipt, SignReceipt, Unlock};
use crate::{Error, Host, Result, Services};

/// A program's world: its standard streams, TCP, and the manufacturer's enclaves.
pub struct Surroundings {
    host: Host,
    streams: [Option<Arc<dyn Stream>>; 3],
    services: Arc<Services>,
    pub(crate) witness: Witness,
}

/// One of a program's connections to [`ADDRESS`].
struct SdkLink {
    host: Host,
    witness: Witness,
    /// What the next hello is for, and what the program has yet to read.
    state: Mutex<(Option<Wanted>, VecDeque<u8>)>,
}

enum Wanted {
    Key { request: u8, authenticator: Vec<u8> },
    Receipt,
}

impl Surroundings {
    /// For a program on `host`, with these as its standard input, output and error.
    pub fn new(host: Host, streams: [Option<Arc<dyn Stream>>; 3]) -> Self {
        Self { host, streams, services: Arc::default(), witness: Witness::default() }
    }

    /// With volumes and a state.
    #[doc(hidden)]
    pub fn with(self, services: Services) -> Self {
        Self { services: services.into(), ..self }
    }

    /// Why the program could not open an input or get a receipt, if so.
    pub fn refusal(&self) -> Option<Error> {
        self.witness.take_setback()
    }
}

impl World for Surroundings {
    fn standard_streams(&self) -> [Option<Arc<dyn Stream>>; 3] {
        let [input, output, errors] = self.streams.clone();
        [(input, Role::Input), (output, Role::Output), (errors, Role::Errors)]
            .map(|(stream, role)| Some(self.witness.stream(stream?, role)))
    }

    fn connect(&self, address: &str) -> io::Result<(Arc<dyn Stream>, [String; 2])> {
        let witness = self.witness.clone();
        if let Some(stream) = self.services.connect(address, move |error| witness.denied(error)) {
            return Ok((stream?, Default::default()));
        }
        if address != ADDRESS {
            self.witness.went_on();
            let (stream, ends) = Network.connect(address)?;
            return Ok((self.witness.stream(stream, Role::Network), ends));
        }
        let (host, witness) = (self.host.clone(), self.witness.clone());
        Ok((Arc::new(SdkLink { host, witness, state: Mutex::default() }), Default::default()))
    }

    fn bind(&self, address: &str) -> io::Result<(Arc<dyn Listener>, String)> {
        self.witness.went_on();
        Network.bind(address).map(|(listener, local)| (self.witness.listener(listener), local))
    }
}

impl SdkLink {
    fn answer(&self, wanted: &mut Option<Wanted>, message: &[u8]) -> Result<Vec<u8>> {
        let daemon = || {
            self.witness.went_on();
            self.host.connect()
        };
        match (wanted.take(), message) {
            (Some(Wanted::Key { request, authenticator }), hello) => daemon()?
                .ask(Unlock { authenticator, hello: hello.into() })
                .map_err(|error| match request {
                    UNLOCK => error.about_input(),
                    UNLOCK_REQUEST => {
                        error.about("request", "seal", "another package or app, or a later version")
                    }
                    _ => error.about("volume", "pack", "another app, or a later version"),
                }),
            (Some(Wanted::Receipt), hello) => daemon()?.ask(SignReceipt { hello: hello.into() }),
            (None, [RECEIPT]) => {
                *wanted = Some(Wanted::Receipt);
                daemon()?.ask(IntroduceForReceipt)
            }
            (
                None,
                &[request @ (UNLOCK | UNLOCK_REQUEST | UNLOCK_VOLUME), ref authenticator @ ..],
            ) => {
                *wanted = Some(Wanted::Key { request, authenticator: authenticator.into() });
                daemon()?.ask(Introduce)
            }
            (None, &[STATUS, status]) => {
                self.witness.exits_with(status);
                Ok(Vec::new())
            }
            (None, [BAD_INPUT]) => Err(Error::BadInput),
            (None, [BAD_STORAGE, why @ ..]) => {
                Err(Error::BadStorage(String::from_utf8_lossy(why).into()))
            }
            _ => Err(Error::NewerSdk),
        }
    }
}

impl Stream for SdkLink {
    fn write(&self, message: &[u8]) -> io::Result<usize> {
        let (wanted, unread) = &mut *self.state.lock().unwrap();
        match self.answer(wanted, message) {
            Ok(answer) => *unread = answer.into(),
            Err(error) => self.witness.denied(error),
        }
        Ok(message.len())
    }

    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.state.lock().unwrap().1.read(buffer)
    }
}
