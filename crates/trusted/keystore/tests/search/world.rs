//! The TPM, the disk and the host: all that they can do, and what must hold whatever they do.

use crate::job::{Job, WRITERS};
use crate::runs::{Run, Runs};
use crate::storage::{Answer, Entry, Op, Slot, Summary};

/// Two actors write, and this one reads.
pub const READER: usize = 2;
/// More records than one state ever names.
const NAMES: usize = 10;

/// How far a search goes. Any step may also fail, before or after it lands, or be a job's last.
#[derive(Clone, Copy, Debug)]
pub struct Bound {
    /// The writers that may run together: one or two.
    pub at_once: usize,
    /// The writers in one history.
    pub writers: u8,
    pub readers: u8,
    /// How often a hostile host holds a write, lies or removes an index. None for an honest one.
    pub tricks: Option<u8>,
    /// Whether to ask that no key is lost.
    pub keeps_keys: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// The TPM holds, or can be sent, the key to a file with a leaf that was reported erased.
    ErasedKeyOpens,
    /// A reader served a leaf that was reported erased before the request arrived.
    ErasedKeyServes,
    /// After a restart, a leaf that nobody asked to erase is not served.
    KeysAreLost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// An actor's next step, or the first of a new job.
    Step {
        actor: usize,
        starts: Option<Job>,
        fate: Fate,
    },
    /// The write that was held back reaches the TPM.
    Release,
    Remove(Slot),
}

/// What becomes of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Lands,
    Fails,
    LandsButFails,
    /// The job is killed before it.
    Crash,
    /// Power fails during a write, and destroys its index or file.
    Torn,
    /// A write seems to fail, and the host keeps it for later.
    Held,
    /// The host says that there is no such index or file.
    Denied,
}

/// Is told each thing that an actor does, with its answer.
pub type Witness<'a> = &'a mut dyn FnMut(Op, Answer);

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct World {
    indexes: [Index; 2],
    held: Option<Op>,
    /// By the name of the record that opens it. A hostile host has every file that it was given.
    files: [Option<(Slot, Summary)>; NAMES],
    actors: [Option<Run>; 3],
    pub writers_left: u8,
    readers_left: u8,
    /// None for an honest host.
    tricks_left: Option<u8>,
    /// The latest horizon of a record that has stood alone.
    erased: u8,
    /// The latest horizon that a writer has reported or a reader has served.
    reported: u8,
    /// What that was when the reader's request arrived.
    reported_at_arrival: u8,
    /// Where keys must be kept: the latest time that any job was given, and whether one got keys.
    owed: Option<(u8, bool)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
enum Index {
    #[default]
    Absent,
    Unwritten,
    Holds(Option<Entry>),
}

impl World {
    pub fn new(bound: Bound) -> Self {
        Self {
            writers_left: bound.writers,
            readers_left: bound.readers,
            tricks_left: bound.tricks,
            owed: bound.keeps_keys.then_some((0, false)),
            ..Self::default()
        }
    }

    /// The same, whichever writer is called the first.
    pub fn canonical(mut self) -> Self {
        self.actors[..READER].sort();
        self
    }

    pub fn is_running(&self, actor: usize) -> bool {
        self.actors[actor].is_some()
    }

    /// The leaf that must be served after a restart now, if one must.
    pub fn owed(&self) -> Option<u8> {
        self.owed.and_then(|(time, has_keys)| has_keys.then_some(time))
    }

    pub fn moves(&self, runs: &Runs, at_once: usize) -> Vec<Move> {
        let mut moves = Vec::with_capacity(32);
        let has_trick = self.tricks_left > Some(0);
        for (actor, run) in self.actors.into_iter().enumerate() {
            let Some(run) = run else { continue };
            let op = runs.next(run);
            let is_write = matches!(op, Op::Write(..) | Op::Initialise(_));
            let changes = is_write || matches!(op, Op::Store { .. });
            let fates = [
                (Fate::Lands, true),
                (Fate::Fails, op != Op::Arrive),
                (Fate::LandsButFails, changes),
                (Fate::Crash, true),
                (Fate::Torn, (changes || matches!(op, Op::Define(_))) && self.is_honest()),
                (Fate::Held, is_write && has_trick && self.held.is_none()),
                (Fate::Denied, matches!(op, Op::Read(_) | Op::Load { .. }) && has_trick),
            ];
            let possible = fates.into_iter().filter(|(_, possible)| *possible);
            moves.extend(possible.map(|(fate, _)| Move::Step { actor, starts: None, fate }));
        }

        // A job's first step changes nothing, so a job that fails there is as none.
        let start = |actor, job, fate| Move::Step { actor, starts: Some(job), fate };
        if let Some(actor) = (0..at_once).find(|actor| !self.is_running(*actor))
            && self.writers_left > 0
        {
            for fate in [Some(Fate::Lands), has_trick.then_some(Fate::Denied)].into_iter().flatten()
            {
                moves.extend(WRITERS.map(|job| start(actor, job, fate)));
            }
        }
        if self.readers_left > 0 && !self.is_running(READER) {
            moves.push(start(READER, Job::Serve, Fate::Lands));
        }
        moves.extend(self.held.map(|_| Move::Release));
        let removable = |slot: &Slot| has_trick && self.indexes[slot.number()] != Index::Absent;
        moves.extend(Slot::BOTH.into_iter().filter(removable).map(Move::Remove));
        moves
    }

    /// Makes the move in full, even if it shows a violation.
    pub fn make(&mut self, runs: &mut Runs, it: Move, witness: Witness) -> Result<(), Violation> {
        let mut served = Ok(());
        match it {
            Move::Step { actor, starts, fate } => {
                starts.into_iter().for_each(|job| self.start(runs, actor, job));
                self.step(runs, actor, fate, witness);
                served = self.follow(runs, actor, witness);
            }
            Move::Release => {
                let write = self.held.take().unwrap();
                self.land(write);
            }
            Move::Remove(slot) => {
                self.use_trick();
                self.indexes[slot.number()] = Index::Absent;
            }
        }
        if let [Index::Holds(Some(alone)), Index::Holds(None)]
        | [Index::Holds(None), Index::Holds(Some(alone))] = self.indexes
        {
            self.erased = self.erased.max(alone.horizon);
        }
        // No record returns once nothing names it, so its file is of no use and its name is free.
        let names = self.names(runs);
        (0..NAMES).filter(|name| names >> name & 1 == 0).for_each(|name| self.files[name] = None);

        let mut keys = self.records().filter_map(|entry| self.files[usize::from(entry.name)]);
        if keys.any(|(_, keys)| keys.oldest.is_some_and(|oldest| oldest < self.reported)) {
            return Err(Violation::ErasedKeyOpens);
        }
        served
    }

    fn start(&mut self, runs: &mut Runs, actor: usize, job: Job) {
        self.actors[actor] = Some(runs.start(job));
        match job {
            Job::Serve => self.readers_left = self.readers_left.saturating_sub(1),
            Job::Rotate(time) | Job::Provision(time) => {
                self.writers_left = self.writers_left.saturating_sub(1);
                self.owed = self.owed.map(|(latest, has_keys)| (latest.max(time), has_keys));
            }
        }
    }

    fn step(&mut self, runs: &mut Runs, actor: usize, fate: Fate, witness: Witness) {
        let run = self.actors[actor].unwrap();
        let op = runs.next(run);
        match (fate, op) {
            (Fate::LandsButFails, _) => _ = self.land(op),
            (Fate::Torn, Op::Store { slot, .. }) => self.lose_file(slot),
            (Fate::Torn, Op::Write(slot, _) | Op::Define(slot) | Op::Initialise(slot)) => {
                self.indexes[slot.number()] = Index::Absent;
            }
            (Fate::Held, _) => self.held = Some(op),
            _ => {}
        }
        if let Fate::Held | Fate::Denied = fate {
            self.use_trick();
        }
        let answer = match (fate, op) {
            (Fate::Lands, _) => self.land(op),
            (Fate::Denied, Op::Load { .. }) => Answer::Keys(None),
            (Fate::Denied, _) => Answer::Unusable,
            _ => Answer::Failed,
        };
        witness(op, answer);
        let survives = !matches!(fate, Fate::Crash | Fate::Torn);
        self.actors[actor] = survives.then(|| runs.answer(run, answer));
    }

    /// What the TPM or the disk does with `op`.
    fn land(&mut self, op: Op) -> Answer {
        match op {
            Op::Read(slot) => {
                let Index::Holds(entry) = self.indexes[slot.number()] else {
                    return Answer::Unusable;
                };
                return Answer::Record(entry);
            }
            Op::Write(slot, entry) => match &mut self.indexes[slot.number()] {
                Index::Holds(old) => *old = entry,
                _ => return Answer::Unusable,
            },
            Op::Define(slot) => self.indexes[slot.number()] = Index::Unwritten,
            Op::Initialise(slot) => match &mut self.indexes[slot.number()] {
                index @ Index::Unwritten => *index = Index::Holds(None),
                _ => return Answer::Unusable,
            },
            Op::Load { slot, name } => {
                let file = self.files[usize::from(name)];
                let shown = file.filter(|(place, _)| *place == slot || !self.is_honest());
                return Answer::Keys(shown.map(|(_, keys)| keys));
            }
            Op::Store { slot, name, keys } => {
                if self.is_honest() {
                    self.lose_file(slot);
                }
                self.files[usize::from(name)] = Some((slot, keys));
            }
            Op::Arrive => self.reported_at_arrival = self.reported,
            _ => unreachable!("{op:?} follows a step"),
        }
        Answer::Done
    }

    /// Takes what an actor does between two steps. The soonest report is the hardest to keep, and
    /// the soonest fetch gives the oldest key.
    fn follow(&mut self, runs: &mut Runs, actor: usize, witness: Witness) -> Result<(), Violation> {
        let mut result = Ok(());
        while let Some(run) = self.actors[actor] {
            let op = runs.next(run);
            let answer = match op {
                Op::Draw => Answer::Number(self.names(runs).trailing_ones() as u8),
                // The server's clock is as early as it can be, if no erasure was ahead of it.
                Op::Fetch => Answer::Number(self.erased.max(self.reported)),
                Op::Report { horizon, has_keys } => {
                    self.reported = self.reported.max(horizon);
                    self.owed = self.owed.map(|(time, had_keys)| (time, had_keys || has_keys));
                    Answer::Done
                }
                Op::Serve(keys) => {
                    if keys.oldest.is_some_and(|oldest| oldest < self.reported_at_arrival) {
                        result = Err(Violation::ErasedKeyServes);
                    }
                    self.reported = self.reported.max(keys.horizon);
                    Answer::Done
                }
                Op::End => Answer::Done,
                _ => break,
            };
            witness(op, answer);
            self.actors[actor] = (op != Op::End).then(|| runs.answer(run, answer));
        }
        if !self.is_running(READER) {
            self.reported_at_arrival = 0;
        }
        result
    }

    /// The records that a thief could have from the TPM.
    fn records(&self) -> impl Iterator<Item = Entry> {
        let stored = self.indexes.map(|it| if let Index::Holds(entry) = it { entry } else { None });
        let held = if let Some(Op::Write(_, entry)) = self.held { entry } else { None };
        [stored[0], stored[1], held].into_iter().flatten()
    }

    /// A bit for the name of each record that anything still knows.
    fn names(&self, runs: &Runs) -> u16 {
        let met = self.actors.iter().flatten().fold(0, |names, run| names | runs.names(*run));
        self.records().fold(met, |names, entry| names | 1 << entry.name)
    }

    fn lose_file(&mut self, slot: Slot) {
        self.files = self.files.map(|file| file.filter(|(place, _)| *place != slot));
    }

    pub fn is_honest(&self) -> bool {
        self.tricks_left.is_none()
    }

    fn use_trick(&mut self) {
        self.tricks_left = self.tricks_left.map(|left| left - 1);
    }
}
