//! A launch, step by step: load the package, carry its stub's messages, and run what it decrypts.
//!
//! [`crate::Host::launch`] takes these steps in their order. The stub refuses any other.

use std::io::ErrorKind;
use std::sync::Arc;
use std::thread;

use image::SignedImage;
use platform::runner::{self, Exit, World};
use platform::{Driver, Enclave};
use sgx_isa::{AttributesFlags, SecinfoFlags};
use unlock::entry::{Mailbox, Status, Step};
use unlock::message::{Hello, Introduction, Peer, Reply, request_digest};
use unlock::table::{MAX_RANGES, Range};
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

pub use crate::link::Surroundings;
use crate::request::{Introduce, Prepare, Unlock};
use crate::{Client, Error, Host, Result};

/// Loads and initialises a package's encrypted image. Its last thread is the stub's.
pub fn load(cpu: &dyn Driver, signed: &SignedImage) -> Result<Enclave> {
    // That key would let a program recognise this CPU for ever.
    if signed.sigstruct.attributes.flags.contains(AttributesFlags::PROVISIONKEY) {
        return Err(Error::WantsProvisioningKey);
    }
    if signed.image.threads().count() < 2 {
        return Err(Error::NoStub);
    }
    Ok(Enclave::load(cpu, signed)?)
}

/// As [`load`], while the daemon reads the TPM and opens `authenticator`. Gives the decryption enclave too.
pub fn load_and_prepare(
    host: &Host,
    cpu: &dyn Driver,
    signed: &SignedImage,
    authenticator: &[u8],
) -> Result<(Enclave, Peer)> {
    let (ours, authenticator) = (host.clone(), authenticator.into());
    // It hangs up at once, so that a long load holds none of the daemon's places.
    let preparing =
        thread::Builder::new().spawn(move || ours.connect()?.ask(Prepare { authenticator }));
    let enclave = load(cpu, signed)?;
    let peer = match preparing.ok().and_then(|thread| thread.join().ok()) {
        // The first release's daemon hangs up on what it does not know.
        Some(Err(Error::NoAnswer(why))) if why.kind() == ErrorKind::UnexpectedEof => None,
        peer => peer,
    };
    Ok((enclave, message(peer.unwrap_or_else(|| host.connect()?.ask(Introduce))?)?))
}

/// Runs the program of an enclave that has been unlocked, to its end. `args` starts with its name.
pub fn run(enclave: Enclave, args: &[&[u8]], world: Arc<dyn World>) -> Result<()> {
    let threads = enclave.threads().len() - 1;
    match runner::run(enclave, threads, args, world) {
        Exit::Success => Ok(()),
        Exit::Failure => Err(Error::ProgramFailed),
        Exit::Fault(fault) => Err(Error::ProgramFaulted(fault)),
        Exit::Broken => Err(Error::ProgramBroken),
    }
}

/// The stub of a loaded package.
pub struct Stub<'a>(pub &'a Enclave);

impl Stub<'_> {
    /// Takes the stub through all its steps.
    pub fn unlock(&self, daemon: &mut Client, authenticator: &[u8]) -> Result<()> {
        self.unlock_from(message(daemon.ask(Introduce)?)?, daemon, authenticator)
    }

    /// As [`Self::unlock`], with a decryption enclave that has been introduced.
    pub(crate) fn unlock_from(
        &self,
        peer: Peer,
        daemon: &mut Client,
        authenticator: &[u8],
    ) -> Result<()> {
        self.restrict(&self.fetch_key_from(peer, daemon, authenticator)?)?;
        self.open()
    }

    /// Carries the stub's exchange with the decryption enclave, which ends in [`Self::decrypt`].
    pub fn fetch_key(
        &self,
        daemon: &mut Client,
        authenticator: &[u8],
    ) -> Result<[Range; MAX_RANGES]> {
        self.fetch_key_from(message(daemon.ask(Introduce)?)?, daemon, authenticator)
    }

    fn fetch_key_from(
        &self,
        peer: Peer,
        daemon: &mut Client,
        authenticator: &[u8],
    ) -> Result<[Range; MAX_RANGES]> {
        let hello = self.greet(peer, authenticator)?;
        let request =
            Unlock { authenticator: authenticator.into(), hello: hello.as_bytes().into() };
        self.decrypt(&message(daemon.ask(request)?)?)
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
            self.0.restrict(range.offset.get(), range.size.get(), keep)?;
        }
        Ok(())
    }

    /// Has the stub check those permissions, and open the gate.
    pub fn open(&self) -> Result<()> {
        self.step(Step::Open, &()).map(drop)
    }

    fn step<T: IntoBytes + Immutable>(&self, step: Step, input: &T) -> Result<Mailbox> {
        let mut mailbox = Mailbox::new(input);
        let status = self.0.exchange(step as u64, &mut mailbox.0).map_err(Error::StubFaulted)?;
        match Status::try_read_from_bytes(status.as_bytes()).ok() {
            Some(Status::Done) => Ok(mailbox),
            other => Err(Error::StubRefused(other)),
        }
    }
}

fn message<T: FromBytes>(bytes: Vec<u8>) -> Result<T> {
    T::read_from_bytes(&bytes).map_err(|_| Error::NotAnEnclave)
}
