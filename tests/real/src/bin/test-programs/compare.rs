//! One program, packed and under stock Wasmtime.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::cases::Case;
use crate::sandbox::Sandbox;

const LAUNCHES: usize = 11;

/// Checks that both give the same output and status, and prints what each took.
pub fn report(name: &str, case: &Case, sandbox: &Sandbox) -> Result<()> {
    // Packing comes first, since stock Wasmtime's workload changes the files.
    let (ours, stock) = (sandbox.pack(&case.guest)?, case.guest.precompile(&sandbox.dir)?);
    let mut launches = [Vec::new(), Vec::new()];
    for _ in 0..LAUNCHES {
        launches[0].push(ours.run(case.trivial)?.with_code(0).context("packed")?.time);
        launches[1].push(stock.run(case.trivial)?.with_code(0).context("stock")?.time);
    }
    let [our_launch, stock_launch] = launches.map(median);
    let expected = stock.run(case.workload)?.with_code(case.code).context("stock")?;
    let work = ours.run(case.workload)?.with_code(case.code).context("packed")?;
    let work = work.with_stdout(&expected.stdout)?;

    println!("{name}: the same output, from a module of {:.1} MiB", mib(&case.guest.module)?);
    println!("          make s  peak MiB  file MiB  launch ms  workload ms  peak MiB");
    for (side, ready, launch, work) in
        [("packed", ours, our_launch, work), ("stock", stock, stock_launch, expected)]
    {
        println!(
            "  {side:<6}{:>8.2}{:>10.0}{:>10.1}{:>11.1}{:>13.0}{:>10.0}",
            ready.made.time.as_secs_f64(),
            ready.made.peak_mib,
            mib(&ready.file)?,
            launch.as_secs_f64() * 1e3,
            work.time.as_secs_f64() * 1e3,
            work.peak_mib,
        );
    }
    Ok(())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn mib(file: &Path) -> Result<f64> {
    Ok(file.metadata()?.len() as f64 / f64::from(1 << 20))
}
