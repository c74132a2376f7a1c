//! `dev` and `test`, which need no sandbox, card or key.

use std::fs;
use std::path::Path;

use image::Claims;
use platform::emulator::{Emulator, Fuses};

use crate::support::*;

const CRATE: &str = "tests/programs/trouble";

fn command(subcommand: &str, program: &Path, words: &str, input: &[u8]) -> Outcome {
    let (home, mut command) = (tempfile::tempdir().unwrap(), bellerophon(&root(), subcommand));
    command.env("XDG_CONFIG_HOME", home.path()).env("CARGO_TARGET_DIR", cache().join("programs"));
    let outcome = finish(command.arg(program).args(words.split_whitespace()), input);
    assert_eq!(home.path().read_dir().unwrap().count(), 0, "it must make no key");
    outcome
}

fn dev(words: &str) -> Outcome {
    command("dev", CRATE.as_ref(), words, b"")
}

/// `FILE:LINE` of the line that ends with the comment `mark`.
fn place(file: &str, mark: &str) -> String {
    let source = fs::read_to_string(root().join(file)).unwrap();
    let line = source.lines().position(|line| line.ends_with(&format!("// {mark}"))).unwrap();
    format!("{}:{}\n", file.rsplit('/').next().unwrap(), line + 1)
}

#[track_caller]
fn says_in_order(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("expected {part:?} in: {text}")).1
    });
}

#[test]
fn a_panic_or_a_fault_shows_its_message_line_and_backtrace() {
    let at = |mark| place(&format!("{CRATE}/src/main.rs"), mark);
    let said = dev("-- panic").fails(1, "exited with status 101");
    says_in_order(&said, &["7 is odd", "backtrace", "trouble::halve", &at("ODD"), "trouble::main"]);
    let said = dev("-- panic-in-thread").ok().0.stderr;
    says_in_order(&said, &["9 is odd", "trouble::halve", &at("ODD")]);
    let said = dev("-- stray").fails(1, "did not finish");
    says_in_order(&said, &["thread 1", "forbidden memory", "trouble::stray_write", &at("STRAY")]);
    assert!(!dev("-- exit").fails(1, "exited with status 42").contains("backtrace"));
}

#[test]
fn what_runs_out_is_named_with_its_flag_and_the_manifest_gives_sizes() {
    says_in_order(&dev("-- heap").fails(1, "8388608 bytes"), &["trouble::main", "raise --heap"]);
    assert_eq!(dev("--heap 16MiB -- heap").ok().text(), "8388608\n");
    let crowded = dev("-- threads").ok();
    assert!(crowded.text() == "2\n" && crowded.0.stderr.contains("raise --threads"));
    says_in_order(&dev("-- recurse").fails(1, "overflowed"), &["descend", "raise --stack"]);
}

#[test]
fn a_wasi_program_s_trap_shows_its_line_and_what_it_lacks_is_named() {
    let dev = |words: &str| command("dev", &TOOL, words, b"");
    let (stray, line) = (dev("-- past-the-end 0"), place("tests/programs/wasi/tool.c", "STRAY"));
    assert_eq!((stray.status, &stray.stdout[..]), (1, &b"before\n"[..]));
    says_in_order(&stray.stderr, &["out of bounds", "stray_read", &line, "main", "tool.c:"]);
    says_in_order(&dev("-- recurse").fails(1, "stack exhausted"), &["descend", "raise --stack"]);
    dev("-- exit 7").fails(1, "exited with status 7");
    for (job, lack) in [("grow", "heap is exhausted"), ("fill /big", "written files")] {
        let done = dev(&format!("--heap 2MiB --dir {CRATE}/src::/ -- {job}")).ok();
        says_in_order(&done.0.stderr, &[lack, "raise --heap"]);
    }
}

#[test]
fn secrets_and_files_are_as_packed_and_what_needs_a_key_says_that_it_has_none() {
    let given = dev(&format!("--secret s=/dev/null --dir {CRATE}/src::/ --env V=1 -- given")).ok();
    assert_eq!(given.text(), "Some(0) [\"main.rs\"] Some(\"1\")\n");
    let sealed = command("dev", CRATE.as_ref(), "-- sealed", b"in clear\n").ok();
    says_in_order(sealed.text(), &["NOT SEALED", "in clear\n", "NOT A RECEIPT", "result"]);
}

#[test]
fn a_package_reveals_none_of_it_and_takes_the_manifest_s_sizes() {
    let (sandbox, elf) = (Sandbox::up(""), build(CRATE));
    says_in_order(&command("dev", &elf, "-- panic", b"").fails(1, "7 is odd"), &["halve"]);
    sandbox.pack(&elf, "it.pkg", "");
    let run = |job: &str| sandbox.run(&format!("run it.pkg --host machine-1 -- {job}"));
    let said = ["panic", "exit", "heap"].map(|job| run(job).fails(1, "the program failed"));
    assert!(said.iter().all(|it| *it == said[0] && !it.contains("odd")), "{said:?}");
    assert_eq!(run("threads").ok().text(), "2\n");
    let mut sealed = bellerophon(&sandbox.dir, "run it.pkg --host machine-1 -- sealed");
    finish(&mut sealed, b"in clear, and long enough for a header\n").fails(3, "was refused");
}

#[test]
fn the_stand_ins_need_both_the_mark_and_a_debug_enclave() {
    let elf = fs::read(&*PROBE).unwrap();
    let program = developer::Program::new(&elf).unwrap();
    let marked = program.for_development().unwrap().0;
    let (plain, mut debug) = (Claims::default(), Claims::default());
    debug.attributes.flags |= sgx_isa::AttributesFlags::DEBUG;
    let unmarked = image::Program::parse(&elf, sizes()).unwrap();
    let unmarked = unmarked.image(sdk::table::encode(&[("a", b"b")])).unwrap();
    let cpu = Emulator::new(Fuses::generate([0; 16]));
    let echoes =
        [(marked.clone(), debug), (marked, plain), (unmarked, debug)].map(|(image, claims)| {
            contains(
                &run_plain(&cpu, &DEVELOPER.sign(image, claims), "sealed-echo", b"clear").1,
                b"clear",
            )
        });
    assert_eq!(echoes, [true, false, false]);
}

#[test]
fn a_crate_s_tests_run_in_an_enclave() {
    let test = |words: &str| command("test", CRATE.as_ref(), words, b"");
    assert!(test("--env V=1").ok().text().contains("2 passed; 0 failed; 1 ignored"));
    let failed = test("-- --ignored");
    assert!(failed.status == 1 && failed.stderr.contains("tests failed in trouble"), "{failed:?}");
    says_in_order(str::from_utf8(&failed.stdout).unwrap(), &["main.rs:", "5 is odd", "1 failed"]);
}
