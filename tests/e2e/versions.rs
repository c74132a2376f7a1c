//! A file from a newer Bellerophon is named as such, and left as it is. `docs/formats.md` has the offsets.

use std::collections::BTreeSet;
use std::fs;

use encryptor::Package;

use crate::support::*;

/// Where a version follows a mark.
const AFTER_MARK: usize = 8;
/// Where a package's authenticator starts.
const AUTHENTICATOR: usize = 16;

const RUN: &str = "run hello.pkg --host machine-1";
const STATUS: &str = "host status --host machine-1";
const OPEN: &str = "open add.pkg result --answers call --signing-key developer.pem";
const BACKUP: &str = "manufacturer backup --dir manufacturer --recovery-key recovery.toml -o x";
const RESTORE: &str = "manufacturer restore backup --dir new --recovery-key recovery.toml --tpm hardware/manufacturer/tpm";

/// While `file` holds `newer`, each of `commands` says so of `format`.
fn assert_newer(sandbox: &Sandbox, file: &str, newer: &[u8], format: &str, commands: &[&str]) {
    let stored = sandbox.read(file);
    sandbox.write(file, newer);
    for words in commands {
        println!("{format} in {file}: {words}");
        let said = format!("{file} was made by a newer Bellerophon ({format}, version ");
        sandbox.run(words).fails(2, &said);
        assert!(sandbox.read(file) == newer);
    }
    sandbox.write(file, stored);
}

#[test]
fn each_binary_format_knows_a_newer_version() {
    let sandbox = Sandbox::sample();
    let payload = |file: &str| {
        let length = Package::parse(&sandbox.read(file)).unwrap().authenticator.len();
        AUTHENTICATOR + length + AFTER_MARK
    };
    let enclave = format!("machine-1/enclaves/{}.enclave", sandbox.function_enclave());
    let invoke = "function invoke add.pkg --host machine-1 --export add";
    let verify =
        "receipt verify receipt --manufacturer manufacturer.toml --package hello.pkg --nonce n";
    let (launching, hosting) =
        (["inspect hello.pkg", RUN], [STATUS, "host serve --host machine-1"]);
    let inspect_enclave = format!("inspect {enclave}");
    let cases: [(&str, usize, format::Format, &[&str]); _] = [
        ("hello.pkg", AFTER_MARK, format::PACKAGE, &launching),
        ("hello.pkg", AUTHENTICATOR, format::AUTHENTICATOR, &launching),
        ("hello.pkg", payload("hello.pkg"), format::IMAGE, &launching),
        ("add.pkg", payload("add.pkg"), format::WORKLOAD, &["inspect add.pkg", invoke]),
        ("call", payload("call"), format::INPUT, &["inspect call", OPEN]),
        ("result", AFTER_MARK, format::RESULT, &[OPEN]),
        ("receipt", AFTER_MARK, format::RECEIPT, &[verify]),
        (&enclave, AFTER_MARK, format::IMAGE, &[&inspect_enclave]),
        ("manufacturer/keys.sealed", AFTER_MARK, format::VAULT, &[BACKUP]),
        ("backup", AFTER_MARK, format::BUNDLE, &[RESTORE]),
        ("machine-1/keystore/anchor", 0, format::ANCHOR, &hosting),
        ("machine-1/keystore/keys-0", 0, format::KEYSTORE, &hosting),
        ("machine-1/keystore/keys-1", 0, format::KEYSTORE, &hosting),
    ];
    let keystore = || BTreeSet::from_iter(sandbox.files("machine-1/keystore"));
    let before = keystore();
    for (file, at, format, commands) in cases {
        let mut newer = sandbox.read(file);
        newer[at] = format.latest.0 + 1;
        assert_newer(&sandbox, file, &newer, format.name, commands);
    }
    assert!(keystore() == before);
}

#[test]
fn each_document_knows_a_newer_version() {
    let sandbox = Sandbox::sample();
    let remove = "provider remove machine-1/card.toml --dir provider";
    let level = "manufacturer firmware 1 --like machine-1/enrolment.toml --dir manufacturer";
    for (file, kind, words) in [
        ("machine-1/card.toml", "card", "inspect machine-1/card.toml"),
        ("manufacturer.toml", "manufacturer", "inspect manufacturer.toml"),
        ("hash.key", "hash key", "inspect hash.key"),
        ("machine-1/enrolment.toml", "enrolment", level),
        ("machine-1/host.toml", "host", STATUS),
        ("hardware/machine-1/fuses.toml", "fuses", RUN),
        ("provider/provider-key.toml", "provider key", remove),
        ("manufacturer/server.toml", "server", BACKUP),
        ("recovery.toml", "recovery key", RESTORE),
        ("sandbox.toml", "sandbox", "sandbox down ."),
    ] {
        let next = format!("version = {}", if kind == "card" { 3 } else { 2 });
        let newer = String::from_utf8(sandbox.read(file)).unwrap().replace("version = 1", &next);
        assert_newer(&sandbox, file, newer.as_bytes(), kind, &[words]);
    }

    let record = fs::read_to_string(root().join("tests/e2e/machines/ice-lake-xeon.json")).unwrap();
    sandbox.write("record.json", &record);
    let newer = record.replace(r#""version": 1"#, r#""version": 2"#);
    assert_newer(
        &sandbox,
        "record.json",
        newer.as_bytes(),
        "doctor's record",
        &["doctor --from record.json"],
    );
}
