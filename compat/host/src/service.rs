//! Runs one of the manufacturer's enclaves, and passes requests to it.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::thread::{self, JoinHandle};

use files::{Failure, Result};
use image::SignedImage;
use platform::runner::{self, Exit, Stream, World};
use platform::{Driver, Enclave};
use protocol::enclave::{ADDRESS, Call, Host};
use protocol::function::{Invocation, MAX_MESSAGE};
use protocol::{Refusal, wire};
use serde::Serialize;
use unlock::message::Peer;

use crate::explain;

const MAX_REQUEST: usize = 16 << 10;

type Outcome = Result<Vec<u8>, Refusal>;

/// A running enclave. Dropping it lets it finish, and waits for that.
pub struct Service {
    desk: Arc<Desk>,
    runner: Option<JoinHandle<()>>,
    peer: Peer,
}

/// Where requests wait for one of the enclave's threads.
struct Desk {
    host: Arc<dyn Host + Send + Sync>,
    /// `None` once no more are taken.
    queue: Mutex<Option<VecDeque<Job>>>,
    arrived: Condvar,
    exit: OnceLock<Exit>,
}

struct Job {
    request: Vec<u8>,
    outcome: Sender<Outcome>,
}

impl Service {
    /// Loads `signed`, to serve up to `workers` requests at once. `host` answers its calls.
    pub fn start(
        cpu: &dyn Driver,
        signed: &SignedImage,
        workers: usize,
        host: Arc<dyn Host + Send + Sync>,
    ) -> Result<Self> {
        let enclave = Enclave::load(cpu, signed).map_err(explain::platform)?;
        let queue = Mutex::new(Some(VecDeque::new()));
        let desk = Arc::new(Desk { host, queue, arrived: Condvar::new(), exit: OnceLock::new() });
        let threads = enclave.threads().len();
        let workers = vec![&b"worker"[..]; workers.min(threads)];
        let door = Arc::new(Door(Arc::clone(&desk)));
        let runner = thread::spawn(move || {
            let exit = runner::run(enclave, threads, &workers, door.clone());
            let _ = door.0.exit.set(exit);
            door.0.close();
        });
        Ok(Self { desk, runner: Some(runner), peer: Peer::signed_by(&signed.sigstruct) })
    }

    /// Waits for the enclave's answer. The outer error means that the enclave has stopped.
    pub fn ask(&self, request: &impl Serialize) -> Result<Outcome> {
        self.submit(wire::encode(request), MAX_REQUEST)
    }

    /// As [`Self::ask`], for the function enclave.
    pub fn invoke(&self, invocation: &Invocation) -> Result<Outcome> {
        self.submit(wire::encode(invocation), MAX_MESSAGE - MAX_REQUEST)
    }

    /// A request past the enclave's own limit would end a thread, and never be answered.
    fn submit(&self, request: Vec<u8>, limit: usize) -> Result<Outcome> {
        if request.len() > limit {
            let why = format!("that command is larger than the limit of {} KiB", limit >> 10);
            return Err(Failure::usage(why));
        }
        let (outcome, answered) = mpsc::channel();
        let job = Job { request, outcome };
        match &mut *self.desk.queue.lock().unwrap() {
            Some(queue) => queue.push_back(job),
            None => drop(job),
        }
        self.desk.arrived.notify_one();
        answered.recv().map_err(|_| {
            self.desk.close();
            Failure::environment(match self.desk.exit.get() {
                Some(Exit::Fault(fault)) => {
                    format!("one of the manufacturer's enclaves was stopped by {fault}")
                }
                _ => {
                    "one of the manufacturer's enclaves ended before it answered; try again".into()
                }
            })
        })
    }

    /// Whether it still takes requests. Hardware loses its enclaves when it sleeps.
    pub fn is_running(&self) -> bool {
        self.desk.queue.lock().unwrap().is_some()
    }

    /// What another enclave needs, to make a report for this one.
    pub fn peer(&self) -> Peer {
        self.peer
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.desk.close();
        self.runner.take().map(JoinHandle::join);
    }
}

impl Desk {
    fn close(&self) {
        self.queue.lock().unwrap().take();
        self.arrived.notify_all();
    }

    fn next(&self) -> Option<Job> {
        let idle =
            |queue: &mut Option<VecDeque<Job>>| queue.as_ref().is_some_and(VecDeque::is_empty);
        self.arrived.wait_while(self.queue.lock().unwrap(), idle).unwrap().as_mut()?.pop_front()
    }
}

/// The enclave's whole world: no standard streams, and one address.
struct Door(Arc<Desk>);

impl World for Door {
    fn connect(&self, address: &str) -> io::Result<(Arc<dyn Stream>, [String; 2])> {
        if address != ADDRESS {
            return Err(ErrorKind::PermissionDenied.into());
        }
        Ok((
            Arc::new(Link { desk: Arc::clone(&self.0), state: Mutex::default() }),
            Default::default(),
        ))
    }
}

/// One enclave thread's stream. A call is served on that thread, as it is written.
struct Link {
    desk: Arc<Desk>,
    state: Mutex<LinkState>,
}

#[derive(Default)]
struct LinkState {
    answer: VecDeque<u8>,
    asker: Option<Sender<Outcome>>,
}

impl Stream for Link {
    fn write(&self, frame: &[u8]) -> io::Result<usize> {
        let mut state = self.state.lock().unwrap();
        let answer = match wire::receive_within(&mut &*frame, frame.len())? {
            Call::Next => self.desk.next().map(|job| {
                state.asker = Some(job.outcome);
                job.request
            }),
            Call::Done(outcome) => {
                state.asker.take().map(|asker| asker.send(outcome)).map(|_| Vec::new())
            }
            call => self.desk.host.call(call).ok(),
        };
        state.answer = wire::frame(&answer).into();
        Ok(frame.len())
    }

    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.state.lock().unwrap().answer.read(buffer)
    }
}
