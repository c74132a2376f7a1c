//! Catches a Rust program's panics and faults.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Mutex, OnceLock};

use image::PAGE;
use platform::Fault;
use platform::emulator::{Debugger, Stop};

use crate::{Event, Resource, symbols, unwind};

/// What the standard library takes its buffer to hold.
const MESSAGE_SIZE: usize = 1024;

pub struct Watcher {
    elf: Vec<u8>,
    /// The offset of the breakpoint.
    hook: u64,
    threads: Vec<u64>,
    tell: fn(Event),
    /// What has happened to each thread since it last entered.
    incidents: Mutex<HashMap<u64, Vec<Incident>>>,
    status: OnceLock<u8>,
}

struct Incident {
    cause: Cause,
    frames: Vec<u64>,
}

enum Cause {
    /// The enclave fills it in after the breakpoint.
    Message(Box<[AtomicU8; MESSAGE_SIZE]>),
    Fault(Fault),
    StackOverflow,
}

impl Watcher {
    pub fn new(elf: Vec<u8>, hook: u64, threads: Vec<u64>, tell: fn(Event)) -> Self {
        Self { elf, hook, threads, tell, incidents: Mutex::default(), status: OnceLock::new() }
    }

    /// The status that the program exited with, if it gave one.
    pub fn status(&self) -> Option<u8> {
        self.status.get().copied()
    }

    fn report(&self, thread: u64, Incident { cause, frames }: Incident) {
        let thread = match self.threads.iter().position(|tcs| *tcs == thread) {
            Some(0) | None => "the main thread".into(),
            Some(number) => format!("thread {number}"),
        };
        let (text, lack) = match cause {
            Cause::Fault(fault) => (format!("{thread} was stopped by {fault}"), None),
            Cause::StackOverflow => {
                (format!("{thread} overflowed its stack"), Some(Resource::Stack))
            }
            Cause::Message(buffer) => {
                let text = text(&buffer[..]);
                if let Some(Ok(status)) =
                    text.strip_prefix("Exited with status code ").map(str::parse::<i32>)
                {
                    // A failure must not pass for a success.
                    self.status.get_or_init(|| (status as u8).max(1));
                    return;
                }
                let is_full =
                    text.starts_with("memory allocation of") || text.contains("OutOfMemory");
                (text, is_full.then_some(Resource::Heap))
            }
        };
        if !text.is_empty() {
            (self.tell)(Event::Report(text + &symbols::native_backtrace(&self.elf, &frames)));
        }
        lack.map(Event::Lacks).map(self.tell);
    }
}

impl Debugger for Watcher {
    fn exception(&self, stop: &mut Stop) -> bool {
        let at_hook = stop.rip == stop.base() + self.hook + 1;
        let cause = match stop.read(stop.rsp).filter(|_| at_hook) {
            // This does what the function would, with a buffer of its own for each message.
            Some(caller) => {
                let buffer = Box::new([const { AtomicU8::new(0) }; _]);
                (stop.rip, stop.rsp, stop.rax) = (caller, stop.rsp + 8, buffer.as_ptr() as u64);
                Cause::Message(buffer)
            }
            None if stop.read(stop.rsp.wrapping_sub(PAGE) & !7).is_none() => Cause::StackOverflow,
            None => Cause::Fault(stop.fault),
        };
        let goes_on = matches!(cause, Cause::Message(_));
        let incident = Incident { cause, frames: unwind::frames(&self.elf, stop, goes_on) };
        self.incidents.lock().unwrap().entry(stop.thread).or_default().push(incident);
        goes_on
    }

    fn left(&self, thread: u64) {
        // Held meanwhile, so that no other thread ends the program before the report is out.
        let mut incidents = self.incidents.lock().unwrap();
        for incident in incidents.remove(&thread).into_iter().flatten() {
            self.report(thread, incident);
        }
    }
}

/// The message, less its advice on a variable that an enclave does not have.
fn text(buffer: &[AtomicU8]) -> String {
    let bytes = buffer.iter().map(|byte| byte.load(Ordering::Relaxed));
    let text = String::from_utf8_lossy(&Vec::from_iter(bytes)).into_owned();
    let message = text.split("note: run with `RUST_BACKTRACE").next().unwrap_or_default();
    message.trim_matches(['\0', '\n']).into()
}
