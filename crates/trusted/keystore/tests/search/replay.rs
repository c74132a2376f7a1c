//! Takes a history to the whole keystore and swtpm, which must do at each step as the model does.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use bellerophon_keystore::INDEXES;
use protocol::Refusal;
use protocol::enclave::{Call, File, Host};

use crate::explore::Search;
use crate::job::{self, Job};
use crate::machine::Machine;
use crate::storage::{Answer, Op, Slot};
use crate::world::{Fate, Move};

const NV_DEFINE: u32 = 0x12a;
const NV_WRITE: u32 = 0x137;
const NV_READ: u32 = 0x14e;
const NO_SUCH_INDEX: [u8; 10] = [0x80, 0x01, 0, 0, 0, 10, 0, 0, 0x01, 0x8b];
const FLUSH: [u8; 10] = [0x80, 0x01, 0, 0, 0, 14, 0, 0, 0x01, 0x65];

type Reply = Result<Vec<u8>, Refusal>;

/// What a job's thread waits for.
enum Wait {
    Call(Call, Sender<Reply>),
    Op(Op, Sender<Answer>),
}

/// A step, as far as a host can see it.
#[derive(Debug, PartialEq, Eq)]
enum Seen {
    /// A command's code, and its index.
    Tpm(u32, u32),
    Load(bool),
    Store(bool),
    Other(Op),
}

#[derive(Clone)]
struct Remote(Sender<Wait>);

/// A job on a thread of its own, stopped before a step.
struct Actor<'a> {
    machine: &'a Machine,
    waits: Receiver<Wait>,
    /// None once the job has ended.
    next: Option<Wait>,
}

struct Stage<'a> {
    machine: &'a Machine,
    /// A hostile host's files, by the name of their record.
    hoard: Option<HashMap<u8, Vec<u8>>>,
    held: Option<Vec<u8>>,
}

pub fn assert_agrees(machine: &Machine, search: &mut Search, history: &[Move]) {
    // The model starts with an anchor, and no index.
    machine.prepare(0);
    machine.remove_indexes();
    let hoard = (!search.host_is_honest()).then(HashMap::new);
    let mut stage = Stage { machine, hoard, held: None };
    let mut actors: [Option<Actor>; 3] = Default::default();
    for (at, (it, steps)) in history.iter().zip(search.trace(history)).enumerate() {
        match *it {
            Move::Release => stage.release(),
            Move::Remove(slot) => machine.remove_index(INDEXES[slot.number()]),
            Move::Step { actor, starts, fate } => {
                let place = &mut actors[actor];
                starts.into_iter().for_each(|job| *place = Some(Actor::start(machine, job)));
                let actor = place.as_mut().unwrap();
                for (op, answer) in steps.into_iter().filter(|(op, _)| *op != Op::Draw) {
                    let seen = actor.next.as_ref().map_or(Some(Seen::Other(Op::End)), Wait::seen);
                    assert_eq!(seen, Some(Seen::of(op)), "{}", search.narrate(&history[..=at]));
                    stage.step(actor, op, answer, fate);
                }
                if let Fate::Crash | Fate::Torn = fate {
                    *place = None;
                }
            }
        }
    }
    if stage.held.is_some() {
        stage.release();
    }
}

impl Stage<'_> {
    fn step(&mut self, actor: &mut Actor, op: Op, answer: Answer, fate: Fate) {
        match actor.next.take() {
            Some(Wait::Call(call, back)) => back.send(self.carry(call, op, fate)).unwrap(),
            Some(Wait::Op(_, back)) => back.send(answer).unwrap(),
            None => return,
        }
        actor.proceed(fate != Fate::Held);
        // An index that exists is removed and defined again, in the same step.
        if matches!(op, Op::Define(_))
            && matches!(actor.next.as_ref().and_then(Wait::seen), Some(Seen::Tpm(NV_DEFINE, _)))
        {
            self.step(actor, op, answer, fate);
        }
    }

    fn carry(&mut self, call: Call, op: Op, fate: Fate) -> Reply {
        let machine = self.machine;
        match (fate, op, call) {
            (Fate::Lands, _, call) => return self.land(call, op),
            (Fate::Denied, Op::Load { .. }, _) => return Ok(Vec::new()),
            (Fate::Denied, ..) => return Ok(NO_SUCH_INDEX.into()),
            (Fate::LandsButFails, _, call) => drop(self.land(call, op)),
            (Fate::Held, _, Call::Tpm(write)) => self.held = Some(write),
            (Fate::Torn, _, Call::Store(file, _)) => drop(machine.call(Call::Store(file, vec![]))),
            (Fate::Torn, Op::Write(slot, _) | Op::Define(slot) | Op::Initialise(slot), _) => {
                machine.remove_index(INDEXES[slot.number()]);
            }
            _ => {}
        }
        Err(Refusal::Host)
    }

    fn land(&mut self, call: Call, op: Op) -> Reply {
        match (&mut self.hoard, op, call) {
            (Some(hoard), Op::Load { name, .. }, _) => {
                Ok(hoard.get(&name).cloned().unwrap_or_default())
            }
            (Some(hoard), Op::Store { name, .. }, Call::Store(_, bytes)) => {
                hoard.insert(name, bytes);
                Ok(Vec::new())
            }
            (_, _, call) => self.machine.call(call),
        }
    }

    /// Sends the held write, and frees the session that was kept open for it.
    fn release(&mut self) {
        let write = self.held.take().unwrap();
        let flush = [&FLUSH, &write[22..26]].concat();
        for command in [write, flush] {
            self.machine.call(Call::Tpm(command)).unwrap();
        }
    }
}

impl<'a> Actor<'a> {
    fn start(machine: &'a Machine, job: Job) -> Self {
        let ((sender, waits), tpm) = (channel(), machine.endorsement_key.clone());
        thread::spawn(move || {
            let host = Remote(sender);
            job::on_a_tpm(job, host.clone(), &tpm, |op| {
                match host.ask(|back| Wait::Op(op, back))? {
                    Answer::Failed => Err(Refusal::Host),
                    answer => Ok(answer),
                }
            })
        });
        let mut actor = Self { machine, waits, next: None };
        actor.proceed(true);
        actor
    }

    /// Runs up to the next step. The calls before it, for sessions and the anchor, land or fail.
    fn proceed(&mut self, lands: bool) {
        self.next = self.waits.iter().find(|wait| match wait {
            Wait::Call(call, back) if wait.seen().is_none() => {
                let reply =
                    if lands { self.machine.call(call.clone()) } else { Err(Refusal::Host) };
                back.send(reply).is_err()
            }
            _ => true,
        });
    }
}

/// Fails every further step, but lets the job close its session.
impl Drop for Actor<'_> {
    fn drop(&mut self) {
        while self.next.take().is_some() {
            self.proceed(true);
        }
    }
}

impl Wait {
    /// None for a call that is no step of the model's.
    fn seen(&self) -> Option<Seen> {
        match self {
            Self::Op(op, _) => Some(Seen::Other(*op)),
            Self::Call(Call::Load(File::Keys(slot)), _) => Some(Seen::Load(*slot)),
            Self::Call(Call::Store(File::Keys(slot), _), _) => Some(Seen::Store(*slot)),
            Self::Call(Call::Tpm(command), _) => {
                let word = |at: usize| u32::from_be_bytes(*command[at..].first_chunk().unwrap());
                match word(6) {
                    code @ (NV_READ | NV_WRITE) => Some(Seen::Tpm(code, word(10))),
                    // The command ends in the index's public area, of 14 bytes.
                    NV_DEFINE => Some(Seen::Tpm(NV_DEFINE, word(command.len() - 14))),
                    _ => None,
                }
            }
            Self::Call(..) => None,
        }
    }
}

impl Seen {
    fn of(op: Op) -> Self {
        let command = |code, slot: Slot| Self::Tpm(code, INDEXES[slot.number()]);
        match op {
            Op::Read(slot) => command(NV_READ, slot),
            Op::Write(slot, _) | Op::Initialise(slot) => command(NV_WRITE, slot),
            Op::Define(slot) => command(NV_DEFINE, slot),
            Op::Load { slot, .. } => Self::Load(slot.0),
            Op::Store { slot, .. } => Self::Store(slot.0),
            other => Self::Other(other),
        }
    }
}

impl Remote {
    fn ask<T>(&self, wait: impl FnOnce(Sender<T>) -> Wait) -> Result<T, Refusal> {
        let (back, answer) = channel();
        self.0.send(wait(back)).map_err(|_| Refusal::Host)?;
        answer.recv().map_err(|_| Refusal::Host)
    }
}

impl Host for Remote {
    fn call(&self, call: Call) -> Reply {
        self.ask(|back| Wait::Call(call, back))?
    }
}
