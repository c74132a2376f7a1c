//! The programs, and what each is asked to do. What they write goes under `scratch`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use real::{Guest, recipes};
use toolchain::stdout;

pub struct Case {
    pub guest: Guest,
    /// Arguments with which it starts, and does as little as it can.
    pub trivial: &'static [&'static str],
    pub workload: &'static [&'static str],
    /// The workload's exit status, so that two failures do not pass as the same result.
    pub code: i32,
}

pub fn sqlite(scratch: &Path) -> Result<Case> {
    const QUERIES: &str = include_str!("../../../workloads/queries.sql");
    let (built, data) = (recipes::sqlite()?, scratch.join("shop"));
    fs::create_dir(&data)?;
    let schema = include_str!("../../../workloads/shop.sql");
    stdout(Command::new(built.join("sqlite")).arg(data.join("shop.db")).arg(schema))?;
    Ok(Case {
        guest: Guest::new(built.join("sqlite.wasm")).dir(&data, "/data"),
        trivial: &["/data/shop.db", "SELECT 1"],
        workload: &["-bail", "/data/shop.db", QUERIES],
        code: 0,
    })
}

pub fn go(scratch: &Path) -> Result<Case> {
    let (module, data) = (scratch.join("report.wasm"), scratch.join("orders"));
    let mut build = Command::new("go");
    build.envs([("GOOS", "wasip1"), ("GOARCH", "wasm")]).args(["build", "-o"]).arg(&module);
    stdout(build.arg(workloads().join("report.go")))?;
    fs::create_dir(&data)?;
    fs::copy(workloads().join("orders/orders.json"), data.join("orders.json"))?;
    let guest = Guest::new(module).dir(&data, "/data");
    Ok(Case { guest, trivial: &[], workload: &["/data"], code: 4 })
}

pub fn python() -> Result<Case> {
    let built = recipes::python()?;
    let guest = Guest::new(built.join("python.wasm"))
        .dir(&built.join("home"), "/python")
        .dir(&workloads().join("orders"), "/data")
        .env("PYTHONHOME", "/python");
    let workload = &["/data/report.py", "/data/orders.json"];
    Ok(Case { guest, trivial: &["-c", "pass"], workload, code: 3 })
}

pub fn large(scratch: &Path) -> Result<Case> {
    let module = scratch.join("large.wasm");
    fs::write(&module, crate::large::module())?;
    Ok(Case { guest: Guest::new(module), trivial: &[], workload: &[], code: 0 })
}

fn workloads() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads")
}
