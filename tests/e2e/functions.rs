//! Encrypted WebAssembly in the function enclave.

use std::fs;
use std::process::Command;

use encryptor::Package;
use image::{Claims, Image, Program, SignedImage, Sizes};
use launch::request::Unlock;
use launch::{Code, Coded, Config, Isolation};
use protocol::function::{MRSIGNER, PRODUCT};
use sha2::{Digest, Sha256};
use tpm_device::swtpm::Swtpm;

use crate::support::*;

const TROUBLE: &str = r#"(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "random_get" (func $random (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "path_open" (func $open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (global $calls (mut i32) (i32.const 0))
  (func (export "trap") unreachable)
  (func (export "spin") (loop br 0))
  (func $recurse (export "recurse") (call $recurse))
  (func (export "grow") (loop (drop (memory.grow (i32.const 7))) (br 0)))
  (func (export "grow_by") (param i32) (result i32) (memory.grow (local.get 0)))
  (func (export "flood")
    (i32.store (i32.const 4) (i32.const 60000))
    (loop (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8))) (br 0)))
  (func (export "outside") (result i32) (call $random (i32.const 65530) (i32.const -1)))
  (func (export "random") (result i64) (drop (call $random (i32.const 0) (i32.const 8))) (i64.load (i32.const 0)))
  (func (export "open") (result i32)
    (call $open (i32.const 3) (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 0) (i64.const 0) (i64.const 0) (i32.const 0) (i32.const 0)))
  (func (export "count") (result i32 i32 i32)
    (global.set $calls (i32.add (global.get $calls) (i32.const 1)))
    (i32.store (i32.const 100) (i32.add (i32.load (i32.const 100)) (i32.const 1)))
    (global.get $calls) (i32.load (i32.const 100)) (memory.grow (i32.const 1)))
  (func (export "lanes") (param i32) (result i32)
    (i32x4.extract_lane 3 (i32x4.mul (i32x4.splat (local.get 0)) (v128.const i32x4 1 2 3 4))))
  (func (export "halve") (param f64) (result f64) (f64.div (local.get 0) (f64.const 2))))"#;

fn invoke(sandbox: &Sandbox, package: &str, words: &str) -> Outcome {
    sandbox.run(&format!("function invoke {package} --host machine-1 {words}"))
}

#[test]
fn the_examples_give_the_right_results() {
    let sandbox = Sandbox::up("");
    for name in ["add", "prime", "clock"] {
        sandbox.pack_example(name, "");
    }
    assert_eq!(invoke(&sandbox, "add.pkg", "--export add -- 40 -82").ok().text(), "-42\n");
    assert_eq!(invoke(&sandbox, "prime.pkg", "--export nth_prime -- 1000").ok().text(), "7919\n");
    assert!(
        invoke(&sandbox, "clock.pkg", "--export granularity")
            .ok()
            .text()
            .trim()
            .parse::<i64>()
            .unwrap()
            > 0
    );
    assert!(!contains(&sandbox.read("prime.pkg"), b"nth_prime"));
    assert_eq!(sandbox.run("inspect add.pkg --json").ok().json()["kind"], "function");

    invoke(&sandbox, "add.pkg", "--export sub -- 1 2").fails(2, "no function \"sub\"");
    invoke(&sandbox, "add.pkg", "--export add -- 1").fails(2, "takes 2 numbers");
    invoke(&sandbox, "add.pkg", "--export add -- 1 two").fails(2, "\"two\"");
    invoke(&sandbox, "add.pkg", "").fails(2, "--export");
    sandbox.run("run add.pkg --host machine-1").fails(2, "is a function package");
    sandbox.pack_hello("machine-1/card.toml", "hello.pkg", "").ok();
    invoke(&sandbox, "hello.pkg", "").fails(2, "not a function package");
}

#[test]
fn a_wasi_command_that_go_built_runs() {
    if Command::new("go").arg("version").output().is_err() {
        return eprintln!("skipped: Go is not installed");
    }
    let sandbox = Sandbox::up("");
    let mut build = Command::new("go");
    build
        .current_dir(root().join("examples/functions/hash"))
        .env("GOOS", "wasip1")
        .env("GOARCH", "wasm");
    finish(build.args(["build", "-buildvcs=false", "-o"]).arg(sandbox.dir.join("hash.wasm")), b"")
        .ok();
    sandbox.pack_function("hash.wasm", "hash.pkg", "").ok();

    let expected = |text: &[u8]| {
        hex::encode((0..100).fold(text.to_vec(), |data, _| Sha256::digest(data).to_vec())) + "\n"
    };
    assert_eq!(invoke(&sandbox, "hash.pkg", "-- Pegasus").ok().text(), expected(b"Pegasus"));
    let input = vec![b'x'; 100_000];
    let piped =
        finish(&mut bellerophon(&sandbox.dir, "function invoke hash.pkg --host machine-1"), &input);
    assert_eq!(piped.ok().text(), expected(&input));
    assert!(
        invoke(&sandbox, "hash.pkg", "-- two words")
            .fails(1, "exited with status 2")
            .contains("usage: hash")
    );
}

#[test]
fn a_call_that_runs_away_fails_alone_and_none_leaves_a_trace() {
    let sandbox = Sandbox::up("");
    sandbox.write("trouble.wat", TROUBLE);
    sandbox.pack_function("trouble.wat", "trouble.pkg", "--fuel 10000000").ok();
    let call = |export: &str| invoke(&sandbox, "trouble.pkg", &format!("--export {export}"));
    for (export, cause) in [
        ("trap", "unreachable"),
        ("spin", "out of fuel"),
        ("recurse", "too deeply"),
        ("grow", "128 MiB"),
    ] {
        call(export).fails(1, cause);
        assert_eq!(call("count").ok().text(), "1\n1\n1\n", "after {export}");
    }
    assert_eq!(call("grow_by -- 2047").ok().text(), "1\n");
    call("grow_by -- 2048").fails(1, "128 MiB");
    let flood = call("flood");
    assert!(flood.status == 1 && flood.stderr.contains("4 MiB") && flood.stdout.len() <= 4 << 20);
    assert_ne!(call("random").ok().text(), call("random").ok().text());
    assert_eq!(call("outside").ok().text(), "21\n", "EFAULT");
    assert_eq!(call("open").ok().text(), "8\n", "EBADF");
    assert_eq!(call("lanes -- 5").ok().text(), "20\n");
    assert_eq!(call("halve -- 5").ok().text(), "2.5\n");
    assert_eq!(
        sandbox.status("machine-1")["function_enclaves"],
        1,
        "one warm enclave served them all"
    );

    // A host with a lower limit refuses the call, and cannot cut it short.
    let config = "machine-1/host.toml";
    sandbox
        .restart("machine-1", || {
            sandbox.edit(config, config, |config: &mut Config| config.functions.fuel = 1_000_000)
        })
        .ok();
    call("count").fails(3, "more fuel than this host allows");
}

#[test]
fn pack_refuses_what_could_never_run() {
    let sandbox = Sandbox::up("");
    for (source, cause) in [
        (r#"(module (import "env" "launch_missiles" (func)))"#, "env.launch_missiles"),
        (
            r#"(module (import "wasi_snapshot_preview1" "sock_open" (func (param i32 i32 i32) (result i32))))"#,
            "sock_open",
        ),
        (r#"(module (import "wasi_snapshot_preview1" "fd_write" (func)))"#, "fd_write"),
        (r#"(module (import "env" "memory" (memory 1)))"#, "env.memory"),
        ("(module (func (result i32) (i64.const 1)))", "not valid WebAssembly"),
        ("(module (type (func (result i32 i32 i32 i32 i32 i32 i32 i32 i32))))", "8 results"),
        (r#"(module (memory 2049) (func (export "f")))"#, "128 MiB"),
        ("(module (fun", "cannot pack"),
    ] {
        sandbox.write("bad.wat", source);
        sandbox.pack_function("bad.wat", "bad.pkg", "").fails(2, cause);
    }
    sandbox.write("cut.wasm", b"\0asm\x01\0\0\0\x01\x09");
    sandbox.pack_function("cut.wasm", "bad.pkg", "").fails(2, "not valid WebAssembly");
    sandbox
        .pack_function("hello", "bad.pkg", "")
        .fails(2, "is an ELF program, not a WebAssembly module");
    assert!(!sandbox.dir.join("bad.pkg").exists());
}

#[test]
fn a_workload_runs_only_under_its_authenticator_on_its_machine_in_the_published_enclave() {
    let sandbox = Sandbox::up("--machines 2");
    sandbox.pack_example("add", "");
    sandbox.pack_example("prime", "");
    sandbox.splice("add.pkg", "prime.pkg", "spliced.pkg");
    invoke(&sandbox, "spliced.pkg", "--export nth_prime -- 1").fails(3, "another purpose");
    sandbox
        .run("function invoke add.pkg --host machine-2 --export add -- 1 2")
        .fails(3, "another machine");

    let path = &format!("machine-1/enclaves/{}.enclave", sandbox.function_enclave());
    let stored = sandbox.read(path);
    let genuine = SignedImage::parse(&stored).unwrap();
    let mut regions = genuine.image.clone().into_regions();
    *regions.last_mut().unwrap().measured_mut().unwrap().last_mut().unwrap() ^= 1;
    let changed = Image::new(regions).unwrap();
    let claims = Claims { product: PRODUCT, version: 1, ..Claims::default() };
    for (fake, cause) in [
        (SignedImage { image: changed.clone(), ..genuine.clone() }, "the CPU refused"),
        (STRANGER.sign(changed, claims), "made for another image"),
        (STRANGER.sign(genuine.image.clone(), claims), "not signed as"),
    ] {
        let mut bytes = Vec::new();
        fake.write(&mut bytes).unwrap();
        sandbox.restart("machine-1", || sandbox.write(path, bytes)).ok();
        invoke(&sandbox, "add.pkg", "--export add -- 1 2").fails(3, cause);
    }
    sandbox.publish_function_enclave(&STRANGER.sign(genuine.image.clone(), claims).sigstruct);
    sandbox.pack_function("example.wat", "leaked.pkg", "").fails(3, "not the manufacturer's");
    assert_ne!(
        image::sigstruct::mrsigner(&genuine.sigstruct),
        sandbox.manufacturer().mrsigner.0,
        "it must not share the seal key"
    );
}

/// Publishes another build of the function enclave in place of this one, as a later release would.
fn publish_another_build(sandbox: &Sandbox, version: u16) {
    let measured = sdk::table::encode(&[(MRSIGNER, &sandbox.manufacturer().mrsigner.0)]);
    let program = Program::parse(images::FUNCTION, Sizes::new(32 << 20, 1 << 20, 1).unwrap());
    let signer = sandbox.manufacturer_folder().keys().unwrap().function_signer().unwrap();
    let claims = Claims { product: PRODUCT, version, ..Claims::default() };
    let signed = signer.sign(program.unwrap().image(measured).unwrap(), claims);

    let path = || sandbox.dir.join(format!("enclaves/{}.enclave", sandbox.function_enclave()));
    fs::remove_file(path()).unwrap();
    sandbox.publish_function_enclave(&signed.sigstruct);
    signed.write(&mut fs::File::create(path()).unwrap()).unwrap();
}

#[test]
fn a_function_package_outlives_an_upgrade_of_the_function_enclave() {
    let sandbox = Sandbox::up("");
    sandbox.pack_example("add", "");
    sandbox.write("earlier.toml", sandbox.read("manufacturer.toml"));
    publish_another_build(&sandbox, 1);
    sandbox.pack_function("example.wat", "new.pkg", "").ok();
    let described = sandbox.run("inspect new.pkg --json").ok().json();
    invoke(&sandbox, "new.pkg", "--export add -- 40 2").fails(
        3,
        &format!("function-{}, which this host", described["mrenclave"].as_str().unwrap()),
    );

    let upgrade = || {
        let _tpm = Swtpm::start(&sandbox.dir.join("hardware/machine-1/tpm")).unwrap();
        let hardware =
            "--tpm hardware/machine-1/tpm/swtpm.sock --emulated-cpu hardware/machine-1/fuses.toml";
        let (published, server) = (
            "--manufacturer manufacturer.toml --enclaves enclaves",
            sandbox.address("/servers/0/listen"),
        );
        sandbox.run(&format!("host init --host machine-1 {published} {hardware} --server {server} --http 127.0.0.1:0")).ok();
    };
    sandbox.restart("machine-1", upgrade).ok();
    for package in ["add.pkg", "new.pkg", "add.pkg"] {
        assert_eq!(invoke(&sandbox, package, "--export add -- 40 2").ok().text(), "42\n");
    }

    let seal = |file: &str| {
        sandbox.run(&format!("seal add.pkg --manufacturer {file} --for machine-1/card.toml -o call --export add -- 40 2"))
    };
    seal("manufacturer.toml").fails(3, "the file that you packed it with");
    seal("earlier.toml").ok();
    sandbox.write("result", invoke(&sandbox, "add.pkg", "--sealed call").ok().0.stdout);
    assert_eq!(sandbox.run("open add.pkg result --answers call").ok().text(), "42\n");
}

#[test]
fn a_function_enclave_from_before_a_security_update_serves_nobody() {
    let sandbox = Sandbox::up("");
    publish_another_build(&sandbox, 0);
    let file = format!("enclaves/{}.enclave", sandbox.function_enclave());
    sandbox.write(&format!("machine-1/{file}"), sandbox.read(&file));
    sandbox.pack_example("add", "");
    invoke(&sandbox, "add.pkg", "--export add -- 40 2").fails(3, "a security update has replaced");
}

#[test]
fn function_packages_balance_re_encrypt_and_expire_even_in_a_warm_enclave() {
    let sandbox = Sandbox::with_clock("--balancers 1 --major 1h");
    let stored = "machine-1/packages/add.pkg";
    let add = root().join("examples/functions/add.wat");
    let pack = "function pack --manufacturer manufacturer.toml --for balancer-1/card.toml --expires 90m -o pool.pkg";
    finish(bellerophon(&sandbox.dir, pack).arg(add), b"").ok();
    sandbox
        .run(&format!(
            "host balance pool.pkg --host balancer-1 --to machine-1/card.toml -o {stored}"
        ))
        .ok();
    let major = || Package::parse(&sandbox.read(stored)).unwrap().header.major;
    let first = major();
    let call = || invoke(&sandbox, stored, "--export add -- 1 2");
    assert_eq!(call().ok().text(), "3\n");
    sandbox.pass(58 * MINUTE);
    wait_for("it is re-encrypted", || major() > first);
    assert_eq!(call().ok().text(), "3\n");
    sandbox.pass_to(sandbox.expiry(stored).plus(15 * MINUTE));
    sandbox.wait_until_current("machine-1");
    call().fails(3, "too late: the package expired");
}

#[test]
fn each_tenant_can_have_an_enclave_of_its_own() {
    let sandbox = Sandbox::up("");
    let config = "machine-1/host.toml";
    let isolate = |config: &mut Config| config.functions.isolation = Isolation::PerTenant;
    sandbox.restart("machine-1", || sandbox.edit(config, config, isolate)).ok();
    sandbox.pack_example("add", "");
    let enclaves_after = |tenant: &str| {
        invoke(&sandbox, "add.pkg", &format!("{tenant} --export add -- 1 2")).ok();
        sandbox.status("machine-1")["function_enclaves"].as_u64().unwrap()
    };
    assert_eq!(
        ["--tenant a", "--tenant b", "--tenant a", "", ""].map(enclaves_after),
        [1, 2, 2, 3, 3]
    );
}

#[test]
fn only_a_call_may_be_a_large_command() {
    let sandbox = Sandbox::up("");
    let request = Unlock { authenticator: vec![0; 1 << 20], hello: Vec::new() };
    let refusal = sandbox.host("machine-1").connect().unwrap().ask(request).unwrap_err();
    assert_eq!(refusal.code(), Code::TooLarge, "{refusal}");
}
