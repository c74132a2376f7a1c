//! What users stored with an earlier version still opens: see `tests/samples/README.md`.

use std::fs;

use crate::support::*;

const RECIPIENT: &str = "--manufacturer manufacturer.toml --for machine-1/card.toml";
const KEY: &str = "--signing-key developer.pem";

#[test]
fn every_stored_sample_opens() {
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

#[test]
#[ignore = "it writes a new sample to target/tmp/sample"]
fn make_a_sample() {
    let sandbox = Sandbox::up("--major 36500d --minor 3650d");
    sandbox.write("developer.pem", DEVELOPER.to_pem());
    let lasting = format!("{KEY} --expires 32000d");
    sandbox.pack_hello("machine-1/card.toml", "hello.pkg", &lasting).ok();
    sandbox.pack_example("add", &lasting);
    sandbox.run(&format!("seal add.pkg {RECIPIENT} {lasting} -o call --export add -- 40 2")).ok();
    let result = sandbox.run("function invoke add.pkg --host machine-1 --sealed call").ok();
    sandbox.write("result", result.0.stdout);
    sandbox.run("keygen hash.key --scheme hash").ok();
    sandbox
        .pack_hello("machine-1/card.toml", "hash.pkg", "--signing-key hash.key --expires 32000d")
        .ok();
    sandbox.pack(&PROBE, "probe.pkg", KEY);
    let receipt = sandbox.run("run probe.pkg --host machine-1 -- receipt Pegasus 42").ok();
    sandbox.write("receipt", receipt.0.stdout);
    let probe = sandbox.run("inspect probe.pkg --json").ok().json();
    sandbox.write("receipt.mrenclave", probe["mrenclave"].as_str().unwrap());
    let export = "--dir manufacturer --recovery-key recovery.toml";
    sandbox.run(&format!("manufacturer backup {export} -o backup")).ok();
    let scope = "--provider provider/provider.toml --firmware 1 --epochs 1";
    sandbox.run(&format!("manufacturer delegate {export} {scope} -o delegation")).ok();
    sandbox.run("sandbox down .").ok();

    let sample = cache().join("sample");
    let _ = fs::remove_dir_all(&sample);
    for (path, bytes) in sandbox.files(".") {
        let name = path.strip_prefix(&sandbox.dir).unwrap();
        let unwanted = [
            "logs",
            "hello",
            "token",
            "example.wat",
            "probe.pkg",
            "enclaves",
            "machine-1/enclaves",
        ];
        if name.to_string_lossy().starts_with("machine-1/enclaves/function-")
            || !bytes.is_empty() && !unwanted.iter().any(|it| name.starts_with(it))
        {
            fs::create_dir_all(sample.join(name).parent().unwrap()).unwrap();
            fs::write(sample.join(name), bytes).unwrap();
        }
    }
}
