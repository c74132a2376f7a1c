//! The checks that take too long for every change: fuzzing and mutation.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use toolchain::run;

use crate::{cargo, programs, root, target_dir};

const HOST: &str = "x86_64-unknown-linux-gnu";
/// What libFuzzer needs, on a stable compiler.
const COVERAGE: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares -Cdebug-assertions -Coverflow-checks";

/// The mutants that change a comparison or a condition, or have a whole check pass.
const CHECKS: &str = r"replace (==|!=|&&|\|\||<|>|<=|>=) with|delete !|match guard|-> bool with|-> Result<\(\).* with Ok";
/// What an enclave links, and the libraries that hold the roles' own checks.
const CRATES: [&str; 19] = [
    "certificates",
    "developer",
    "launch",
    "manufacturer",
    "format",
    "hases",
    "hibe",
    "keystore",
    "protocol",
    "quotes",
    "receipt",
    "sdk",
    "sealed",
    "surname",
    "tpm",
    "tree",
    "unlock",
    "wasi",
    "wasm",
];

/// Fuzzes each of `formats`, or all, in turn. It starts from the vectors and what earlier runs kept.
pub fn fuzz(seconds: &str, formats: &[&str]) -> Result<()> {
    let seconds: u32 = seconds.parse().context("give the seconds for each format")?;
    let (dir, vectors) = (target_dir().join("fuzz"), root().join("tests/vectors"));
    let mut build = cargo("build");
    build.args(["--release", "--locked", "--package=bellerophon-formats", "--target", HOST]);
    build.arg("--features=fuzz,libfuzzer-sys/link_libfuzzer").env("RUSTFLAGS", COVERAGE);
    run(build.arg("--target-dir").arg(&dir))?;

    let folders = vectors.read_dir()?.flatten().filter(|entry| entry.path().is_dir());
    let all = folders.map(|entry| entry.file_name().display().to_string());
    let named = formats.iter().map(|format| format.to_string());
    for format in named.chain(all.filter(|_| formats.is_empty())) {
        let corpus = dir.join("corpus").join(&format);
        fs::create_dir_all(&corpus)?;
        eprintln!("Fuzzing {format}.");
        let mut fuzzer = Command::new(dir.join(HOST).join("release/fuzz"));
        fuzzer.current_dir(&dir).env("FORMAT", &format).arg(format!("-max_total_time={seconds}"));
        fuzzer.args(["-verbosity=0", "-print_final_stats=1", "-timeout=10", "-malloc_limit_mb=64"]);
        run(fuzzer.args([corpus, vectors.join(&format)]))
            .with_context(|| format!("any input that failed is in {}", dir.display()))?;
    }
    Ok(())
}

/// Changes each check in trusted code, in place, to see whether a test notices.
pub fn mutants(options: &[&str]) -> Result<()> {
    let program = programs::cargo_mutants()?;
    let mutate = |workspace: &str, packages: &[String]| {
        let mut mutants = Command::new(&program);
        mutants.current_dir(root().join(workspace)).args(["mutants", "--in-place", "--re", CHECKS]);
        mutants.args(["--baseline=skip", "--timeout=180", "--no-shuffle", "--output"]);
        mutants.arg(target_dir().join("mutants").join(workspace)).args(packages).args(options);
        fs::create_dir_all(target_dir().join("mutants").join(workspace))?;
        run(mutants.env("CARGO", root().join("tools/xtask/cargo-for-mutants")))
    };
    let crates = mutate("crates", &CRATES.map(|name| format!("--package=bellerophon-{name}")));
    mutate("enclaves", &["--workspace".into()]).and(crates)
}
