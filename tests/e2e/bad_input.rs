//! Bad input gets a sentence and the right exit status, and loses nothing.

use crate::support::*;

#[test]
fn pack_names_what_is_wrong_and_leaves_the_old_output() {
    let (sandbox, other) = (Sandbox::up(""), Sandbox::up(""));
    sandbox.write("foreign.toml", other.read("machine-1/card.toml"));
    sandbox.pack_hello("machine-1/card.toml", "out.pkg", "").ok();
    let before = sandbox.read("out.pkg");
    let linux = env!("CARGO_BIN_EXE_bellerophon");
    std::os::unix::fs::symlink(linux, sandbox.dir.join("linux")).unwrap();
    sandbox.write("cut", &images::HELLO[..5000]);
    let relocations = image::Elf::parse(images::HELLO).unwrap().relocations().unwrap().0 as usize;
    let with_relocation = |name: &str, at: usize, word: u64| {
        let mut elf = images::HELLO.to_vec();
        elf[relocations + at..][..8].copy_from_slice(&word.to_le_bytes());
        sandbox.write(name, elf);
    };
    with_relocation("in-code", 0, 0x1000);
    with_relocation("ifunc", 8, 37);

    let pack = |elf: &str, manufacturer: &str, card: &str, rest: &str| {
        sandbox.run(&format!(
            "pack {elf} --manufacturer {manufacturer} --for {card} -o out.pkg {rest}"
        ))
    };
    let (maker, card) = ("manufacturer.toml", "machine-1/card.toml");
    for (elf, cause) in [
        ("linux", "an ordinary Linux program"),
        ("out.pkg", "which this command reads"),
        ("token", "not an x86-64 ELF"),
        ("absent", "cannot read absent"),
        ("cut", "damaged"),
        ("in-code", "relocation at 0x1000 is in read-only memory"),
        ("ifunc", "unsupported type 37"),
    ] {
        pack(elf, maker, card, "").fails(2, cause);
    }
    pack("hello", maker, "foreign.toml", "").fails(3, "another manufacturer");
    pack("hello", card, maker, "").fails(2, "is a card file, not a manufacturer file");
    pack("hello", maker, "hello", "").fails(2, "is an ELF program, not a card file");
    for (options, status, cause) in [
        ("--secret a=token --secret a=token", 2, "two secrets"),
        ("--secret a=absent", 2, "cannot read absent"),
        ("--secret token", 2, "NAME=FILE"),
        ("--threads 0", 2, "threads"),
        ("--heap 65GiB", 2, "64 GiB"),
        ("--heap 64", 2, "at least 64 KiB"),
        ("--signing-key token", 2, "not a PEM key"),
        ("--min-firmware 2", 3, "firmware level 1"),
        (&format!("--provider {}", "ab".repeat(32)), 3, "not the one in --provider"),
    ] {
        pack("hello", maker, card, options).fails(status, cause);
    }
    assert!(sandbox.read("out.pkg") == before);

    let provider = sandbox.run("inspect machine-1/card.toml --json").ok().json()["provider"]
        .as_str()
        .unwrap()
        .to_uppercase();
    let pinned =
        pack("hello", maker, card, &format!("--min-firmware 1 --provider {provider}")).ok();
    assert!(
        pinned.text().contains(&provider.to_lowercase()) && pinned.0.stderr.contains("emulated")
    );
}

#[test]
fn keys_are_never_replaced_and_emulation_is_never_assumed() {
    let sandbox = Sandbox::up("");
    let keys = || {
        ["manufacturer/keys.sealed", "manufacturer/manufacturer.toml", "provider/provider-key.toml"]
            .map(|name| sandbox.read(name))
    };
    let before = keys();
    sandbox.run("manufacturer init --dir manufacturer --emulated").fails(2, "already exists");
    sandbox.run("provider init --dir provider").fails(2, "already exists");
    assert!(keys() == before);

    sandbox.run("manufacturer init --dir new").fails(2, "--emulated");
    let init = "host init --host new --manufacturer manufacturer.toml --enclaves enclaves --server localhost:1";
    sandbox.run(init).fails(2, "--emulated-cpu");
    sandbox.run("sandbox stop . machine-9").fails(2, "machine-1");
    sandbox.run("sandbox up provider").fails(2, "neither empty nor a sandbox");
    sandbox.run("build provider").fails(2, "Cargo.toml");
}
