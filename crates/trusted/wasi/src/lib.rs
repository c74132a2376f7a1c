//! WASI preview 1 over a tree of files in memory, for any engine.
//!
//! The engine links each import to a [`Function`], and passes its calls to a [`Process`]. Only the
//! standard streams, the time, sleep, volumes and state reach the [`Host`].

#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod clock;
mod descriptors;
mod environment;
mod errno;
mod files;
mod functions;
mod memory;
mod metadata;
mod paths;
mod poll;
mod rights;
mod streams;

use std::{io, mem};

use tree::volume::Extent;
use tree::{Packed, Tree};

use clock::Clock;
use descriptors::Descriptors;
use environment::Strings;
pub use functions::Function;
use memory::Memory;

/// The module that programs import from.
pub const MODULE: &str = "wasi_snapshot_preview1";

/// What lies outside the enclave. It may lie.
pub trait Host {
    /// Reads standard input.
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize>;
    /// Writes some of `bytes`, and says how many.
    fn write(&mut self, stream: Output, bytes: &[u8]) -> io::Result<usize>;
    /// Nanoseconds since 1970.
    fn now(&mut self) -> u64;
    /// Waits for the whole time. The monotonic clock moves by that much even if it does not.
    fn sleep(&mut self, nanoseconds: u64);
    /// Fills `into` from `offset` of a file in a volume, with bytes that it has authenticated.
    fn read_volume(&mut self, _file: Extent, _offset: u64, _into: &mut [u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    /// Saves the state in `tree`, if there is one. It returns only if that worked.
    fn commit(&mut self, _tree: &mut Tree) {}
}

/// A stream that a program writes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// Standard output.
    Standard,
    /// Standard error.
    Error,
}

/// The program has ended itself, with this status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit(pub u32);

/// All that a program can see and change, beside its own memory.
pub struct Process<'a, H> {
    host: H,
    args: Strings,
    variables: Strings,
    clock: Clock,
    tree: Tree<'a>,
    descriptors: Descriptors<'a>,
    work: u64,
}

/// A process during one call. Each function of WASI is a method of this.
struct Call<'c, 'a> {
    memory: Memory<'c>,
    host: &'c mut dyn Host,
    args: &'c Strings,
    variables: &'c Strings,
    clock: &'c mut Clock,
    tree: &'c mut Tree<'a>,
    descriptors: &'c mut Descriptors<'a>,
}

impl<'a, H: Host> Process<'a, H> {
    /// `args` start with the program's name. Each mount is open, from descriptor 3 on, and the
    /// program may add `file_budget` bytes to them.
    pub fn new(host: H, args: Vec<Vec<u8>>, packed: &Packed<'a>, file_budget: usize) -> Self {
        Self::with_tree(host, args, packed, Tree::new(packed, file_budget))
    }

    /// As [`Self::new`], with a tree that has more mounts than the packed ones.
    pub fn with_tree(host: H, args: Vec<Vec<u8>>, packed: &Packed<'a>, mut tree: Tree<'a>) -> Self {
        let variables = packed.variables().map(|(name, value)| [name, b"=", value].concat());
        Self {
            host,
            args: Strings::new(args),
            variables: Strings::new(variables),
            clock: Clock::default(),
            descriptors: Descriptors::new(&mut tree),
            tree,
            work: 0,
        }
    }

    /// Serves one call, and gives its errno, which is 0 for success.
    pub fn call(
        &mut self,
        function: Function,
        memory: &mut [u8],
        args: &[u64],
    ) -> Result<u16, Exit> {
        let mut call = Call {
            memory: Memory::new(memory),
            host: &mut self.host,
            args: &self.args,
            variables: &self.variables,
            clock: &mut self.clock,
            tree: &mut self.tree,
            descriptors: &mut self.descriptors,
        };
        let answer = function.serve(&mut call, args)?;
        self.work = self.work.saturating_add(call.memory.work);
        Ok(answer.map_or_else(|errno| errno as u16, |()| 0))
    }

    /// Saves the state, as the program's end must.
    pub fn commit(&mut self) {
        self.host.commit(&mut self.tree);
    }

    /// The work of the calls since this was last asked, in about one unit for each byte moved.
    /// What happens inside the tree of files is not counted.
    pub fn take_work(&mut self) -> u64 {
        mem::take(&mut self.work)
    }

    /// Whether a call ever failed because the files had no more room.
    pub fn ran_out_of_space(&self) -> bool {
        self.tree.ran_out_of_space()
    }

    /// The files, as the program has left them.
    pub fn tree(&self) -> &Tree<'a> {
        &self.tree
    }

    /// The host that it was given.
    pub fn host(&mut self) -> &mut H {
        &mut self.host
    }
}
