//! A machine's second key: its card, what is packed for it, and its life.

use documents::Card;
use encryptor::Package;
use fuses::FusesFile;
use hibe::Encapsulation;
use protocol::authenticator::{Authenticator, Header};
use protocol::second_key::SecondKey;
use protocol::wire::Codec;
use protocol::{Bytes, Svn};
use serde_json::Value;

use crate::support::*;

const CARD: &str = "machine-1/card.toml";
const ONE_KEY: &str = "master key or a quantum computer would open this";

fn is_post_quantum(sandbox: &Sandbox, file: &str) -> Value {
    sandbox.run(&format!("inspect {file} --json")).ok().json()["post_quantum"].take()
}

#[test]
fn all_that_is_packed_has_both_keys_and_nothing_falls_back_in_silence() {
    let sandbox = Sandbox::up("--balancers 1").with_app();
    sandbox.pack(&PROBE, "probe.pkg", "");
    sandbox.pack_example("add", "");
    sandbox.with_a_mock_system();
    sandbox.write("old.toml", sandbox.run("host card --host machine-1 --one-key").ok().0.stdout);
    assert!(contains(&sandbox.read("old.toml"), b"version = 1"));
    assert_eq!([CARD, "old.toml"].map(|card| is_post_quantum(&sandbox, card)), [true, false]);
    assert_eq!(sandbox.run("host card --host machine-1").ok().0.stdout, sandbox.read(CARD));
    assert_eq!(sandbox.status("machine-1")["post_quantum"], true);

    for (start, end) in [
        ("pack hello", ""),
        ("function pack example.wat", ""),
        ("seal probe.pkg -i token", ""),
        ("seal add.pkg", "--export add -- 1 2"),
        ("seal --to app.toml --reply-key reply.key -i token", ""),
        ("volume pack data --app app.key", ""),
        ("vm pack root --kernel boot/vmlinuz --firmware firmware", "-- tell"),
    ] {
        println!("{start}");
        let make = |options: &str| {
            sandbox.run(&format!("{start} --manufacturer manufacturer.toml -o it {options} {end}"))
        };
        for (card, expected) in [(CARD, true), ("old.toml", false)] {
            let made = make(&format!("--for {card} --json")).ok();
            assert_eq!(made.0.stderr.contains(ONE_KEY), !expected);
            assert_eq!(
                [&made.json()["post_quantum"], &is_post_quantum(&sandbox, "it")],
                [expected; 2]
            );
        }
        let before = sandbox.read("it");
        make("--for old.toml --post-quantum").fails(3, "has no second, post-quantum key");
        assert!(sandbox.read("it") == before);
    }

    for (options, warns) in [("--post-quantum", true), ("--post-quantum --app app.key", false)] {
        let said = sandbox.pack_hello(CARD, "it", options).ok().0.stderr;
        assert_eq!(said.contains("rest on your RSA key"), warns);
        sandbox.greets("it", "machine-1");
    }
    let pool = "balancer-1/card.toml";
    assert!(sandbox.card("balancer-1").ml_kem_key.is_none());
    sandbox.pack_hello(pool, "it", "--post-quantum").fails(3, "only a single machine");
    sandbox.pack_hello(CARD, "it", "--post-quantum --any-machine").fails(2, "cannot be used with");
    for (card, options) in [(pool, "--pool sandbox"), (CARD, "--any-machine")] {
        assert!(sandbox.pack_hello(card, "it", options).ok().0.stderr.contains(ONE_KEY));
        assert_eq!(is_post_quantum(&sandbox, "it"), false);
    }
}

#[test]
fn a_fleet_has_both_keys_only_if_each_machine_does() {
    let sandbox = Sandbox::up("--machines 2");
    sandbox.one_key_card("machine-2", "old.toml", |_| ());
    assert!(sandbox.card("machine-1").ml_kem_key != sandbox.card("machine-2").ml_kem_key);
    for (other, expected) in [("machine-2/card.toml", true), ("old.toml", false)] {
        sandbox.pack_hello(CARD, "fleet.pkg", &format!("--for {other}")).ok();
        assert_eq!(is_post_quantum(&sandbox, "fleet.pkg"), expected);
        ["machine-1", "machine-2"].into_iter().for_each(|host| sandbox.greets("fleet.pkg", host));
    }
    sandbox.pack_hello(CARD, "fleet.pkg", "--for old.toml --post-quantum").fails(3, "old.toml");
    // Of two cards for one machine, the one with the key counts.
    for (first, second) in
        [("old.toml", "machine-2/card.toml"), ("machine-2/card.toml", "old.toml")]
    {
        sandbox.pack_hello(first, "fleet.pkg", &format!("--for {second}")).ok();
        assert_eq!(is_post_quantum(&sandbox, "fleet.pkg"), true);
    }
}

#[test]
fn a_card_whose_key_certificate_or_machine_was_changed_is_refused() {
    let sandbox = Sandbox::up("--machines 2");
    let refused = |what: &str, change: &dyn Fn(&mut Card)| {
        println!("{what}");
        sandbox.edit(CARD, "changed.toml", change);
        sandbox
            .pack_hello("changed.toml", "it", "")
            .fails(3, "did not certify the card's second key");
        assert!(!sandbox.dir.join("it").exists());
    };
    let (other, own) = (sandbox.card("machine-2"), lattice::SecretKey::generate().unwrap());
    refused("the provider's own key", &|it| it.ml_kem_key = Some(Bytes(own.public())));
    refused("no key", &|it| it.ml_kem_key = None);
    refused("no certificate", &|it| it.ml_kem_certificate.clear());
    refused("another machine's key", &|it| *it = Card { cpu: it.cpu, ..other.clone() });
    refused("another level", &|it| it.firmware.0 += 1);
    refused("another provider", &|it| it.provider_key = sandbox.manufacturer().server_key);
    refused("a pool", &|it| it.pool = Some("pool".to_owned().try_into().unwrap()));
    for at in 0..other.ml_kem_certificate.len() {
        refused(&format!("byte {at} of the certificate"), &|it| it.ml_kem_certificate[at] ^= 1);
    }

    // A provider that signs a warrant and a certificate of its own.
    let (manufacturer, provider) =
        (sandbox.manufacturer(), p256::ecdsa::SigningKey::from_slice(&[7; 32]).unwrap());
    let holder = provider.verifying_key().to_sec1_point(true).as_bytes().try_into().unwrap();
    let identity = sandbox.card("machine-1").identity_under(manufacturer.id()).unwrap();
    let (key, major) = (
        SecondKey { public: Bytes(own.public()), ..sandbox.second_key("machine-1") },
        protocol::Major(0),
    );
    let warrant =
        receipt::Warrant::new(&provider, protocol::PublicKey(Bytes(holder)), &identity, major);
    let certificate =
        receipt::SecondKeyCertificate::issue((&provider, warrant), &identity, major, &key);
    refused("the provider's own certificate", &|it| {
        (it.ml_kem_key, it.ml_kem_certificate) = (Some(key.public), certificate.clone());
    });
}

#[test]
fn a_second_layer_that_is_stripped_or_swapped_is_refused() {
    type Layer = Option<(Svn, [u8; 32], Bytes<1088>)>;
    let (sandbox, codec) = (Sandbox::up("--machines 2"), Codec(format::AUTHENTICATOR));
    let mut package = Forgery::new(&sandbox);
    let split = |bytes: &[u8]| {
        let (_, parts, sealed): (_, (Header, Encapsulation, Layer), _) =
            codec.decode_prefix(bytes).unwrap();
        (parts, sealed.to_vec())
    };
    let ((header, encapsulation, layer), sealed) = split(&package.authenticator);
    package.reseal(&sandbox);
    let ((_, later_encapsulation, later), _) = split(&package.authenticator);
    package.second_key = Some(sandbox.second_key("machine-2"));
    package.reseal(&sandbox);
    let ((.., foreign), _) = split(&package.authenticator);

    let mut run = |clear: Vec<u8>| {
        package.authenticator = [clear, sealed.clone()].concat();
        package.save(&sandbox, "it");
        sandbox.run("run it --host machine-1")
    };
    run(codec.encode(&(&header, &encapsulation, layer))).ok();
    for changed in [
        codec.encode(&(&header, &encapsulation, Layer::None)),
        codec.at(format::Version(1)).encode(&(&header, &encapsulation)),
        codec.encode(&(&header, &encapsulation, later)),
        codec.encode(&(&header, &later_encapsulation, layer)),
    ] {
        run(changed).fails(3, "does not decrypt");
    }
    let lacks = "a second key that this machine does not have";
    run(codec.encode(&(&header, &encapsulation, foreign))).fails(3, lacks);
    let (mut svn, name, ciphertext) = layer.unwrap();
    svn.enclave = 0;
    run(codec.encode(&(&header, &encapsulation, Some((svn, name, ciphertext))))).fails(3, lacks);
}

#[test]
fn both_layers_outlast_re_encryption_and_an_update_and_older_firmware_gets_no_later_key() {
    const STORED: &str = "machine-1/packages/hello.pkg";
    let sandbox = Sandbox::with_clock("--major 1h --enrol quote");
    let (first_card, first_key) = (sandbox.read(CARD), sandbox.second_key("machine-1"));
    sandbox.write("first.toml", &first_card);
    sandbox.pack_hello(CARD, STORED, "--expires 100h").ok();
    let next_epoch = |number| {
        sandbox.pass(60 * MINUTE);
        wait_for("the stored package has moved on", || {
            sandbox.run("host provision --host machine-1").ok();
            Package::parse(&sandbox.read(STORED)).unwrap().header.major.0 == number
        });
        assert_eq!(is_post_quantum(&sandbox, STORED), true);
        sandbox.greets(STORED, "machine-1");
    };
    next_epoch(1);
    assert!(sandbox.read(CARD) == first_card, "a card stays as it is while its key does");

    // New microcode at the same level.
    sandbox.run("sandbox update . machine-1").ok();
    let updated = sandbox.second_key("machine-1");
    assert!(updated.public != first_key.public && updated.svn != first_key.svn);
    sandbox.greets(STORED, "machine-1");
    next_epoch(2);
    for (card, package) in [("first.toml", "first.pkg"), (CARD, "updated.pkg")] {
        sandbox.pack_hello(card, package, "--post-quantum").ok();
        sandbox.greets(package, "machine-1");
    }
    sandbox.run("host reencrypt first.pkg --host machine-1 -o moved.pkg").ok();
    let moved = sandbox.read("moved.pkg");
    let moved = Authenticator::parse(Package::parse(&moved).unwrap().authenticator).unwrap();
    assert!(moved.has_second_key() && moved.header.major.0 == 3);

    let fuses = "hardware/machine-1/fuses.toml";
    let go_back = || sandbox.edit(fuses, fuses, |FusesFile(it)| it.cpusvn = first_key.svn.cpu.0);
    sandbox.restart("machine-1", go_back).ok();
    assert!(sandbox.second_key("machine-1") == first_key);
    sandbox.greets(STORED, "machine-1");
    for words in ["run updated.pkg", "host reencrypt updated.pkg -o moved.pkg"] {
        sandbox.run(&format!("{words} --host machine-1")).fails(3, "a return to older firmware");
    }
}

#[test]
fn a_delegated_server_certifies_the_key_and_mends_a_damaged_card() {
    let sandbox = Sandbox::up("");
    let (key, by_the_master) = (sandbox.second_key("machine-1"), sandbox.read(CARD));
    let delegate = "delegate --provider provider/provider.toml --firmware 1 --epochs 2";
    let replica =
        Replica::restore(&sandbox, delegate, "--database ../manufacturer/registry.sqlite");
    sandbox.point_at("machine-1", &replica.address);
    sandbox.edit(CARD, CARD, |card: &mut Card| card.ml_kem_certificate[40] ^= 1);
    sandbox.run("host provision --host machine-1").ok();
    assert!(sandbox.second_key("machine-1") == key && sandbox.read(CARD) != by_the_master);
    sandbox.pack_hello(CARD, "it", "--post-quantum").ok();
    sandbox.greets("it", "machine-1");
}

#[test]
fn a_key_that_the_first_release_s_code_would_fetch_gets_a_warning_or_a_refusal() {
    let sandbox = Sandbox::sample();
    let (manufacturer, mut card) = (sandbox.manufacturer(), sandbox.card("machine-1"));
    let _tpm =
        tpm_device::swtpm::Swtpm::start(&sandbox.dir.join("hardware/manufacturer/tpm")).unwrap();
    let svn = Svn { cpu: Bytes([1; 16]), enclave: 1 };
    let key = SecondKey { svn, public: Bytes(lattice::SecretKey::generate().unwrap().public()) };
    let (identity, master) = (
        card.identity_under(manufacturer.id()).unwrap(),
        sandbox.manufacturer_folder().keys().unwrap(),
    );
    card.ml_kem_certificate =
        master.certify_second_key(&identity, protocol::Major(0), &key).unwrap();
    card.ml_kem_key = Some(key.public);
    sandbox.edit(CARD, CARD, |it: &mut Card| *it = card);
    sandbox.write("add.wat", include_str!("../../examples/functions/add.wat"));
    for words in ["seal hello.pkg -i add.wat", "seal add.pkg --export add", "function pack add.wat"]
    {
        let words = format!("{words} {TO} --signing-key developer.pem -o it");
        assert!(sandbox.run(&words).ok().0.stderr.contains("by P-256 alone"), "{words}");
        sandbox.run(&format!("{words} --post-quantum")).fails(3, "by P-256 alone");
    }
}

#[test]
fn a_program_with_the_first_release_s_sdk_gets_its_key_unless_the_demand_was_made() {
    let sandbox = Sandbox::up("");
    sandbox.pack(&PROBE, "probe.pkg", "");
    let ask = |options| {
        sandbox.run(&format!("seal probe.pkg {TO} -i token -o input {options}")).ok();
        assert!(!sandbox.feed("probe.pkg", "sealed-sum", "input").ok().text().is_empty());
        sandbox.feed("probe.pkg", "ask-in-version-1", "input")
    };
    let is_logged =
        || contains(&sandbox.read("logs/machine-1.log"), b"went to its enclave by P-256");
    ask("--post-quantum").fails(3, "asks for its key by P-256 alone");
    assert!(!is_logged());
    assert_eq!(ask("").ok().text(), "answered");
    wait_for("the daemon logs it", is_logged);
}
