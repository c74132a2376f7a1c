//! Jobs under way, as values that can be copied and compared.
//!
//! A job's state is the answers that it has had. Its next step is found by running the real code
//! again from the start, once for each sequence of answers.

use std::collections::HashMap;

use foldhash::fast::FixedState;

use crate::job::Job;
use crate::storage::{self, Answer, Op};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Run(u32);

#[derive(Default)]
pub struct Runs {
    nodes: Vec<Node>,
    known: HashMap<Origin, Run, FixedState>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    Start(Job),
    After(Run, Answer),
}

struct Node {
    origin: Origin,
    next: Op,
    /// A bit for the name of each record that the job has met.
    names: u16,
}

impl Runs {
    pub fn start(&mut self, job: Job) -> Run {
        self.find(Origin::Start(job))
    }

    pub fn answer(&mut self, run: Run, answer: Answer) -> Run {
        self.find(Origin::After(run, answer))
    }

    pub fn next(&self, run: Run) -> Op {
        self.node(run).next
    }

    pub fn names(&self, run: Run) -> u16 {
        self.node(run).names
    }

    /// How often the real code has run.
    pub fn count(&self) -> usize {
        self.nodes.len()
    }

    fn node(&self, run: Run) -> &Node {
        &self.nodes[run.0 as usize]
    }

    fn find(&mut self, origin: Origin) -> Run {
        if let Some(run) = self.known.get(&origin) {
            return *run;
        }
        let (mut answers, mut names, mut earlier) = (Vec::new(), 0, origin);
        let job = loop {
            let (run, answer) = match earlier {
                Origin::Start(job) => break job,
                Origin::After(run, answer) => (run, answer),
            };
            names |= match (self.next(run), answer) {
                (Op::Draw, Answer::Number(name)) => 1 << name,
                (_, Answer::Record(Some(entry))) => 1 << entry.name,
                _ => 0,
            };
            answers.push(answer);
            earlier = self.node(run).origin;
        };
        let run = Run(self.nodes.len() as u32);
        self.nodes.push(Node { origin, next: storage::next_op(job, answers), names });
        self.known.insert(origin, run);
        run
    }
}
