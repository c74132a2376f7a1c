//! The host of an enclave that reaches the decryption enclave, and nothing else.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use image::SignedImage;
use protocol::Refusal;
use protocol::enclave::{Call, Host};
use zerocopy::IntoBytes;

use crate::{Error, Machine, Result, Service};

pub struct Relay {
    machine: Arc<Machine>,
    trouble: Mutex<Option<Error>>,
    keys: AtomicUsize,
}

impl Relay {
    /// Loads `signed`, to serve one request at a time.
    pub fn start(machine: &Arc<Machine>, signed: &SignedImage) -> Result<(Service, Arc<Self>)> {
        let relay =
            Arc::new(Self { machine: Arc::clone(machine), trouble: None.into(), keys: 0.into() });
        Ok((Service::start(&*machine.enclaves.cpu, signed, 1, relay.clone())?, relay))
    }

    /// How many keys the enclave has been given.
    pub fn keys(&self) -> usize {
        self.keys.load(Ordering::Relaxed)
    }

    /// As [`Self::explain`], for a call that began at `keys`. Its first key is its package's, and its second its input's.
    pub fn explain_call(&self, refusal: Refusal, keys: usize) -> Error {
        let is_input = refusal == Refusal::Host && self.keys() > keys;
        match self.explain(refusal) {
            error @ Error::Refused { .. } if is_input => {
                launch::Error::from(error.to_problem()).about_input().into()
            }
            error => error,
        }
    }

    /// That enclave's refusal, or the decryption enclave's that lies behind it.
    pub fn explain(&self, refusal: Refusal) -> Error {
        Error::refused(
            refusal,
            self.trouble.lock().unwrap().take(),
            self.machine.enclaves.clock.now(),
        )
    }
}

impl Host for Relay {
    fn call(&self, call: Call) -> Result<Vec<u8>, Refusal> {
        let machine = &self.machine;
        let answer = match call {
            Call::Introduce => machine.introduce().map(|peer| peer.as_bytes().into()),
            Call::Unlock { authenticator, hello } => machine
                .unlock(authenticator, hello)
                .inspect(|_| _ = self.keys.fetch_add(1, Ordering::Relaxed)),
            _ => return Err(Refusal::Host),
        };
        answer.map_err(|error| {
            *self.trouble.lock().unwrap() = Some(error);
            Refusal::Host
        })
    }
}
