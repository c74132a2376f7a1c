//! The host of an enclave that reaches the decryption enclave, and nothing else.

use std::sync::{Arc, Mutex};

use files::{Failure, Result};
use image::SignedImage;
use protocol::Refusal;
use protocol::enclave::{Call, Host};
use zerocopy::IntoBytes;

use crate::{Machine, Service, explain};

pub struct Relay {
    machine: Arc<Machine>,
    trouble: Mutex<Option<Failure>>,
}

impl Relay {
    /// Loads `signed`, to serve one request at a time.
    pub fn start(machine: &Arc<Machine>, signed: &SignedImage) -> Result<(Service, Arc<Self>)> {
        let relay = Arc::new(Self { machine: Arc::clone(machine), trouble: None.into() });
        Ok((Service::start(&*machine.cpu, signed, 1, relay.clone())?, relay))
    }

    /// That enclave's refusal, or the decryption enclave's that lies behind it.
    pub fn explain(&self, refusal: Refusal) -> Failure {
        explain::refusal(refusal, self.trouble.lock().unwrap().take())
    }
}

impl Host for Relay {
    fn call(&self, call: Call) -> Result<Vec<u8>, Refusal> {
        let machine = &self.machine;
        let answer = match call {
            Call::Introduce => machine.introduce().map(|peer| peer.as_bytes().into()),
            Call::Unlock { authenticator, hello } => machine.unlock(authenticator, hello),
            _ => return Err(Refusal::Host),
        };
        answer.map_err(|failure| {
            *self.trouble.lock().unwrap() = Some(failure);
            Refusal::Host
        })
    }
}
