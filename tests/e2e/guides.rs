//! The manual's commands, run as they stand, from a folder that has only the examples.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use crate::support::*;

/// Whatever a guide that fails has left running.
const CLEAN_UP: &str = r#"trap 'set +ex; kill $(jobs -p) 2>/dev/null; for it in cloud maker; do bellerophon sandbox down $it 2>/dev/null; done; wait' EXIT"#;

/// Runs each `sh` block but those for the checkout, and checks each `# prints:`.
fn follow(page: &str) {
    // The guides use the default ports.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let text = fs::read_to_string(root().join(page)).unwrap();
    let blocks = text.split("```sh\n").skip(1).map(|block| block.split_once("```").unwrap().0);
    let script: String = blocks.filter(|block| !block.starts_with("cargo ")).collect();

    let (dir, program) =
        (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_BIN_EXE_bellerophon")));
    let path = format!("{}:{}", program.parent().unwrap().display(), env::var("PATH").unwrap());
    std::os::unix::fs::symlink(root().join("examples"), dir.path().join("examples")).unwrap();
    let mut shell = Command::new("timeout");
    let script = format!("{CLEAN_UP}\n{script}");
    shell.args(["600", "bash", "-exo", "pipefail", "-c", &script]).current_dir(&dir);
    shell.env("PATH", path).env("XDG_CONFIG_HOME", dir.path());
    let done = finish(shell.env("CARGO_TARGET_DIR", cache().join("programs")), b"").ok();

    let mut printed = done.text().lines();
    let promises: Vec<_> =
        script.lines().filter_map(|line| line.split_once("# prints: ")).collect();
    assert!(!promises.is_empty());
    for (command, promised) in promises {
        assert!(printed.any(|line| line == promised), "{command}\n{}", done.text());
    }
}

#[test]
fn the_readme() {
    follow("README.md");
}

#[test]
fn the_developer_s_guide() {
    follow("docs/developers.md");
}

#[test]
fn the_guide_to_the_second_key() {
    follow("docs/second-key.md");
}

#[test]
fn the_guide_to_programs() {
    follow("docs/programs.md");
}

#[test]
fn the_guide_to_functions() {
    follow("docs/functions.md");
}

#[test]
fn the_guide_to_receipts() {
    follow("docs/receipts.md");
}

#[test]
fn the_guide_to_surnames() {
    follow("docs/surnames.md");
}

#[test]
fn the_oracle_s_readme() {
    follow("examples/oracle/README.md");
}

#[test]
fn the_operator_s_guide() {
    follow("docs/operators.md");
}

#[test]
fn the_manufacturer_s_guide() {
    follow("docs/manufacturers.md");
}

#[test]
fn the_guide_to_services() {
    follow("docs/services.md");
}

#[test]
fn the_guide_to_rented_servers() {
    follow("docs/rented-servers.md");
}
