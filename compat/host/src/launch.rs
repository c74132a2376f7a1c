//! Launching a package: load it, carry the stub's messages, and run what it decrypts.

mod link;

use std::sync::Arc;

use files::{Failure, Kind, Result};
use image::SignedImage;
use platform::runner::{self, Exit, World};
use platform::{Driver, Enclave};
use sgx_isa::{AttributesFlags, SecinfoFlags};
use unlock::entry::{Mailbox, Status, Step};
use unlock::message::{Hello, Introduction, Peer, Reply, request_digest};
use unlock::table::{MAX_RANGES, Range};
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use crate::control::{Command, Daemon};
use crate::explain;

pub use link::Surroundings;

/// A package's enclave, on its way to being open.
pub struct Launch {
    /// The enclave. Its last thread is the stub's.
    pub enclave: Enclave,
}

impl Launch {
    /// Loads and initialises the encrypted image.
    pub fn load(cpu: &dyn Driver, signed: &SignedImage) -> Result<Self> {
        // That key would let a program recognise this CPU for ever.
        if signed.sigstruct.attributes.flags.contains(AttributesFlags::PROVISIONKEY) {
            return Err(Failure::refused(
                "the package asks for the CPU's provisioning key, which no package gets",
            ));
        }
        if signed.image.threads().count() < 2 {
            return Err(Failure::usage("the package is damaged: it has no stub"));
        }
        Ok(Self { enclave: Enclave::load(cpu, signed).map_err(explain::platform)? })
    }

    /// Takes the stub through all its steps.
    pub fn unlock(&self, daemon: &mut Daemon, authenticator: &[u8]) -> Result<()> {
        self.restrict(&self.fetch_key(daemon, authenticator)?)?;
        self.open()
    }

    /// Carries the stub's exchange with the decryption enclave, which ends in [`Self::decrypt`].
    pub fn fetch_key(
        &self,
        daemon: &mut Daemon,
        authenticator: &[u8],
    ) -> Result<[Range; MAX_RANGES]> {
        let hello = self.greet(message(daemon.ask(&Command::Introduce)?)?, authenticator)?;
        let request =
            Command::Unlock { authenticator: authenticator.into(), hello: hello.as_bytes().into() };
        self.decrypt(&message(daemon.ask(&request)?)?)
    }

    /// Has the stub start its exchange with `peer`.
    pub fn greet(&self, peer: Peer, authenticator: &[u8]) -> Result<Hello> {
        let introduction = Introduction { peer, request: request_digest(authenticator) };
        Ok(self.step(Step::Greet, &introduction)?.message())
    }

    /// Has the stub decrypt the program, and returns the ranges that it did.
    pub fn decrypt(&self, reply: &Reply) -> Result<[Range; MAX_RANGES]> {
        Ok(self.step(Step::Decrypt, reply)?.message())
    }

    /// Gives each range its final permissions.
    pub fn restrict(&self, ranges: &[Range]) -> Result<()> {
        for range in ranges.iter().filter(|range| range.final_flags != 0) {
            let keep = SecinfoFlags::from_bits_truncate(range.final_flags.get());
            self.enclave
                .restrict(range.offset.get(), range.size.get(), keep)
                .map_err(explain::platform)?;
        }
        Ok(())
    }

    /// Has the stub check those permissions, and open the gate.
    pub fn open(&self) -> Result<()> {
        self.step(Step::Open, &()).map(drop)
    }

    /// Runs the program to its end. `args` starts with its name.
    pub fn run(self, args: &[&[u8]], world: Arc<dyn World>) -> Result<()> {
        let threads = self.enclave.threads().len() - 1;
        let why = match runner::run(self.enclave, threads, args, world) {
            Exit::Success => return Ok(()),
            Exit::Failure => "the program failed: it exited with an error, panicked, or ran out of heap or threads \
                              (see `pack --heap` and `--threads`). An enclave does not show its panic messages"
                .into(),
            Exit::Fault(fault) => format!("the program was stopped by {fault}"),
            Exit::Broken => "the program did not start, or left its enclave without ending".into(),
        };
        Err(Failure::new(Kind::Program, why))
    }

    fn step<T: IntoBytes + Immutable>(&self, step: Step, input: &T) -> Result<Mailbox> {
        let mut mailbox = Mailbox::new(input);
        let status = self.enclave.exchange(step as u64, &mut mailbox.0);
        let why = match status.map(|status| Status::try_read_from_bytes(status.as_bytes()).ok()) {
            Ok(Some(Status::Done)) => return Ok(mailbox),
            Ok(Some(Status::BadPeer)) => {
                "the answer is not from the manufacturer's decryption enclave".into()
            }
            Ok(Some(Status::BadKey)) => {
                "the authenticator's key does not decrypt the program".into()
            }
            Ok(Some(Status::BadPermissions)) => {
                "the host did not restore the program's page permissions".into()
            }
            Ok(Some(Status::OutOfOrder)) => "it was entered out of turn".into(),
            Ok(_) => "it was not entered as it expects".into(),
            Err(fault) => format!("it was stopped by {fault}"),
        };
        Err(Failure::refused(format!("the package's stub refused to open it: {why}")))
    }
}

fn message<T: FromBytes>(bytes: Vec<u8>) -> Result<T> {
    T::read_from_bytes(&bytes)
        .map_err(|_| Failure::refused("the daemon's answer is not a decryption enclave's"))
}
