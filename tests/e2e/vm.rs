//! `vm pack`, and all that `vm run` refuses before a boot. `tests/system` boots.

use std::fs;

use crate::support::*;

const SECRET: &str = "The Chimera is in Lycia.";
const SYSTEM: &str = "--kernel boot/vmlinuz --firmware firmware";

fn stage(options: &str) -> Sandbox {
    let sandbox = Sandbox::with_clock(options);
    sandbox.with_a_mock_system();
    sandbox.write("root/lair-of-the-beast", SECRET.repeat(1000));
    sandbox
}

fn pack(sandbox: &Sandbox, words: &str) -> Outcome {
    sandbox.run(&format!("vm pack root {TO} {words}"))
}

#[test]
fn a_package_shows_nothing_of_its_disk_and_no_boot_starts_for_a_wrong_one() {
    let sandbox = stage("--machines 2");
    pack(
        &sandbox,
        &format!("{SYSTEM} -o vm.pkg --expires 1h --env RIDER=Iobates -- /bin/tell Pegasus"),
    )
    .ok();
    let package = sandbox.read("vm.pkg");
    for text in [SECRET, "lair-of-the-beast", "Pegasus", "Iobates", "lost+found"] {
        assert!(!contains(&package, text.as_bytes()), "{text}");
    }
    assert!(contains(&package, b"LUKS\xba\xbe") && contains(&package, b"aes-xts-plain64"));
    let hidden = |it: fs::DirEntry| it.file_name().to_string_lossy().starts_with(".bellerophon");
    assert!(!fs::read_dir(&sandbox.dir).unwrap().flatten().any(hidden));
    let facts = sandbox.run("inspect vm.pkg --json").ok().json();
    assert_eq!((&facts["kind"], &facts["memory_mib"]), (&"vm".into(), &1024.into()));

    sandbox.run("vm run vm.pkg --host machine-2").fails(3, "another machine");
    sandbox.run("run vm.pkg --host machine-1").fails(2, "`bellerophon vm run` boots it");
    sandbox.pack_hello("machine-1/card.toml", "hello.pkg", "").ok();
    sandbox.run("vm run hello.pkg --host machine-1").fails(2, "not a virtual machine's");
    let find = |text: &[u8]| package.windows(text.len()).position(|it| it == text).unwrap();
    let cipher = find(b"\"aes-xts-plain64");
    for at in
        [find(b"070701"), find(b"console=null"), find(b"6.12.1"), cipher, package.len() - (1 << 20)]
    {
        let mut changed = package.clone();
        changed[at] ^= 1;
        sandbox.write("changed.pkg", changed);
        sandbox.run("vm run changed.pkg --host machine-1").fails(3, "changed or damaged");
    }
    pack(&sandbox, &format!("{SYSTEM} -o huge.pkg --memory 4TiB -- tell")).ok();
    sandbox.run("vm run huge.pkg --host machine-1").fails(2, "smaller --memory");
    let mut without_tools = bellerophon(&sandbox.dir, "vm run vm.pkg --host machine-1");
    finish(without_tools.env("PATH", ""), b"").fails(4, "is missing; install Debian's package");

    sandbox.pass_to(sandbox.expiry("vm.pkg").plus(15 * MINUTE));
    sandbox.wait_until_current("machine-1");
    sandbox.run("vm run vm.pkg --host machine-1").fails(3, "expired");
}

#[test]
fn a_pool_s_virtual_machine_is_balanced_as_any_package_is() {
    let sandbox = stage("--balancers 1");
    let to = "--manufacturer manufacturer.toml --for balancer-1/card.toml";
    sandbox.run(&format!("vm pack root {SYSTEM} {to} -o pool.pkg -- tell")).ok();
    sandbox.run("vm run pool.pkg --host machine-1").fails(3, "another machine or pool");
    sandbox.run("host balance pool.pkg --host balancer-1 --to machine-1/card.toml -o vm.pkg").ok();
    // It gets as far as looking for QEMU.
    let mut run = bellerophon(&sandbox.dir, "vm run vm.pkg --host machine-1");
    finish(run.env("PATH", ""), b"").fails(4, "is missing");
}

#[test]
fn what_could_never_boot_is_not_packed() {
    let sandbox = stage("");
    let mut old = sandbox.read("boot/vmlinuz");
    old[0x300..0x306].copy_from_slice(b"6.1.99");
    sandbox.write("boot/old", old);
    sandbox.write("shapes.toml", "\u{feff}kind = 'shapes'\r\nversion = 1\r\n");
    for (words, expected) in [
        ("--kernel firmware --firmware firmware -o vm.pkg -- tell", "not an x86-64 Linux"),
        ("--kernel boot/old --firmware firmware -o vm.pkg -- tell", "needs 6.12"),
        ("--kernel boot/vmlinuz --firmware boot/old -o vm.pkg -- tell", "not firmware for TDX"),
        (&format!("{SYSTEM} --modules boot -o vm.pkg -- tell"), "has no module virtio_pci"),
        (&format!("{SYSTEM} -o vm.pkg -- /bin/sh"), "has no program"),
        (&format!("{SYSTEM} -o vm.pkg -- /lair-of-the-beast"), "has no program"),
        (&format!("{SYSTEM} -o root/usr/vm.pkg -- tell"), "inside"),
        (&format!("{SYSTEM} --memory 1MiB -o vm.pkg -- tell"), "from 256 MiB"),
        (&format!("{SYSTEM} --shapes shapes.toml -o vm.pkg -- tell"), "none for this firmware"),
    ] {
        pack(&sandbox, words).fails(2, expected);
    }
    assert!(!sandbox.dir.join("vm.pkg").exists());
}
