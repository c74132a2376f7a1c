//! Our layouts and signatures, against other people's tools.

use std::fs;
use std::process::Command;

use image::{Elf, Program, Sizes};
use sha2::{Digest, Sha256};

use crate::support::*;

#[test]
fn mrenclave_equals_the_one_from_fortanix_s_tool() {
    let Some(tool) = std::env::var_os("FTXSGX_ELF2SGXS") else {
        return eprintln!(
            "skipped: `cargo xtask test` builds ftxsgx-elf2sgxs and names it in FTXSGX_ELF2SGXS"
        );
    };
    let scratch = tempfile::tempdir().unwrap();
    let sgxs = scratch.path().join("theirs.sgxs");
    for (elf, heap, stack, threads) in
        [(&*ORDINARY, 0x200_0000, 0x4_0000, 5), (&*PROBE, 0x1_3000, 0x1_1000, 1)]
    {
        let sizes =
            format!("--heap-size {heap} --stack-size {stack} --threads {threads} --ssaframesize 1");
        finish(Command::new(&tool).arg(elf).args(sizes.split(' ')).arg("--output").arg(&sgxs), b"")
            .ok();
        let elf = fs::read(elf).unwrap();
        let ours = Program::parse(&elf, Sizes::new(heap, stack, threads).unwrap())
            .unwrap()
            .image(Vec::new());
        assert_eq!(ours.unwrap().mrenclave()[..], Sha256::digest(fs::read(&sgxs).unwrap())[..]);
    }
}

#[test]
fn real_sigstructs_give_their_expected_values() {
    let dir = root().join("../shared/data/sigstructs");
    let Ok(table) = fs::read_to_string(dir.join("README.md")) else {
        return eprintln!("skipped: the real SIGSTRUCTs are not beside the checkout");
    };
    let scratch = tempfile::tempdir().unwrap();
    let inspect = |bytes: &[u8]| {
        fs::write(scratch.path().join("file"), bytes).unwrap();
        finish(&mut bellerophon(scratch.path(), "inspect file --json"), b"").ok().json()
    };
    let rows: Vec<Vec<&str>> = table
        .lines()
        .filter(|line| line.contains(".sigstruct"))
        .map(|line| line.split('|').map(str::trim).collect())
        .collect();
    assert_eq!(rows.len(), 5);
    for row in rows {
        let bytes = fs::read(dir.join(row[1])).unwrap();
        let found = inspect(&bytes);
        let text = |key: &str| found[key].to_string().replace('"', "");
        assert_eq!(["mrsigner", "mrenclave", "product", "version"].map(text), row[2..6]);
        assert_eq!(found["signature_valid"], true);
        // The signature, q1, q2 and MRENCLAVE, at both ends.
        for at in [516, 899, 1040, 1423, 1424, 1807, 960, 991] {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            assert_eq!(inspect(&changed)["signature_valid"], false, "{} at {at}", row[1]);
        }
    }
}

#[test]
fn no_enclave_of_ours_has_an_instruction_that_faults_on_hardware() {
    let found = |elf: &[u8]| Vec::from_iter(Elf::parse(elf).unwrap().illegal_instructions());
    for (name, elf) in images::ARCHITECTURAL.into_iter().chain([
        ("stub", images::STUB),
        ("function", images::FUNCTION),
        ("receipt", images::RECEIPT),
        ("wasi-runtime", images::WASI_RUNTIME),
        ("hello", images::HELLO),
    ]) {
        assert_eq!(found(elf), [""; 0], "{name}");
    }
    assert_eq!(found(&fs::read(&*PROBE).unwrap()), ["SYSCALL"]);
}

/// Such a path would make each builder's MRENCLAVE another.
#[test]
fn no_enclave_has_a_path_of_cargo_s_registries() {
    for (name, elf) in images::ARCHITECTURAL.into_iter().chain([("function", images::FUNCTION)]) {
        assert!(!contains(elf, b"/registry/src/"), "{name}");
    }
}
