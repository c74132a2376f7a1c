//! Visits every state once, depth first, and counts the histories that lead through them.

use std::collections::HashMap;
use std::fmt::{self, Write};

use foldhash::fast::FixedState;

use crate::job::Job;
use crate::runs::Runs;
use crate::storage::{Answer, Op};
use crate::world::{Bound, Fate, Move, READER, Violation, Witness, World};

/// A history starts on a new machine, or after one or two provisionings: with keys in either index.
const PROVISIONINGS: u8 = 2;

pub struct Search {
    bound: Bound,
    runs: Runs,
    /// How many histories go on from each state. Every move uses something up, so none loops.
    seen: HashMap<World, f64, FixedState>,
    history: Vec<Move>,
}

pub struct Counts {
    states: usize,
    histories: f64,
    runs: usize,
}

impl Search {
    pub fn new(bound: Bound) -> Self {
        Self { bound, runs: Runs::default(), seen: HashMap::default(), history: Vec::new() }
    }

    /// Tries every history within the bound, up to the first that breaks a promise.
    pub fn everything(&mut self) -> Result<Counts, (Violation, Vec<Move>)> {
        let mut histories = 0.0;
        for provisionings in (0..=PROVISIONINGS).rev() {
            let found = self.begin(provisionings).and_then(|world| self.visit(world));
            histories += found.map_err(|violation| (violation, self.history.clone()))?;
        }
        Ok(Counts { states: self.seen.len(), histories, runs: self.runs.count() })
    }

    /// One history, in which most steps land, and then a restart that shows what it left.
    pub fn random_history(&mut self, rng: &mut fastrand::Rng) -> Vec<Move> {
        let mut world = self.begin(rng.u8(..=PROVISIONINGS)).unwrap();
        loop {
            let moves = world.moves(&self.runs, self.bound.at_once);
            let is_calm = |it: &&Move| matches!(it, Move::Step { fate: Fate::Lands, .. });
            let calm = rng.choice(Vec::from_iter(moves.iter().filter(is_calm))).copied();
            let Some(next) = calm.filter(|_| rng.u8(..8) > 0).or(rng.choice(moves)) else { break };
            self.make(&mut world, next, &mut |_, _| ()).unwrap();
        }
        self.restart(world).unwrap();
        self.history.clone()
    }

    /// What the actor does in each move of a history, and what it is answered.
    pub fn trace(&mut self, history: &[Move]) -> Vec<Vec<(Op, Answer)>> {
        let mut world = World::new(self.bound);
        let trace = |it: &Move| {
            let mut steps = Vec::new();
            let _ = world.make(&mut self.runs, *it, &mut |op, answer| steps.push((op, answer)));
            steps
        };
        history.iter().map(trace).collect()
    }

    pub fn narrate(&mut self, history: &[Move]) -> String {
        history.iter().zip(self.trace(history)).fold(String::new(), |mut text, (it, steps)| {
            writeln!(text, "{it:?}: {steps:?}").unwrap();
            text
        })
    }

    pub fn host_is_honest(&self) -> bool {
        World::new(self.bound).is_honest()
    }

    fn begin(&mut self, provisionings: u8) -> Result<World, Violation> {
        self.history.clear();
        let mut world = World::new(self.bound);
        for _ in 0..provisionings {
            self.finish(&mut world, 0, Job::Provision(0), &mut |_, _| ())?;
        }
        world.writers_left = self.bound.writers;
        Ok(world)
    }

    /// On a violation, the history is left as it then was.
    fn visit(&mut self, world: World) -> Result<f64, Violation> {
        if let Some(histories) = self.seen.get(&world.canonical()) {
            return Ok(*histories);
        }
        let length = self.history.len();
        // Any job can crash, so every state leads to one in which none runs.
        if let Some(owed) = world.owed()
            && !(0..=READER).any(|actor| world.is_running(actor))
            && self.restart(world)?.is_none_or(|oldest| oldest > owed)
        {
            return Err(Violation::KeysAreLost);
        }
        let mut histories = 0.0_f64;
        for it in world.moves(&self.runs, self.bound.at_once) {
            self.history.truncate(length);
            let mut next = world;
            self.make(&mut next, it, &mut |_, _| ())?;
            histories += self.visit(next)?;
        }
        self.seen.insert(world.canonical(), histories.max(1.0));
        Ok(histories.max(1.0))
    }

    /// Does as a daemon that starts, and gives the oldest leaf that is then served.
    fn restart(&mut self, mut world: World) -> Result<Option<u8>, Violation> {
        let mut oldest = None;
        self.finish(&mut world, 0, Job::Rotate(0), &mut |_, _| ())?;
        self.finish(&mut world, READER, Job::Serve, &mut |op, _| {
            if let Op::Serve(keys) = op {
                oldest = keys.oldest;
            }
        })?;
        Ok(oldest)
    }

    /// Runs a whole job, with no fault.
    fn finish(
        &mut self,
        world: &mut World,
        actor: usize,
        job: Job,
        witness: Witness,
    ) -> Result<(), Violation> {
        let mut starts = Some(job);
        while starts.is_some() || world.is_running(actor) {
            let step = Move::Step { actor, starts: starts.take(), fate: Fate::Lands };
            self.make(world, step, witness)?;
        }
        Ok(())
    }

    fn make(&mut self, world: &mut World, it: Move, witness: Witness) -> Result<(), Violation> {
        self.history.push(it);
        world.make(&mut self.runs, it, witness)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { states, histories, runs } = self;
        write!(out, "{states} states, {histories:.1e} histories, {runs} runs of the real code")
    }
}
