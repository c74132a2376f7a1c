//! Runs a Rust program in its enclave, and serves its calls to the host.
//!
//! This is the host's half of the Fortanix ABI. Each enclave thread has an OS
//! thread that makes its blocking calls, so a call costs one exit and no hand-over.

mod scheduler;
mod streams;
mod usercalls;

use std::sync::Arc;

use crate::{Enclave, Fault};
use scheduler::Scheduler;
use streams::Descriptors;

pub use streams::{Listener, Network, Stream, World};

/// How a program ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// With status 0.
    Success,
    /// With another status, a panic or an abort. The ABI does not say which.
    Failure,
    /// With a CPU exception.
    Fault(Fault),
    /// By breaking the ABI, or because its gate is closed.
    Broken,
}

struct Process {
    enclave: Enclave,
    scheduler: Scheduler,
    descriptors: Descriptors,
}

/// Runs the program whose threads are the first `threads` TCSs, until it ends.
///
/// The enclave shares this process, and is trusted with it as any program is.
pub fn run(enclave: Enclave, threads: usize, args: &[&[u8]], world: Arc<dyn World>) -> Exit {
    let tcss = &enclave.threads()[..threads];
    let scheduler = Scheduler::new(tcss.iter().map(|tcs| enclave.base() + tcs));
    let process = Arc::new(Process { enclave, scheduler, descriptors: Descriptors::new(world) });
    match process.start(0, usercalls::arguments(args)) {
        Ok(()) => process.scheduler.wait_for_exit(),
        Err(_) => Exit::Broken,
    }
}

impl Process {
    fn start(self: &Arc<Self>, thread: usize, registers: crate::Registers) -> std::io::Result<()> {
        let process = Arc::clone(self);
        std::thread::Builder::new().spawn(move || process.drive(thread, registers)).map(drop)
    }

    /// Enters `thread` again and again, until it or the program ends.
    fn drive(self: Arc<Self>, thread: usize, mut registers: crate::Registers) {
        let tcs = self.enclave.threads()[thread];
        while self.scheduler.entering() {
            // SAFETY: the registers hold numbers and buffers that we allocated for the enclave.
            let left = unsafe { self.enclave.enter(tcs, registers) };
            self.scheduler.left(match left {
                Err(fault) => Some(Exit::Fault(fault)),
                Ok([usercalls::EXIT, 0, ..]) => Some(Exit::Success),
                Ok([usercalls::EXIT, ..]) => Some(Exit::Failure),
                Ok([0, ..]) if thread == 0 => Some(Exit::Broken),
                Ok(_) => None,
            });
            match left {
                Ok([0, ..]) => return self.scheduler.release(thread),
                Ok([usercalls::EXIT, ..]) | Err(_) => return,
                Ok(call) => {
                    let (first, second) = self.usercall(thread, call);
                    registers = [0, first, second, 0, 0];
                }
            }
        }
    }
}
