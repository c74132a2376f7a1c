//! Runs a virtual machine's package under QEMU, and carries its agent's messages.

mod module;
mod port;
mod qemu;

use std::io::{self, Read, Write};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use encryptor::{PackageFile, Payload};
use guest::{Known, Stored, System};
use protocol::{Bytes, Silicon};
use tdx::agent::{Kind, MAX_BODY, Plan, Stage};
use tdx::exchange::Hello;
use unlock::message::request_digest;
use zerocopy::{FromBytes, FromZeros, TryFromBytes};

use crate::request::{Prepare, UnlockGuest};
use crate::{Error, Host, Result};
use qemu::Qemu;

/// A guest whose command has started. Dropping it turns it off.
#[non_exhaustive]
pub struct Guest {
    qemu: Qemu,
    /// From starting QEMU until then.
    pub boot_time: Duration,
    /// The part of that in which the agent got its key.
    pub key_time: Duration,
}

impl Host {
    /// Boots the virtual machine in the package at `path`, and has it get its key and open its disk.
    pub fn boot(&self, path: &Path) -> Result<Guest> {
        let start = PackageFile::load_to_describe(path)?;
        match start.contents()?.payload {
            Payload::Guest(_) => {}
            other => return Err(start.is_not(&other, "a virtual machine's").into()),
        }
        let (file, authenticator) = self.open_at_payload(path)?;
        // A boot is long, so what this machine would refuse any guest is refused first.
        self.connect()?.ask(Prepare { authenticator: authenticator.clone() })?;
        let Stored { boot, disk, .. } = Stored::read(&file, path)?;

        let started = Instant::now();
        let mut qemu = Qemu::start(self, &boot, (file, disk), false)?;
        let (ready, hello) = greet(&mut qemu, &request_digest(&authenticator))?;
        let reply = self.connect()?.ask(UnlockGuest { authenticator, hello });
        qemu.port.send(Kind::Hello, &reply.map_err(Error::about_guest)?)?;
        qemu.port.expect(Kind::Unlocked)?;
        let key_time = ready.elapsed();
        qemu.port.expect(Kind::Started)?;
        Ok(Guest { qemu, boot_time: started.elapsed(), key_time })
    }

    /// Boots `system` with `agent` and no key, and gives what its report says. Trust that only as far
    /// as you trust this machine.
    pub fn shape_of(&self, system: &System, agent: &[u8]) -> Result<Known> {
        let is_emulated = (self.silicon() == Silicon::Emulated).into();
        let boot = system.boot(agent, &Plan { is_emulated, ..Plan::new_zeroed() })?;
        let report = |tries_tpm| {
            let blank = tempfile::tempfile().and_then(|it| it.set_len(1 << 20).map(|()| it));
            let blank =
                blank.map_err(|cause| Error::Stream { doing: "make a blank disk", cause })?;
            let (_, hello) =
                greet(&mut Qemu::start(self, &boot, (blank, 0..1 << 20), tries_tpm)?, &[0; 32])?;
            Hello::read_from_bytes(&hello).map(|it| it.report).map_err(|_| Error::GuestStopped)
        };
        let (report, beside_a_tpm) = (report(false)?, (is_emulated == 0).then(|| report(true)));
        // Linux measures its initrd into a TPM, and not into TDX, if the firmware offers one.
        if beside_a_tpm.transpose()?.is_some_and(|it| it.info.rtmr[2] != report.info.rtmr[2]) {
            return Err(Error::NotMeasured);
        }
        let (rtmr0, tcb_svn) = (Bytes(report.info.rtmr[0].0), Bytes(report.tcb.svn));
        let known = Known { rtmr0, tcb_svn, ..Known::emulated(system.mrtd, system.size) };
        // Firmware that measures nothing would let any kernel write what a package expects.
        let holds = boot.policy(vec![known.shape()]).is_some_and(|it| it.check(&report).is_ok());
        holds.then_some(known).ok_or(Error::NotMeasured)
    }
}

/// Waits for the agent, and gives when it was ready, and its hello for the authenticator `request`.
fn greet(qemu: &mut Qemu, request: &[u8; 32]) -> Result<(Instant, Vec<u8>)> {
    format::GUEST_CALLS.split(&qemu.wait_for_agent()?)?;
    let ready = Instant::now();
    qemu.port.send(Kind::Ready, request)?;
    if let Some(module) = &qemu.module {
        let data = qemu.port.expect(Kind::Report)?.try_into().map_err(|_| Error::GuestStopped)?;
        qemu.port.send(Kind::Report, &module.report(data))?;
    }
    Ok((ready, qemu.port.expect(Kind::Hello)?))
}

impl Guest {
    /// Carries the command's streams until it ends. `input` is read on a thread that may outlast this.
    pub fn run(
        self,
        mut input: impl Read + Send + 'static,
        mut output: impl Write,
        mut errors: impl Write,
    ) -> Result<()> {
        let feed = self.qemu.port.without_limits()?;
        let carry = move || {
            let mut buffer = [0; MAX_BODY];
            loop {
                let count = input.read(&mut buffer).unwrap_or(0);
                if feed.send(Kind::Input, &buffer[..count]).is_err() || count == 0 {
                    break;
                }
            }
        };
        let failed = |doing| move |cause: io::Error| Error::Stream { doing, cause };
        thread::Builder::new().spawn(carry).map_err(failed("read standard input"))?;
        loop {
            match self.qemu.port.receive()? {
                (Kind::Output, bytes) => {
                    let written = output.write_all(&bytes).and_then(|()| output.flush());
                    written.map_err(failed("write to standard output"))?;
                }
                (Kind::Errors, bytes) => _ = errors.write_all(&bytes),
                (Kind::Exited, bytes) => {
                    return match bytes[..] {
                        [0] => Ok(()),
                        [status] => Err(Error::ProgramExited(status)),
                        _ => Err(Error::GuestStopped),
                    };
                }
                (_, bytes) => return Err(failure(&bytes)),
            }
        }
    }
}

/// What a frame that was not expected says, if it is [`Kind::Failed`].
fn failure(body: &[u8]) -> Error {
    match Stage::try_read_from_prefix(body) {
        Ok((stage, &[errno])) => Error::AgentFailed(stage, errno),
        _ => Error::GuestStopped,
    }
}
