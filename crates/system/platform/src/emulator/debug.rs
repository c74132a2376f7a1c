//! What SGX lets a debugger see of a debug enclave: its memory, and a stopped thread's registers.

use sgx_isa::{AttributesFlags, SecinfoFlags};

use super::Enclave;
use crate::Fault;

/// Watches a debug enclave. Threads are named by the offsets of their TCSs.
pub trait Debugger: Send + Sync {
    /// A thread has raised an exception. If this returns true, it goes on from the registers in `stop`.
    ///
    /// This runs in a signal handler, but one that has interrupted only enclave code.
    fn exception(&self, stop: &mut Stop) -> bool;

    /// A thread has left the enclave, for any reason.
    fn left(&self, thread: u64);
}

/// A thread that an exception has stopped.
#[allow(missing_docs, reason = "registers go by their names")]
pub struct Stop<'a> {
    pub thread: u64,
    pub fault: Fault,
    pub rip: u64,
    pub rsp: u64,
    pub rbp: u64,
    pub rax: u64,
    pub(super) enclave: &'a Enclave,
}

impl Stop<'_> {
    /// The enclave's address.
    pub fn base(&self) -> u64 {
        self.enclave.memory.base
    }

    /// EDBGRD: the aligned word at `address`, if the enclave has a page there.
    pub fn read(&self, address: u64) -> Option<u64> {
        let is_readable =
            address.is_multiple_of(8) && self.enclave.permits(address, SecinfoFlags::R);
        // SAFETY: the word is aligned, and in a readable page.
        is_readable.then(|| unsafe { (address as *const u64).read_volatile() })
    }
}

impl Enclave {
    pub(super) fn debugger(&self) -> Option<&dyn Debugger> {
        let is_debug = self.secs.attributes.flags.contains(AttributesFlags::DEBUG);
        self.cpu.debugger.as_deref().filter(|_| is_debug)
    }
}
