//! Other people's programs, packed and under stock Wasmtime, for the tests and the benchmarks.

#![allow(missing_docs)]

mod guest;
mod process;
pub mod recipes;

pub use guest::{Guest, Ready};
pub use process::{Ended, measure};

/// Some two seconds of work for SQLite's shell.
pub const SQLITE_BENCH: &str = include_str!("../workloads/bench.sql");
