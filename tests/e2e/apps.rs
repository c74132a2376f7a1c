//! Apps, their versions, third parties' requests, and one package for several machines.

use std::fs;

use developer::App;

use crate::support::*;

fn request(sandbox: &Sandbox, to: &str, name: &str) {
    // A customer has no key, and none is made for them.
    let words = format!("seal --to {to} {TO} --reply-key {name}.key -i token -o {name}");
    let mut seal = bellerophon(&sandbox.dir, &words);
    finish(seal.env("XDG_CONFIG_HOME", sandbox.dir.join("absent")), b"").ok();
    assert!(!sandbox.dir.join("absent").exists());
}

#[test]
fn anyone_seals_a_request_and_alone_opens_its_reply() {
    let sandbox = Sandbox::up("").with_app();
    sandbox.pack(&PROBE, "v2.pkg", "--app app.key --app-version 2");
    sandbox.pack(&PROBE, "plain.pkg", "");
    request(&sandbox, "app.toml", "other");
    for (to, package) in
        [("app.toml", "v1.pkg"), ("app.toml", "v2.pkg"), ("plain.pkg", "plain.pkg")]
    {
        request(&sandbox, to, "request");
        sandbox.write("reply", sandbox.feed(package, "request-echo", "request").ok().0.stdout);
        assert_eq!(
            sandbox.run("open --reply-key request.key -i reply").ok().text(),
            Sandbox::TOKEN
        );
        sandbox.run("open --reply-key other.key -i reply").fails(3, "does not open");
        for file in ["request", "reply"] {
            assert!(!contains(&sandbox.read(file), Sandbox::TOKEN.as_bytes()));
        }
    }
    sandbox.feed("v1.pkg", "request-echo", "request").fails(3, "another package or app");
    assert_eq!(sandbox.run("inspect request --json").ok().json()["kind"], "request");

    let seal = format!("seal --to app.toml {TO} -i token -o request");
    for kept in ["app.key", "token", "v1.pkg"] {
        let before = sandbox.read(kept);
        sandbox.run(&format!("{seal} --reply-key {kept}")).fails(2, "would replace");
        assert!(sandbox.read(kept) == before);
    }
    sandbox.run(&format!("{seal} --reply-key request")).fails(2, "would replace");
    sandbox.run(&seal.replace("app.toml", "app.key --reply-key r")).fails(2, "not an app file");
}

#[test]
fn a_request_and_the_developer_s_input_never_pass_for_each_other() {
    let sandbox = Sandbox::up("").with_app();
    // No signing key is needed, or would serve.
    sandbox.run(&format!("seal v1.pkg {TO} -i token -o input")).fails(3, "--app");
    sandbox
        .run(&format!("seal v1.pkg --app app.key --signing-key absent {TO} -i token -o input"))
        .ok();
    sandbox.write("result", sandbox.feed("v1.pkg", "sealed-echo", "input").ok().0.stdout);
    let opened = sandbox.run("open v1.pkg result --answers input --app app.key").ok();
    assert_eq!(opened.text(), Sandbox::TOKEN);
    sandbox.feed("v1.pkg", "request-echo", "input").fails(3, "was refused");

    for to in ["app.toml", "v1.pkg"] {
        request(&sandbox, to, "request");
        sandbox.feed("v1.pkg", "sealed-echo", "request").fails(3, "was refused");
        // The host gives it the other's mark, and takes out the byte that names its addressee.
        let mut bytes = sandbox.read("request");
        let mark = bytes.windows(8).position(|it| it == b"BLRPHREQ").unwrap();
        bytes.splice(mark..mark + 13, *b"BLRPHINP\x01\0\0\0");
        sandbox.write("marked", bytes);
        sandbox.feed("v1.pkg", "sealed-echo", "marked").fails(3, "another purpose");
    }
}

#[test]
fn an_older_version_another_app_and_the_provider_s_package_get_nothing() {
    let sandbox = Sandbox::up("").with_app();
    sandbox.pack(&PROBE, "v2.pkg", "--app app.key --app-version 2");
    sandbox.pack_volume("v2.vol", "--min-app-version 2").ok();
    sandbox.edit("app.toml", "v2.toml", |app: &mut App| app.min_version = 2.try_into().unwrap());
    request(&sandbox, "v2.toml", "request");
    sandbox.count("v2.pkg", "state").ok();
    sandbox.read_volume("v2.pkg", "v2.vol", "link").ok();
    sandbox.feed("v2.pkg", "request-echo", "request").ok();

    let product = sandbox.run("inspect app.toml --json").ok().json()["product"].as_u64().unwrap();
    sandbox.write("provider.pem", &*STRANGER.to_pem());
    for (name, product, key) in [
        ("sibling", product % 9 + 1 + u64::from(product < 10) * 10, ""),
        ("twin", product, ""),
        ("provider", product, "--signing-key provider.pem"),
    ] {
        sandbox
            .run(&format!("app new -o {name}.key --public {name}.toml --product {product} {key}"))
            .ok();
        sandbox.pack(
            &PROBE,
            &format!("{name}.pkg"),
            &format!("--app {name}.key --app-version 9 {key}"),
        );
    }
    let state = sandbox.snapshot("state");
    for (package, volume, kept, input) in [
        ("v1.pkg", "from version 2", "from version 2", "a later version"),
        ("sibling.pkg", "another app", "not this app's", "another package or app"),
        ("twin.pkg", "another purpose", "not this app's", "another purpose"),
        ("provider.pkg", "another app", "not this app's", "another package or app"),
    ] {
        sandbox.read_volume(package, "v2.vol", "link").fails(3, volume);
        sandbox.count(package, "state").fails(3, kept);
        sandbox.feed(package, "request-echo", "request").fails(3, input);
        assert!(sandbox.snapshot("state") == state);
    }
    let pack = format!("pack hello {TO} -o x.pkg --app app.key");
    sandbox.run(&format!("{pack} --signing-key provider.pem")).fails(3, "another signer");
    sandbox.run(&format!("{pack} --min-app-version 2")).fails(2, "above --app-version");
    sandbox.pack(&PROBE, "plain.pkg", "");
    sandbox.read_volume("plain.pkg", "v2.vol", "link").fails(3, "--app");
    sandbox.count("plain.pkg", "unmade").fails(3, "--app");
    assert!(!sandbox.dir.join("unmade").exists());
}

#[test]
fn a_floor_refuses_what_a_broken_version_could_forge() {
    let sandbox = Sandbox::up("").with_app();
    sandbox.count("v1.pkg", "state").ok();
    sandbox.pack(&PROBE, "v2.pkg", "--app app.key --app-version 2 --min-app-version 2");
    sandbox.read_volume("v2.pkg", "data.vol", "link").fails(3, "takes 2 to 2");
    sandbox.count("v2.pkg", "state").fails(3, "takes 2 to 2");
}

#[test]
fn an_app_s_files_are_never_replaced_and_a_cut_key_is_refused() {
    let sandbox = Sandbox::up("").with_app();
    let key = String::from_utf8(sandbox.read("app.key")).unwrap();
    sandbox.run("app new -o app.key --public new.toml").fails(2, "app.key");
    sandbox.run("app new -o new.key --public app.toml").fails(2, "already exists");
    sandbox.run("app new -o new.key --public absent/app.toml").fails(2, "absent");
    sandbox.pack_volume("app.key", "").fails(2, "would replace");
    assert!(!sandbox.dir.join("new.key").exists() && sandbox.read("app.key") == key.as_bytes());

    let secret = key.lines().last().unwrap().split('"').nth(1).unwrap();
    assert!(!sandbox.run("inspect app.key").ok().text().contains(secret));
    sandbox.write(
        "app.key",
        format!("\u{feff}{}", key.replace(secret, &secret.to_uppercase()).replace('\n', "\r\n")),
    );
    sandbox.pack_volume("again.vol", "").ok();
    sandbox.read_volume("v1.pkg", "again.vol", "link").ok();
    sandbox.write("app.key", key.replace(secret, &secret[2..]));
    assert!(!sandbox.pack_volume("again.vol", "").fails(2, "malformed").contains(&secret[2..]));
}

#[test]
fn one_package_and_one_volume_serve_a_fleet_through_its_epochs() {
    let sandbox = Sandbox::with_clock("--machines 3 --major 1h --minor 1m").with_app();
    let more = "--for machine-2/card.toml --for machine-1/card.toml";
    sandbox.pack(&PROBE, "fleet.pkg", &format!("--app app.key {more}"));
    sandbox.pack_volume("fleet.vol", more).ok();
    let facts = sandbox.run("inspect fleet.pkg --json").ok().json();
    assert_eq!(
        (facts["targets"].as_array().unwrap().len(), &facts["signature_valid"]),
        (2, &true.into())
    );
    let run = |host: &str, at: &str| {
        sandbox.run(&format!(
            "run {at}fleet.pkg --host {host} --volume {at}fleet.vol::/volume -- volume-file link"
        ))
    };
    run("machine-1", "").ok();
    run("machine-2", "").ok();
    sandbox.write(
        "receipt",
        sandbox.run("run fleet.pkg --host machine-2 -- receipt n 42").ok().0.stdout,
    );
    sandbox
        .run(
            "receipt verify receipt --manufacturer manufacturer.toml --package fleet.pkg --nonce n",
        )
        .ok();
    run("machine-3", "").fails(3, "another machine");
    sandbox
        .run(&format!("seal --to app.toml {TO} {more} --reply-key r -i token -o x"))
        .fails(2, "several --for");

    // The second machine keeps its own alive, and leaves the first one's for it to move.
    let stored = "machine-2/packages/";
    fs::create_dir_all(sandbox.dir.join(stored)).unwrap();
    for file in ["fleet.pkg", "fleet.vol"] {
        sandbox.run(&format!("host reencrypt {file} --host machine-1 -o {stored}{file}")).ok();
    }
    for _ in 0..4 {
        sandbox.pass(25 * MINUTE);
        sandbox.wait_until_current("machine-1");
        sandbox.wait_until_current("machine-2");
    }
    run("machine-2", "").fails(3, "re-encrypted");
    wait_for("both are re-encrypted", || run("machine-2", stored).status == 0);
    run("machine-1", stored).ok();
}
