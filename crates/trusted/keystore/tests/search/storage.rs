//! Takes the place of the keystore's `storage`, with its interface, and answers from a script.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::marker::PhantomData;

use protocol::enclave::{Call, Host};
use protocol::{Refusal, Timestamp};
use tpm::EndorsementKey;

use crate::job::{self, Job};
use crate::{Keys, Machine, SealKey};

thread_local! {
    /// Any will do.
    static TPM: EndorsementKey = Machine::new().endorsement_key;
    /// The answers that are left, the next one last.
    static SCRIPT: RefCell<Vec<Answer>> = RefCell::default();
    static UNANSWERED: Cell<Option<Op>> = Cell::default();
    /// Keys that a writer stored, one for each summary.
    static STORED: RefCell<BTreeMap<Summary, Keys>> = RefCell::default();
}

/// One thing that a job does. A record's *name* stands for its file key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Read(Slot),
    /// Writes a record, or zeros.
    Write(Slot, Option<Entry>),
    /// Makes the index anew.
    Define(Slot),
    /// The first write to a new index, which no other index takes.
    Initialise(Slot),
    Load {
        slot: Slot,
        name: u8,
    },
    Store {
        slot: Slot,
        name: u8,
        keys: Summary,
    },
    /// A request reaches a reader.
    Arrive,
    /// Asks for a new name.
    Draw,
    /// Asks for the time that the server issues a key at.
    Fetch,
    Report {
        horizon: u8,
        has_keys: bool,
    },
    Serve(Summary),
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Answer {
    Done,
    Failed,
    /// The index is absent or unwritten.
    Unusable,
    Record(Option<Entry>),
    Keys(Option<Summary>),
    Number(u8),
}

/// A [`Record`], in three bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub name: u8,
    pub horizon: u8,
    writes: u8,
}

/// All that sets one [`Keys`] apart from another here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Summary {
    pub horizon: u8,
    /// The first leaf that its tree has, if it has a tree.
    pub oldest: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot(pub bool);

#[derive(Clone, PartialEq, Eq)]
pub struct Record {
    name: u8,
    horizon: Timestamp,
    pub writes: u64,
}

pub struct Storage<H>(PhantomData<H>);

#[derive(Clone)]
struct NoHost;

/// What `job` does next, after these answers, which are given last first.
pub fn next_op(job: Job, answers: Vec<Answer>) -> Op {
    SCRIPT.set(answers);
    let _ = TPM.with(|tpm| job::on_a_script(job, NoHost, tpm, ask));
    assert!(SCRIPT.take().is_empty(), "a job must do the same when it is answered the same");
    UNANSWERED.take().unwrap_or(Op::End)
}

/// Once the script has run out everything fails, so that the job ends.
fn ask(op: Op) -> Result<Answer, Refusal> {
    match SCRIPT.with_borrow_mut(Vec::pop) {
        Some(Answer::Failed) => Err(Refusal::Host),
        Some(Answer::Unusable) => Err(Refusal::NotProvisioned),
        Some(answer) => Ok(answer),
        None => {
            UNANSWERED.set(UNANSWERED.get().or(Some(op)));
            Err(Refusal::Host)
        }
    }
}

impl Slot {
    pub const BOTH: [Self; 2] = [Self(false), Self(true)];

    pub fn other(self) -> Self {
        Self(!self.0)
    }

    pub fn number(self) -> usize {
        self.0.into()
    }
}

impl Record {
    pub fn new(horizon: Timestamp, writes: u64) -> Result<Self, Refusal> {
        let Answer::Number(name) = ask(Op::Draw)? else { unreachable!() };
        Ok(Self { name, horizon, writes })
    }

    pub fn horizon(&self) -> Timestamp {
        self.horizon
    }
}

impl<H> Storage<H> {
    pub fn open(_: H, _: &SealKey) -> Result<Self, Refusal> {
        Ok(Self(PhantomData))
    }

    pub fn pin(host: H, seal: &SealKey, _: &EndorsementKey) -> Result<Self, Refusal> {
        Self::open(host, seal)
    }

    pub fn read(&mut self, slot: Slot) -> Result<Option<Record>, Refusal> {
        let Answer::Record(entry) = ask(Op::Read(slot))? else { unreachable!() };
        Ok(entry.map(|Entry { name, horizon, writes }| Record {
            name,
            horizon: job::horizon(horizon),
            writes: writes.into(),
        }))
    }

    pub fn write(&mut self, slot: Slot, record: &Record) -> Result<(), Refusal> {
        let (horizon, writes) = (job::leaf(record.horizon), record.writes.try_into().unwrap());
        ask(Op::Write(slot, Some(Entry { name: record.name, horizon, writes }))).map(drop)
    }

    pub fn clear(&mut self, slot: Slot) -> Result<(), Refusal> {
        ask(Op::Write(slot, None)).map(drop)
    }

    pub fn define(&mut self, slot: Slot) -> Result<(), Refusal> {
        ask(Op::Define(slot))?;
        ask(Op::Initialise(slot)).map(drop)
    }

    pub fn load(&self, slot: Slot, record: &Record) -> Result<Option<Keys>, Refusal> {
        let Answer::Keys(keys) = ask(Op::Load { slot, name: record.name })? else { unreachable!() };
        Ok(keys.map(|keys| STORED.with_borrow(|stored| stored[&keys].clone())))
    }

    pub fn store(&self, slot: Slot, record: &Record, keys: &Keys) -> Result<(), Refusal> {
        let summary = job::summary(keys.horizon(), keys.trees().values().next());
        STORED.with_borrow_mut(|stored| _ = stored.entry(summary).or_insert_with(|| keys.clone()));
        ask(Op::Store { slot, name: record.name, keys: summary }).map(drop)
    }
}

impl Host for NoHost {
    fn call(&self, _: Call) -> Result<Vec<u8>, Refusal> {
        unreachable!("only the storage calls the host")
    }
}
