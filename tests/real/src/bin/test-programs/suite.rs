//! The `wasm32-wasip1` tests of WebAssembly/wasi-testsuite.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use real::Guest;
use serde::Deserialize;

use crate::sandbox::Sandbox;

const MUST_PASS: usize = 70;
const SECONDS: u32 = 60;

/// The JSON file beside a module. A key that we would ignore might be an expectation.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Test {
    root: Option<PathBuf>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    exit_code: i32,
    stdout: Option<String>,
}

pub fn run(checkout: &Path, sandbox: &Sandbox) -> Result<()> {
    let modules = modules(checkout)
        .context("SUITE_DIR must be a checkout of wasi-testsuite's prod/testsuite-base")?;
    let mut passed = 0;
    for module in &modules {
        match test(module, sandbox) {
            Ok(()) => passed += 1,
            Err(error) => println!("{}: {error:#}", module.strip_prefix(checkout)?.display()),
        }
    }
    println!("suite: {passed} of {}", modules.len());
    ensure!(passed >= MUST_PASS, "at least {MUST_PASS} must pass");
    Ok(())
}

fn modules(checkout: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for language in checkout.join("tests").read_dir()? {
        let dir = language?.path().join("testsuite/wasm32-wasip1");
        if dir.is_dir() {
            for entry in dir.read_dir()? {
                found.push(entry?.path());
            }
        }
    }
    found.retain(|path| path.extension().is_some_and(|it| it == "wasm"));
    found.sort();
    ensure!(!found.is_empty(), "it has no modules");
    Ok(found)
}

fn test(module: &Path, sandbox: &Sandbox) -> Result<()> {
    let json = module.with_extension("json");
    let test =
        if json.exists() { serde_json::from_slice(&fs::read(json)?)? } else { Test::default() };
    let mut guest = Guest::new(module.into());
    if let Some(root) = &test.root {
        guest = guest.dir(&module.with_file_name(root), "/");
    }
    for (name, value) in &test.env {
        guest = guest.env(name, value);
    }
    let ended = sandbox.pack(&guest)?.run_for(SECONDS, &test.args)?.with_code(test.exit_code)?;
    if let Some(expected) = test.stdout {
        ended.with_stdout(expected.as_bytes())?;
    }
    Ok(())
}
