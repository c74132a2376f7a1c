//! Files, paths and names as people really have them.

use std::fs;

use crate::support::*;

#[test]
fn files_as_people_save_them_read_the_same() {
    let sandbox = Sandbox::up("");
    for name in ["manufacturer.toml", "machine-1/card.toml"] {
        let clean = String::from_utf8(sandbox.read(name)).unwrap();
        let inspect = |bytes: &[u8]| {
            sandbox.write("variant", bytes);
            sandbox.run("inspect variant --json")
        };
        let upper_hex = |word: &str| {
            if word.len() >= 32 && !word.contains(' ') { word.to_uppercase() } else { word.into() }
        };
        let expected = inspect(clean.as_bytes()).ok().json();
        for variant in [
            clean.replace('\n', "\r\n"),
            format!("\u{feff}{clean}"),
            clean.replace('\n', "  # a note\n\n"),
            clean.trim_end().into(),
            clean.split('"').map(upper_hex).collect::<Vec<_>>().join("\""),
        ] {
            assert_eq!(inspect(variant.as_bytes()).ok().json(), expected);
        }
        let utf16: Vec<u8> =
            format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for (variant, words) in [
            (utf16, "not UTF-8"),
            (clean.replace("version = ", "version = 1").into(), "made by a newer"),
            (format!("{clean}colour = 1\n").into(), "colour"),
        ] {
            sandbox.write("variant", variant);
            sandbox.run("inspect variant").fails(2, words);
        }
    }
}

#[test]
fn every_config_and_key_works_as_windows_saves_it_and_utf_16_is_named() {
    let sandbox = Sandbox::up("");
    sandbox.write("key.pem", DEVELOPER.to_pem());
    let backup = "manufacturer backup --dir manufacturer --recovery-key recovery.toml -o backup";
    sandbox.run(backup).ok();
    sandbox.run("sandbox down .").ok();
    for (path, bytes) in sandbox.files(".") {
        if path.extension().is_some_and(|end| end == "toml" || end == "pem") {
            let text = String::from_utf8(bytes).unwrap().replace('\n', "\r\n");
            fs::write(path, format!("\u{feff}# café\r\n{}", text.trim_end())).unwrap();
        }
    }
    sandbox.run("sandbox up .").ok();
    sandbox.run("host provision --host machine-1").ok();
    sandbox.run(backup).ok();
    sandbox.pack_hello("machine-1/card.toml", "hello.pkg", "--signing-key key.pem").ok();
    sandbox.greets("hello.pkg", "machine-1");

    let pack = "pack hello --manufacturer manufacturer.toml --for machine-1/card.toml -o x --signing-key key.pem";
    for (name, words) in [
        ("key.pem", pack),
        ("recovery.toml", backup),
        ("manufacturer/server.toml", "manufacturer serve --dir manufacturer"),
        ("provider/provider-key.toml", "provider remove machine-1/card.toml --dir provider"),
        ("machine-1/membership.toml", "host provision --host machine-1"),
        ("machine-1/host.toml", "host status --host machine-1"),
    ] {
        let text = String::from_utf8(sandbox.read(name)).unwrap();
        sandbox.write(name, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
        assert!(sandbox.run(words).fails(2, "UTF-8").contains(name), "{name}");
    }
}

#[test]
fn a_file_in_the_wrong_place_is_named_for_what_it_is() {
    let sandbox = Sandbox::up("");
    sandbox.pack_hello("machine-1/card.toml", "hello.pkg", "").ok();
    sandbox.write("key.pem", DEVELOPER.to_pem());
    let recipient = "--manufacturer manufacturer.toml --for machine-1/card.toml";
    let kinds = [
        ("hello", "an ELF program"),
        ("hello.pkg", "a package"),
        ("machine-1/card.toml", "a card file"),
        ("manufacturer.toml", "a manufacturer file"),
        ("machine-1/membership.toml", "a membership file"),
        ("enclaves/decryption.enclave", "a signed enclave"),
        ("manufacturer/keys.sealed", "a server's sealed keys"),
        ("key.pem", "a PEM file"),
    ];
    for (right, place) in [
        ("hello", format!("pack FILE {recipient} -o x")),
        (
            "manufacturer.toml",
            "pack hello --manufacturer FILE --for machine-1/card.toml -o x".into(),
        ),
        (
            "machine-1/card.toml",
            "pack hello --manufacturer manufacturer.toml --for FILE -o x".into(),
        ),
        ("key.pem", format!("pack hello {recipient} -o x --signing-key FILE")),
        ("", format!("function pack FILE {recipient} -o x")),
        ("hello.pkg", "run FILE --host machine-1".into()),
        ("hello.pkg", "function invoke FILE --host machine-1".into()),
        ("hello.pkg", format!("seal FILE {recipient} -o x")),
        ("", "open hello.pkg FILE --nonce n".into()),
        ("hello.pkg", "open hello.pkg --answers FILE".into()),
        ("hello.pkg", "host reencrypt FILE --host machine-1 -o x".into()),
        ("machine-1/card.toml", "manufacturer revoke FILE --dir manufacturer".into()),
        ("", "manufacturer enrol FILE --dir manufacturer".into()),
    ] {
        for (file, what) in kinds.iter().filter(|(file, _)| *file != right) {
            println!("{place}: {file}");
            sandbox.run(&place.replace("FILE", file)).fails(2, &format!("{file} is {what}"));
        }
    }
}

#[test]
fn a_name_with_quotes_or_newlines_stays_text() {
    let sandbox = Sandbox::up("");
    let name = "x'; DROP TABLE machines; --\"} 1\nforged_line \u{1b}[2J";
    let with_name =
        |words: &str, name: &str| finish(bellerophon(&sandbox.dir, words).arg(name), b"");
    let add = format!(
        "provider add machine-1/card.toml --dir provider --signer {} -o machine-1/membership.toml --pool",
        sandbox.address("/signer")
    );
    with_name(&add, name).fails(2, "no control character");
    let pool = name.lines().next().unwrap();
    with_name(&add, pool).ok();
    sandbox.run("host provision --host machine-1").ok();
    sandbox.run("host provision --host machine-1").ok();
    assert_eq!(sandbox.card("machine-1").pool.unwrap().as_str(), pool);
    assert!(!http_get(&sandbox.address("/servers/0/admin_listen"), "/metrics").contains("DROP"));

    // The daemon logs this address as it fails to reach it.
    sandbox.point_at("machine-1", name);
    sandbox.run("host provision --host machine-1").fails(4, "cannot reach");
    let log = String::from_utf8(sandbox.read("logs/machine-1.log")).unwrap();
    assert!(log.contains("\\nforged_line") && !log.contains("\nforged_line"), "{log}");
    assert!(!log.contains('\u{1b}'));
}
