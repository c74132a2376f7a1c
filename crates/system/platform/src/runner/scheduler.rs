//! A program's threads: which are free, the events they wait for, and how it all ends.

use std::io::{self, ErrorKind};
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use fortanix_sgx_abi::{WAIT_INDEFINITE, WAIT_NO};

use super::Exit;

/// `join` returns inside the enclave a moment before the joined thread has left it.
const THREAD_HANDOVER: Duration = Duration::from_secs(2);
/// Once one thread aborts, any that re-enters reports success. The truth is then on its way out.
/// Only a program that ends while another of its threads computes waits for all of this.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct Scheduler {
    state: Mutex<State>,
    changed: Condvar,
    /// Each thread's TCS address, and where it waits for events.
    threads: Vec<(u64, Condvar)>,
}

struct State {
    free: Vec<usize>,
    events: Vec<Vec<u64>>,
    inside: usize,
    exit: Option<Exit>,
}

impl Scheduler {
    /// The first thread is the main one, and is never free.
    pub fn new(addresses: impl Iterator<Item = u64>) -> Self {
        let threads: Vec<_> = addresses.map(|address| (address, Condvar::new())).collect();
        let (free, events) = ((1..threads.len()).rev().collect(), vec![Vec::new(); threads.len()]);
        let state = Mutex::new(State { free, events, inside: 0, exit: None });
        Self { state, changed: Condvar::new(), threads }
    }

    /// Notes that a thread enters, unless the program has ended.
    pub fn entering(&self) -> bool {
        let mut state = self.state();
        let running = state.exit.is_none();
        state.inside += usize::from(running);
        running
    }

    /// Notes that a thread has left, and whether that ends the program.
    pub fn left(&self, exit: Option<Exit>) {
        let mut state = self.state();
        state.inside -= 1;
        if matches!(state.exit, None | Some(Exit::Success)) {
            state.exit = exit.or(state.exit);
        }
        if state.exit.is_some() {
            self.changed.notify_all();
            self.threads.iter().for_each(|(_, waiting)| waiting.notify_all());
        }
    }

    pub fn wait_for_exit(&self) -> Exit {
        let state = self.changed.wait_while(self.state(), |state| state.exit.is_none()).unwrap();
        let unsure = |state: &mut State| state.exit == Some(Exit::Success) && state.inside > 0;
        let (state, _) = self.changed.wait_timeout_while(state, LAST_WORDS, unsure).unwrap();
        state.exit.unwrap_or(Exit::Broken)
    }

    pub fn claim(&self) -> io::Result<usize> {
        let none_free = |state: &mut State| state.free.is_empty();
        let waited = self.changed.wait_timeout_while(self.state(), THREAD_HANDOVER, none_free);
        waited.unwrap().0.free.pop().ok_or(ErrorKind::WouldBlock.into())
    }

    pub fn release(&self, thread: usize) {
        let mut state = self.state();
        state.events[thread].clear();
        state.free.push(thread);
        self.changed.notify_all();
    }

    /// Takes the first event of `thread` that lies within `mask`.
    pub fn wait(&self, thread: usize, mask: u64, nanoseconds: u64) -> io::Result<u64> {
        let matching = |state: &State| state.events[thread].iter().position(|e| e & !mask == 0);
        let idle = |state: &mut State| state.exit.is_none() && matching(state).is_none();
        let waiting = &self.threads[thread].1;
        let mut state = match nanoseconds {
            WAIT_INDEFINITE => waiting.wait_while(self.state(), idle).unwrap(),
            _ => {
                let timeout = Duration::from_nanos(nanoseconds);
                waiting.wait_timeout_while(self.state(), timeout, idle).unwrap().0
            }
        };
        match matching(&state) {
            Some(index) => Ok(state.events[thread].remove(index)),
            None if nanoseconds == WAIT_NO => Err(ErrorKind::WouldBlock.into()),
            None => Err(ErrorKind::TimedOut.into()),
        }
    }

    /// Sends `event` to the thread whose TCS is at `address`, or to all if that is zero.
    pub fn send(&self, event: u64, address: u64) -> io::Result<()> {
        let mut state = self.state();
        let mut outcome = Err(ErrorKind::InvalidInput.into());
        for ((tcs, waiting), events) in self.threads.iter().zip(&mut state.events) {
            if event != 0 && (address == 0 || address == *tcs) {
                events.push(event);
                waiting.notify_one();
                outcome = Ok(());
            }
        }
        outcome
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}
