//! Makes a sample of every format, in its latest version.

use std::fs;
use std::path::Path;

use disk::Document;
use encryptor::Package;
use guest::{Shapes, Size, System};
use protocol::Major;
use protocol::authenticator::Body;
use protocol::wire::Codec;
use tdx::agent::{Plan, key_check};
use zerocopy::FromZeros;

use super::{KEY, RECIPIENT};
use crate::support::*;

const LASTING: &str = "--expires 40000d";
const PRINT: &str = r#"(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1) (data (i32.const 0) "\08\00\00\00\06\00\00\00wings\n")
  (func (export "_start") (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 16)))))"#;
const SCRATCH: &str =
    "logs run hello token example.wat print.wat data boot lib firmware enclaves moved.pkg";

#[test]
#[ignore = "it writes a new sample to target/tmp/sample"]
fn make_a_sample() {
    let sandbox = Sandbox::with_clock("--major 36500d --minor 3650d --machines 2 --enrol quote");
    sandbox.write("made.toml", fs::read(sandbox.clock_file()).unwrap());
    // The first machine is enrolled in custody, which outlasts any collateral, and has a file of TPM settings.
    sandbox.run("sandbox stop . machine-1").ok();
    let tpm = tpm_device::swtpm::Swtpm::start(&sandbox.dir.join("hardware/machine-1/tpm"));
    sandbox.init_host("machine-1", "--enrol custody").ok();
    drop(tpm);
    sandbox.write("machine-1/tpm.toml", "kind = \"tpm\"\nversion = 1\n\nowner_password = \"\"\n");
    sandbox.manufacture("enrol machine-1/enrolment.toml").ok();
    sandbox.manufacture("firmware 1 --like machine-1/enrolment.toml").ok();
    sandbox.run("sandbox start . machine-1").ok();

    pack_an_app(&sandbox);
    pack_a_guest(&sandbox);
    sandbox.write("print.wat", PRINT);
    let fleet = format!("{RECIPIENT} --for machine-2/card.toml");
    sandbox.run(&format!("pack print.wat {fleet} {KEY} {LASTING} -o wasi.pkg")).ok();
    sandbox.run("keygen hash.key --scheme hash-pq").ok();
    let hash_key = format!("--signing-key hash.key {LASTING}");
    sandbox.pack_example("add", &format!("{hash_key} --keep-warm"));
    fs::rename(sandbox.dir.join("add.pkg"), sandbox.dir.join("warm.pkg")).unwrap();
    sandbox.run(&format!("seal warm.pkg {RECIPIENT} {hash_key} -o call --export add -- 40 2")).ok();
    sandbox.pack_function("example.wat", "machine-1/packages/stored.pkg", &hash_key).ok();
    let export = "--recovery-key recovery.toml";
    sandbox.manufacture(&format!("backup {export} -o backup")).ok();
    let scope = "--provider provider/provider.toml --firmware 1 --epochs 1";
    sandbox.manufacture(&format!("delegate {export} {scope} -o delegation")).ok();
    sandbox.run("host reencrypt warm.pkg --host machine-1 -o moved.pkg").ok();
    sandbox.run("sandbox down .").ok();

    // A renewal that was cut off before its write.
    let (path, old, new) =
        ("packages/cut-off.pkg", sandbox.read("warm.pkg"), sandbox.read("moved.pkg"));
    let mut files = sandbox.files(".");
    let note = Codec(format::RENEWAL).encode(&(path.as_bytes(), &old, new));
    files.push((sandbox.dir.join("machine-1/renewal"), note));
    files.push((sandbox.dir.join("machine-1").join(path), old));

    // A reserve is made when the next epoch's key is late.
    sandbox.pass_to(sandbox.manufacturer().schedule.end(Major(0)).minus(DAY));
    sandbox.run("sandbox start . machine-1").ok();
    let reserves = || sandbox.files("machine-1/reserves");
    wait_for("there is a reserve", || !reserves().is_empty());
    sandbox.run("sandbox down .").ok();
    files.extend(reserves());

    let sample = cache().join("sample");
    let _ = fs::remove_dir_all(&sample);
    for (path, bytes) in files {
        let name = path.strip_prefix(&sandbox.dir).unwrap();
        if is_wanted(name) && !bytes.is_empty() {
            fs::create_dir_all(sample.join(name).parent().unwrap()).unwrap();
            fs::write(sample.join(name), bytes).unwrap();
        }
    }
}

/// Of the enclaves, only the one that the function packages name.
fn is_wanted(name: &Path) -> bool {
    name.to_string_lossy().starts_with("machine-1/enclaves/function-")
        || !SCRATCH.split(' ').any(|scratch| name.starts_with(scratch))
            && name
                .extension()
                .is_none_or(|end| !["enclave", "log", "sqlite-shm"].iter().any(|it| end == *it))
            && !name.ends_with("ballast")
            && name != Path::new("machine-1/machine.quote")
}

/// The probe, with all that it reads and writes.
fn pack_an_app(sandbox: &Sandbox) {
    sandbox.write("developer.pem", DEVELOPER.to_pem());
    sandbox.run(&format!("app new -o app.key --public app.toml {KEY}")).ok();
    fs::create_dir(sandbox.dir.join("data")).unwrap();
    sandbox.write("data/poem", "wings");
    let contents = "--secret token=token --dir data::/data --env RIDER=B";
    sandbox.pack(
        &PROBE,
        "app.pkg",
        &format!("--app app.key {KEY} {LASTING} {contents} --post-quantum"),
    );
    sandbox.pack_volume("data.vol", LASTING).ok();
    sandbox.count("app.pkg", "state").ok();
    for (seal, input, job, result) in [
        ("app.pkg --app app.key", "input", "sealed-echo", "result"),
        ("--to app.toml --reply-key reply.key", "request", "request-echo", "reply"),
    ] {
        sandbox.run(&format!("seal {seal} {RECIPIENT} {LASTING} -i token -o {input}")).ok();
        sandbox.write(result, sandbox.feed("app.pkg", job, input).ok().0.stdout);
    }
    let receipt = sandbox.run("run app.pkg --host machine-1 -- receipt Pegasus 42").ok();
    sandbox.write("receipt", receipt.0.stdout);
    let mut verify =
        bellerophon(&sandbox.dir, "verify app.pkg --app app.key -o disclosure.toml --program");
    finish(verify.arg(&*PROBE), b"").ok();
}

/// A real one has 20 MiB of disk at the least, in formats that are not ours. This has one blank block.
fn pack_a_guest(sandbox: &Sandbox) {
    sandbox.with_a_mock_system();
    let (at, size) = (|name| sandbox.dir.join(name), Size { memory_mib: 1024, cpus: 1 });
    let system = System::load(&at("firmware"), &at("boot/vmlinuz"), None, size).unwrap();
    let (shapes, mut package) = (Shapes::emulated(&system), Forgery::new(sandbox));
    shapes.save(&at("shapes.toml")).unwrap();
    let plan = Plan { key_check: key_check(&package.key), is_emulated: 1, ..Plan::new_zeroed() };
    let boot = system.boot(images::AGENT, &plan).unwrap();
    let policy = boot.policy(shapes.of(&system).unwrap()).unwrap();
    package.seal(sandbox, &Body::for_guest(&package.key, policy, plan.purpose()));
    let (disk, mut bytes) = (tempfile::tempfile().unwrap(), Vec::new());
    disk.set_len(4096).unwrap();
    Package::write_head(&mut bytes, &package.authenticator).unwrap();
    boot.write(&disk, &mut bytes).unwrap();
    sandbox.write("vm.pkg", bytes);
    // It has a link out of the sandbox.
    fs::remove_dir_all(at("root")).unwrap();
}
