//! The programs that stand for other people's projects.
//!
//! `cargo xtask lint` builds each as such a project, from its own manifest. Here the same sources
//! are programs of this crate, so that running them needs no second build of every dependency.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use testbed::Machine;
use toolchain::Toolchain;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

#[track_caller]
fn assert_ends(output: &Output, status: i32, said: &str) {
    let all = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
    assert_eq!((output.status.code(), &all[..]), (Some(status), said));
}

#[test]
fn a_program_written_against_the_first_release_runs() {
    let scratch = tempfile::tempdir().unwrap();
    let mut program = Command::new(env!("CARGO_BIN_EXE_first-release"));
    program.current_dir(&scratch).arg(root().join("tests/samples/1"));
    assert_ends(&program.output().unwrap(), 0, "CPU fdfa17406e338764a2c1f4a77bb6bb41\n");
}

#[test]
fn the_round_trip_example_opens_its_answer_and_tells_one_refusal_from_another() {
    let mut build = Toolchain::set_up().unwrap().cargo("build", &root().join("tests/programs"));
    build.args(["--locked", "--package=guess", "--target-dir"]);
    build.arg(Path::new(env!("CARGO_TARGET_TMPDIR")).join("programs"));
    let elf = toolchain::executables(&mut build).unwrap().remove(0);
    let machine = Machine::start();
    let card = fs::read_to_string(machine.dir().join("card.toml")).unwrap();
    fs::write(machine.dir().join("other.toml"), card.replace("cpu = \"fd", "cpu = \"00")).unwrap();
    let run = |args: &[&str]| {
        let mut example = Command::new(env!("CARGO_BIN_EXE_round-trip"));
        example.current_dir(machine.dir()).arg(&elf).arg(".").args(args).output().unwrap()
    };
    assert_ends(&run(&["card.toml"]), 0, "right\n");
    assert_ends(&run(&["other.toml"]), 3, "refused: another machine\n");
    machine.pass_years(30);
    assert_ends(&run(&["card.toml"]), 3, "refused: expired\n");
}
