//! Users' programs, through `build`, `pack` and `run`.

use std::path::Path;

use crate::support::*;

#[test]
fn the_demo_tells_its_story() {
    let demo = finish(&mut bellerophon(Path::new("/"), "demo"), b"").ok();
    assert!(demo.text().contains("Hello, Pegasus!") && demo.text().contains("emulated"));
    assert_eq!(demo.text().matches("error: ").count(), 2);
    assert!(demo.text().lines().count() <= 24, "it must fit a screen");
}

#[test]
fn an_ordinary_program_prints_what_its_native_build_prints() {
    let sandbox = Sandbox::up("");
    sandbox.pack(&ORDINARY, "ordinary.pkg", "--heap 512MiB --threads 5");
    let large: Vec<u8> = (0..12_500_000u64)
        .flat_map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes())
        .collect();
    let args = ["one", "two words", "", "--flag", "né"];
    for input in [&b"piped\n"[..], b"", &large] {
        let native = finish(
            std::process::Command::new(native_build("tests/programs/ordinary")).args(args),
            input,
        )
        .ok();
        let packed = finish(
            bellerophon(&sandbox.dir, "run ordinary.pkg --host machine-1 --").args(args),
            input,
        )
        .ok();
        assert!(native.text().contains(&format!("{} bytes of input", input.len())));
        assert_eq!(packed.text(), native.text());
        let is_emulated = sandbox.manufacturer().silicon == protocol::Silicon::Emulated;
        let note = if is_emulated {
            format!("note: {}\n", documents::EMULATED_NOTICE)
        } else {
            String::new()
        };
        assert_eq!(packed.0.stderr, note + &native.0.stderr);
    }
}

#[test]
fn a_program_that_fails_gives_exit_1() {
    let sandbox = Sandbox::up("");
    sandbox.pack(&ORDINARY, "ordinary.pkg", "--heap 1MiB");
    for how in ["exit", "panic", "abort-in-thread"] {
        sandbox
            .run(&format!("run ordinary.pkg --host machine-1 -- {how}"))
            .fails(1, "the program failed");
    }
    let greedy = finish(
        &mut bellerophon(&sandbox.dir, "run ordinary.pkg --host machine-1"),
        &vec![0; 2 << 20],
    );
    assert!(greedy.status == 1 && greedy.stderr.contains("--heap"), "{greedy:?}");
}

#[test]
fn a_program_gets_its_secrets_by_name_and_can_use_tcp() {
    let sandbox = Sandbox::up("");
    let binary: Vec<u8> = (0..=255).cycle().take(10_000).collect();
    sandbox.write("binary", &binary);
    sandbox.write("empty", "");
    sandbox.pack(&PROBE, "probe.pkg", "--secret a=token --secret clé=binary --secret c=empty");
    let probe = |words: &str| {
        sandbox.run(&format!("run probe.pkg --host machine-1 -- {words}")).ok().0.stdout
    };
    assert_eq!(probe("secret a"), Sandbox::TOKEN.as_bytes());
    assert_eq!(probe("secret clé"), binary);
    assert_eq!(probe("secret c"), b"");
    assert_eq!(probe("secret d"), b"none");
    assert_eq!(probe("tcp"), b"over TCP");
}

#[test]
fn decrypted_code_and_constants_are_read_only_unless_the_developer_allows() {
    let sandbox = Sandbox::up("");
    sandbox.pack(&PROBE, "strict.pkg", "");
    sandbox.pack(&PROBE, "lax.pkg", "--allow-writable-code");
    for write in ["write-code", "write-constant"] {
        sandbox
            .run(&format!("run strict.pkg --host machine-1 -- {write}"))
            .fails(1, "forbidden memory access");
        sandbox.run(&format!("run lax.pkg --host machine-1 -- {write}")).ok();
    }
}

#[test]
fn it_launches_offline_after_a_restart_and_never_writes_to_the_tpm() {
    let sandbox = Sandbox::up("");
    let writes = || {
        sandbox.run("host status --host machine-1 --json").ok().json()["tpm_writes"]
            .as_u64()
            .unwrap()
    };
    let before = writes();
    for name in ["server", "provider", "machine-1"] {
        sandbox.run(&format!("sandbox stop . {name}")).ok();
    }
    sandbox.pack_hello("machine-1/card.toml", "hello.pkg", "").ok();
    sandbox.run("run hello.pkg --host machine-1").fails(4, "is not running");
    sandbox.run("sandbox start . machine-1").ok();

    let tpm_state = sandbox.read("hardware/machine-1/tpm/tpm2-00.permall");
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| sandbox.greets("hello.pkg", "machine-1"));
        }
    });
    assert!(sandbox.read("hardware/machine-1/tpm/tpm2-00.permall") == tpm_state);
    assert_eq!(writes(), before);
}
