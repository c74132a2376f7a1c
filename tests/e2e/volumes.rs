//! Volumes, for Rust and WASI programs.

use std::fs;

use crate::support::*;

const POEM: &str = "Sing, Muse, of the horse with wings\n";

#[test]
fn both_kinds_of_program_read_a_volume_that_outlives_their_packages_and_shows_nothing() {
    let sandbox = Sandbox::up("").with_app();
    fs::rename(sandbox.dir.join("data"), sandbox.dir.join("kept")).unwrap();
    sandbox.pack(&TOOL, "tool.pkg", "--app app.key --app-version 3");
    let run = |package: &str, words: &str| {
        sandbox
            .run(&format!("run {package} --host machine-1 --volume data.vol::volume/ -- {words}"))
    };
    let facts = "data 7: chimera-folder empty large link: wings\n";
    assert_eq!(run("v1.pkg", "volume-facts link").ok().text(), facts);
    assert!(run("v1.pkg", "volume-file large").ok().0.stdout == Sandbox::large());
    assert_eq!(run("v1.pkg", "volume-file empty").ok().text(), "");
    run("v1.pkg", "volume-file ../token").fails(1, "Error: ");
    assert!(run("tool.pkg", "cat /volume/empty /volume/large").ok().0.stdout == Sandbox::large());
    for (words, printed) in [
        ("cat /volume/link", POEM),
        ("list /volume", "chimera-folder\nempty\nlarge\nlink\n"),
        ("cat /volume/../token", "cannot open /volume/../token\n"),
        ("change /volume/large /volume/new", &"Read-only file system\n".repeat(4)),
    ] {
        assert_eq!(run("tool.pkg", words).ok().text(), printed, "{words}");
    }
    let volume = sandbox.read("data.vol");
    for text in [POEM.as_bytes(), b"iobates", b"chimera", &Sandbox::large()[4000..4016]] {
        assert!(!contains(&volume, text));
    }
    assert_eq!(sandbox.run("inspect data.vol --json").ok().json()["kind"], "volume");

    let dev = |program: &std::path::Path, words: &str| {
        let mut dev = bellerophon(&sandbox.dir, "dev --volume kept::/volume --state trial::/state");
        finish(dev.arg(program).arg("--").args(words.split(' ')), b"").ok().text().to_owned()
    };
    assert_eq!([dev(&TOOL, "cat /volume/link"), dev(&PROBE, "volume-file link")], [POEM; 2]);
    assert_eq!([dev(&PROBE, "count"), dev(&PROBE, "count")], ["1", "2"]);
    sandbox.count("v1.pkg", "trial").fails(3, "not this app's");
}

#[test]
fn a_wrong_file_in_a_volume_s_place_is_named() {
    let sandbox = Sandbox::up("").with_app();
    sandbox.write("cut.vol", &sandbox.read("data.vol")[..100_000]);
    for (volume, status, cause) in [
        ("absent", 2, "cannot read absent"),
        ("data", 2, "data"),
        ("v1.pkg", 2, "not a volume"),
        ("token", 2, "token"),
        ("cut.vol", 3, "has 100000 bytes"),
    ] {
        sandbox.read_volume("v1.pkg", volume, "link").fails(status, cause);
    }
    sandbox.run("run data.vol --host machine-1").fails(2, "is a volume");
    sandbox.run("run v1.pkg --host machine-1 -- volume-file link").fails(3, "no volume at /volume");
    let twice = "--volume data.vol::/a --volume data.vol::a";
    sandbox.run(&format!("run v1.pkg --host machine-1 {twice}")).fails(2, "two folders");
    sandbox.pack_volume("x.vol", &format!("--name {}", "n".repeat(256))).fails(2, "255 bytes");
}

#[test]
fn a_volume_is_balanced_and_re_encrypted_and_expires() {
    let sandbox = Sandbox::with_clock("--major 1h --minor 1m --balancers 1").with_app();
    let to = "--manufacturer manufacturer.toml --for balancer-1/card.toml";
    sandbox.run(&format!("volume pack data --app app.key {to} --expires 10m -o pool.vol")).ok();
    sandbox.read_volume("v1.pkg", "pool.vol", "link").fails(3, "another machine or pool");
    sandbox
        .run("host balance pool.vol --host balancer-1 --to machine-1/card.toml -o moved.vol")
        .ok();
    assert!(sandbox.read_volume("v1.pkg", "moved.vol", "large").ok().0.stdout == Sandbox::large());

    sandbox.pass(12 * MINUTE);
    sandbox.wait_until_current("machine-1");
    sandbox.read_volume("v1.pkg", "moved.vol", "link").fails(3, "the volume expired");
    sandbox.run("host reencrypt data.vol --host machine-1 -o data.vol").ok();
    sandbox.pass(50 * MINUTE);
    sandbox.wait_until_current("machine-1");
    sandbox.pack(&PROBE, "later.pkg", "--app app.key");
    assert_eq!(sandbox.read_volume("later.pkg", "data.vol", "link").ok().text(), POEM);
}
