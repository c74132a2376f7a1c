//! Packages that are signed with hash-based keys.

use encryptor::Package;
use image::{Author, Claims, Image, SignedImage, sigstruct};
use sgx_isa::ErrorCode::{InvalidSigStruct, InvalidSignature};
use surname::{HashKey, Strength};

use crate::support::*;

#[test]
fn one_author_s_packages_share_a_seal_key_that_no_other_author_gets() {
    let sandbox = Sandbox::up("");
    let mut seal_keys = Vec::new();
    for (author, scheme) in [("ada", "hash"), ("bob", "hash"), ("eve", "hash-pq"), ("rob", "rsa")] {
        let made = sandbox.run(&format!("keygen {author} --scheme {scheme} --json")).ok().json();
        let [first, second] = [(); 2].map(|()| {
            sandbox.pack(&PROBE, "app.pkg", &format!("--signing-key {author}"));
            let found = sandbox.run("inspect app.pkg --json").ok().json();
            assert_eq!((&found["mrsigner"], &found["scheme"]), (&made["mrsigner"], &scheme.into()));
            assert_eq!(found["signature_valid"], true);
            sandbox.run("run app.pkg --host machine-1 -- seal-key").ok().0.stdout
        });
        assert!(first.len() == 16 && first == second && !seal_keys.contains(&first));
        seal_keys.push(first);
        assert_eq!(
            sandbox.run(&format!("inspect {author} --json")).ok().json()["mrsigner"],
            made["mrsigner"]
        );
        sandbox.run(&format!("keygen {author} --scheme {scheme}")).fails(2, "already exists");
    }
    assert_eq!(sandbox.run("inspect ada --json").ok().json()["signatures_left"], 1022);
}

#[test]
fn a_hash_key_serves_as_an_rsa_one_does_until_its_last_leaf() {
    let sandbox = Sandbox::up("");
    sandbox.run("keygen key --scheme hash").ok();
    // As an editor on Windows would leave it.
    let text = String::from_utf8(sandbox.read("key")).unwrap().replace("used = 0", "used = 1023");
    sandbox.write("key", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    sandbox.pack(&PROBE, "app.pkg", "--signing-key key");
    let sealed = sandbox.run("run app.pkg --host machine-1 -- sealed-for fresh").ok();
    sandbox.write("result", sealed.0.stdout);
    assert_eq!(
        sandbox.run("open app.pkg result --nonce fresh --signing-key key").ok().text(),
        "fresh"
    );

    let last = sandbox.read("app.pkg");
    sandbox
        .pack_hello("machine-1/card.toml", "app.pkg", "--signing-key key")
        .fails(3, "all its 1,024");
    assert_eq!(sandbox.read("app.pkg"), last);

    let token = Package::parse(&last).unwrap().enclave().unwrap().token;
    let at = last.windows(token.len()).position(|window| window == token).unwrap();
    sandbox.write("app.pkg", [&last[..at + 99], &[!last[at + 99]], &last[at + 100..]].concat());
    sandbox.run("run app.pkg --host machine-1 -- seal-key").fails(3, "signature is not valid");
}

#[test]
fn pack_refuses_a_hash_key_for_hardware_and_spends_no_leaf() {
    let sandbox = Sandbox::up("");
    let text = String::from_utf8(sandbox.read("manufacturer.toml")).unwrap();
    sandbox.write("manufacturer.toml", text.replace("\"emulated\"", "\"hardware\""));
    let id = sandbox.manufacturer().id();
    sandbox.one_key_card("machine-1", "real.toml", |card| {
        (card.manufacturer, card.silicon) = (id.fingerprint, id.silicon);
    });
    sandbox.pack_hello("real.toml", "app.pkg", "").ok();
    sandbox.run("keygen key --scheme hash-pq").ok();
    sandbox.pack_hello("real.toml", "app.pkg", "--signing-key key").fails(2, "checks only RSA");
    assert_eq!(sandbox.run("inspect key --json").ok().json()["signatures_left"], 1024);
}

#[test]
fn einit_gives_an_author_s_name_only_to_what_that_author_signed() {
    let dir = tempfile::tempdir().unwrap();
    let [signed, strangers] = ["author", "stranger"].map(|name| {
        let key = HashKey::generate(&dir.path().join(name), Strength::Classical).unwrap();
        let (author, pages) = (Author::Hash(key), image::thread_control(0x1000, 0, 0).into());
        let mut signed = author.draft(Image::new(pages).unwrap(), Claims::default());
        (signed.sigstruct, signed.token) = author.complete(&signed).unwrap();
        signed
    });
    let genuine = sigstruct::verify(&signed.sigstruct, &signed.token).unwrap();
    let verdict = |change: &dyn Fn(&mut SignedImage)| {
        let mut changed = signed.clone();
        change(&mut changed);
        let error = sigstruct::verify(&changed.sigstruct, &changed.token).unwrap_err();
        // Even without the comparison, a bad signature would get other keys.
        let unchecked = sigstruct::surname(&changed.sigstruct, &changed.token);
        assert!(error == InvalidSigStruct || unchecked != Some(genuine.clone()));
        error
    };
    assert_eq!(verdict(&|it| it.sigstruct.enclavehash[0] ^= 1), InvalidSignature);
    assert_eq!(verdict(&|it| it.sigstruct.isvsvn = 1), InvalidSignature);
    assert_eq!(verdict(&|it| it.sigstruct.modulus[383] = 1), InvalidSignature);
    assert_eq!(verdict(&|it| it.token = strangers.token.clone()), InvalidSignature);
    assert_eq!(verdict(&|it| it.sigstruct.q2[0] = 1), InvalidSigStruct);
    assert_eq!(verdict(&|it| it.sigstruct.exponent = 6820), InvalidSigStruct);
    assert_eq!(
        verdict(&|it| (it.sigstruct.exponent, it.token) = (3, Vec::new())),
        InvalidSignature
    );
}
