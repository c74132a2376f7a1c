//! What users stored with an earlier version still opens: see `tests/samples/README.md`.

mod making;

use std::fs;

use encryptor::Package;

use crate::support::*;

const RECIPIENT: &str = "--manufacturer manufacturer.toml --for machine-1/card.toml";
const KEY: &str = "--signing-key developer.pem";

#[test]
fn every_sample_of_the_first_release_opens() {
    let sandbox = Sandbox::sample();

    // The manufacturer's stored keys sign this version's enclaves.
    sandbox.run("sandbox start . server").ok();
    sandbox.run("manufacturer sign-enclaves --dir manufacturer -o machine-1/enclaves").ok();
    sandbox.run("sandbox stop . server").ok();

    // With no server, these are the stored keys.
    sandbox.run("sandbox start . machine-1").ok();
    sandbox.greets("hello.pkg", "machine-1");
    let fresh = sandbox.run("function invoke add.pkg --host machine-1 --sealed call").ok();
    sandbox.write("fresh", fresh.0.stdout);
    for result in ["result", "fresh"] {
        let opened = sandbox.run(&format!("open add.pkg {result} --answers call {KEY}"));
        assert_eq!(opened.ok().text(), "42\n");
    }
    let receipt = String::from_utf8(sandbox.read("receipt.mrenclave")).unwrap();
    let expected = format!("--mrenclave {receipt} --nonce Pegasus --since 2026-01-01");
    let verified =
        sandbox.run(&format!("receipt verify receipt --manufacturer manufacturer.toml {expected}"));
    assert_eq!(verified.ok().text(), "42");
    sandbox.write("hello", images::HELLO);
    sandbox.write("token", Sandbox::TOKEN);
    sandbox.pack_hello("machine-1/card.toml", "new.pkg", KEY).ok();
    sandbox.greets("new.pkg", "machine-1");
    sandbox.pack_hello("machine-1/card.toml", "new.pkg", "--signing-key hash.key").ok();
    let author =
        |package| sandbox.run(&format!("inspect {package} --json")).ok().json()["mrsigner"].take();
    assert_eq!(author("new.pkg"), author("hash.pkg"));
    sandbox.greets("hash.pkg", "machine-1");

    // The registry, the inventory and the membership.
    sandbox.run("sandbox up .").ok();
    sandbox.run("host provision --host machine-1").ok();
    sandbox.run("manufacturer enrol machine-1/enrolment.toml --dir manufacturer").ok();
    let tpm = "--tpm hardware/manufacturer/tpm/swtpm.sock --recovery-key recovery.toml";
    for bundle in ["backup", "delegation"] {
        sandbox.run(&format!("manufacturer restore {bundle} --dir from-{bundle} {tpm}")).ok();
    }
    sandbox.run("manufacturer delegate --dir from-backup --provider provider/provider.toml --firmware 1 --epochs 1 --recovery-key recovery.toml -o again").ok();
}

/// A copy of `tests/samples/2` with this version's enclaves, at the time when it was made.
fn second_sample() -> Sandbox {
    let sandbox = Sandbox::copy_of("tests/samples/2");
    fs::rename(sandbox.dir.join("made.toml"), sandbox.clock_file()).unwrap();
    // The stored function enclave stays the published one.
    let published = sandbox.read("manufacturer/manufacturer.toml");
    sandbox.run("sandbox start . server").ok();
    sandbox.manufacture("sign-enclaves -o machine-1/enclaves").ok();
    sandbox.manufacture("sign-enclaves -o machine-2/enclaves").ok();
    sandbox.run("sandbox stop . server").ok();
    sandbox.write("manufacturer/manufacturer.toml", published);
    sandbox
}

#[test]
fn every_sample_of_the_second_release_opens() {
    let sandbox = second_sample();
    let epoch_of = |file: &str| Package::parse(&sandbox.read(file)).unwrap().header.major.0;
    let (stored, cut_off) = ("machine-1/packages/stored.pkg", "machine-1/packages/cut-off.pkg");
    assert_eq!([stored, cut_off].map(epoch_of), [0, 0]);

    // With no server, these are the stored keys.
    for host in ["machine-1", "machine-2"] {
        sandbox.run(&format!("sandbox start . {host}")).ok();
        assert_eq!(sandbox.run(&format!("run wasi.pkg --host {host}")).ok().text(), "wings\n");
    }
    assert_eq!(epoch_of(cut_off), 1, "the renewal is finished");
    let probe = |job: &str| sandbox.run(&format!("run app.pkg --host machine-1 -- {job}")).ok();
    assert_eq!(probe("secret token").text(), Sandbox::TOKEN);
    assert_eq!([probe("file /data/poem").text(), probe("variable RIDER").text()], ["wings", "B"]);
    assert_eq!(sandbox.read_volume("app.pkg", "data.vol", "poem").ok().text(), "wings");
    assert_eq!(sandbox.count("app.pkg", "state").ok().text(), "2");
    for (input, job, stored, key) in [
        ("input", "sealed-echo", "result", "app.pkg --answers input --app app.key"),
        ("request", "request-echo", "reply", "--reply-key reply.key"),
    ] {
        sandbox.write("fresh", sandbox.feed("app.pkg", job, input).ok().0.stdout);
        for result in [stored, "fresh"] {
            assert_eq!(sandbox.run(&format!("open {key} -i {result}")).ok().text(), Sandbox::TOKEN);
        }
    }
    let fresh = sandbox.run("function invoke warm.pkg --host machine-1 --sealed call").ok();
    sandbox.write("fresh", fresh.0.stdout);
    let opened = sandbox.run("open warm.pkg fresh --answers call --signing-key hash.key");
    assert_eq!(opened.ok().text(), "42\n");
    let expected = "--package app.pkg --nonce Pegasus --since 2026-01-01";
    let verified = format!("receipt verify receipt --manufacturer manufacturer.toml {expected}");
    assert_eq!(sandbox.run(&verified).ok().text(), "42");
    // Its key opens and its payload is whole, so it gets as far as looking for QEMU.
    let mut boot = bellerophon(&sandbox.dir, "vm run vm.pkg --host machine-1");
    finish(boot.env("PATH", ""), b"").fails(4, "is missing");
    sandbox.with_a_mock_system();
    let system = "--kernel boot/vmlinuz --firmware firmware --shapes shapes.toml";
    sandbox.run(&format!("vm pack root {system} {RECIPIENT} --post-quantum -o new -- tell")).ok();
    // Only the Bellerophon that packed it can lay it out again, so this stops at the comparison.
    sandbox.write("hello", images::HELLO);
    sandbox
        .run("verify app.pkg --program hello --disclosure disclosure.toml")
        .fails(3, "not that program");
    sandbox.write("token", Sandbox::TOKEN);
    sandbox
        .pack_hello("machine-1/card.toml", "new", &format!("{KEY} --app app.key --post-quantum"))
        .ok();
    sandbox.greets("new", "machine-1");
    sandbox
        .run(&format!("seal --to app.toml {RECIPIENT} --reply-key new.key -i token -o new"))
        .ok();

    // The registry with its quotes, vouchers and policies, and the provider's files.
    sandbox.run("sandbox up .").ok();
    for host in ["machine-1", "machine-2"] {
        let key = sandbox.second_key(host);
        fs::remove_file(sandbox.dir.join(host).join("card.toml")).unwrap();
        sandbox.run(&format!("host provision --host {host}")).ok();
        assert!(sandbox.second_key(host) == key);
    }
    sandbox.manufacture("enrol machine-1/enrolment.toml").ok();
    let tpm = "--tpm hardware/manufacturer/tpm/swtpm.sock --recovery-key recovery.toml";
    for bundle in ["backup", "delegation"] {
        sandbox.run(&format!("manufacturer restore {bundle} --dir from-{bundle} {tpm}")).ok();
    }

    // With the first epoch's keys gone, only its reserve saves the stored package.
    sandbox.run("sandbox stop . machine-1").ok();
    fs::remove_dir_all(sandbox.dir.join("machine-1/keystore")).unwrap();
    sandbox.pass_to(sandbox.manufacturer().schedule.start(protocol::Major(1)));
    sandbox.run("sandbox start . machine-1").ok();
    wait_for("it has its next authenticator", || epoch_of(stored) == 1);
    let sum =
        sandbox.run(&format!("function invoke {stored} --host machine-1 --export add -- 1 2"));
    assert_eq!(sum.ok().text(), "3\n");
}

#[test]
fn the_latest_sample_has_every_kind_of_document() {
    let (sample, formats) =
        (Sandbox::copy_of("tests/samples/2"), include_str!("../../docs/formats.md"));
    let rows = formats.split_once("\n## Documents").unwrap().1.lines();
    let kinds = Vec::from_iter(rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next()));
    assert!(kinds.len() > 20);
    let files = sample.files(".");
    for kind in &kinds[1..] {
        let line = format!("kind = {kind:?}");
        assert!(files.iter().any(|(_, bytes)| contains(bytes, line.as_bytes())), "{kind}");
    }
}
