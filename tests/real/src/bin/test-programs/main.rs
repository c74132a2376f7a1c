//! Checks that real programs do the same packed as under stock Wasmtime, and runs the WASI suite.

mod cases;
mod compare;
mod large;
mod sandbox;
mod suite;

use std::env;
use std::path::{self, Path};

use anyhow::{Context, Result, ensure};

use crate::sandbox::Sandbox;

const PARTS: [&str; 5] = ["sqlite", "go", "python", "large", "suite"];

fn main() -> Result<()> {
    let usage = format!("give [SUITE_DIR] [PARTS]; the parts are {}", PARTS.join(", "));
    let args: Vec<String> = env::args().skip(1).collect();
    let (target, args) = args.split_first().context("`cargo xtask test-programs` runs this")?;
    let (named, dirs): (Vec<_>, Vec<_>) =
        args.iter().map(String::as_str).partition(|arg| PARTS.contains(arg));
    let suite = dirs.first().map(Path::new);
    ensure!(dirs.len() <= 1 && suite.is_none_or(Path::is_dir), usage);

    let sandbox = Sandbox::up(&path::absolute(target)?)?;
    let mut failed = Vec::new();
    for part in PARTS.into_iter().filter(|part| named.is_empty() || named.contains(part)) {
        let compare = |case: Result<_>| compare::report(part, &case?, &sandbox);
        let outcome = match (part, suite) {
            ("sqlite", _) => compare(cases::sqlite(&sandbox.dir)),
            ("go", _) => compare(cases::go(&sandbox.dir)),
            ("python", _) => compare(cases::python()),
            ("large", _) => compare(cases::large(&sandbox.dir)),
            (_, Some(dir)) => suite::run(dir, &sandbox),
            (_, None) => {
                println!("suite: skipped, since no SUITE_DIR was given; see docs/testing.md");
                continue;
            }
        };
        if let Err(error) = outcome {
            println!("{part} FAILED: {error:#}");
            failed.push(part);
        }
    }
    ensure!(failed.is_empty(), "these parts failed: {}", failed.join(", "));
    Ok(())
}
