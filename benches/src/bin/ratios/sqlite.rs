//! SQLite as a packed WASI program, against stock Wasmtime and against native code.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use real::{Ended, Guest, SQLITE_BENCH, measure, recipes};

use crate::cloud::Cloud;
use crate::harness::{Table, take_turns};

const ARGS: [&str; 2] = [":memory:", SQLITE_BENCH];

pub fn rows(cloud: &Cloud, table: &mut Table) -> Result<()> {
    let (built, sandbox) = (recipes::sqlite()?, cloud.join("."));
    let guest = Guest::new(built.join("sqlite.wasm"));
    let packed = guest.pack(&cloud.target.join("release/bellerophon"), &sandbox)?;
    let precompiled = guest.precompile(&sandbox)?;
    let native = || measure(Command::new(built.join("sqlite")).args(ARGS));

    let expected = native()?.with_code(0)?.stdout;
    let time =
        |ended: Ended| -> Result<Duration> { Ok(ended.with_code(0)?.with_stdout(&expected)?.time) };
    let mut ours = || time(packed.run(&ARGS)?);
    let mut stock = || time(precompiled.run(&ARGS)?);
    let [ours, stock, native] = take_turns(9, [&mut ours, &mut stock, &mut || time(native()?)])?;
    table.add("wasm-sqlite", Some(1.25), [ours, stock]);
    table.add("wasm-sqlite-native", None, [ours, native]);
    Ok(())
}
