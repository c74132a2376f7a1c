//! Hosts that misbehave.

use std::cell::{Cell, RefCell};

use protocol::Refusal;
use protocol::enclave::{Call, Host};

use crate::machine::{Machine, is_write, rotate_via};

/// A host that is a function.
#[derive(Clone)]
pub struct Relay<F>(pub F);

impl<F: Fn(Call) -> Result<Vec<u8>, Refusal>> Host for Relay<F> {
    fn call(&self, call: Call) -> Result<Vec<u8>, Refusal> {
        self.0(call)
    }
}

/// A host that fails one call, counted from 0, and drops all that follow.
pub struct Cut<'a> {
    machine: &'a Machine,
    at: usize,
    /// Whether the call that fails takes effect.
    lands: bool,
    calls: Cell<usize>,
}

impl<'a> Cut<'a> {
    pub fn new(machine: &'a Machine, at: usize, lands: bool) -> Self {
        Self { machine, at, lands, calls: Cell::new(0) }
    }

    pub fn happened(&self) -> bool {
        self.calls.get() > self.at
    }
}

impl Host for &Cut<'_> {
    fn call(&self, call: Call) -> Result<Vec<u8>, Refusal> {
        let number = self.calls.replace(self.calls.get() + 1);
        if number < self.at {
            return self.machine.call(call);
        }
        if number == self.at && self.lands {
            self.machine.call(call)?;
        }
        Err(Refusal::Host)
    }
}

/// The two TPM writes of a change.
#[derive(Clone, Copy, Debug)]
pub enum Write {
    Record,
    Zeros,
}

/// Rotates up to one write, and returns that undelivered. Nothing that follows reaches the TPM,
/// so the write's session stays open. Files are stored whenever the enclave lets them out.
pub fn hold(machine: &Machine, write: Write, horizon: u64) -> Option<Call> {
    let (writes, held) = (Cell::new(0), RefCell::new(None));
    let host = Relay(|call| {
        writes.set(writes.get() + u32::from(is_write(&call)));
        if writes.get() <= write as u32 || !matches!(call, Call::Tpm(_)) {
            return machine.call(call);
        }
        held.borrow_mut().get_or_insert(call);
        Err(Refusal::Host)
    });
    let _ = rotate_via(host, horizon);
    held.into_inner()
}

/// Sends a held write, and says whether the TPM took it.
pub fn deliver(machine: &Machine, write: Call) -> bool {
    machine.call(write).unwrap()[6..10] == [0; 4]
}
