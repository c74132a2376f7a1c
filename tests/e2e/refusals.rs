//! A package opens on the named machine, in the named image, and nowhere else.

use documents::{Card, Document};
use image::{Claims, SigningKey};
use protocol::enclave::Request;
use protocol::{Firmware, Refusal, wire};
use sgx_isa::AttributesFlags;

use crate::support::*;

#[test]
fn another_cpu_provider_or_firmware_is_refused() {
    let sandbox = Sandbox::up("--machines 2");
    let other_key = sandbox.manufacturer().server_key;
    sandbox.one_key_card("machine-1", "provider.toml", |card: &mut Card| {
        card.provider_key = other_key
    });
    sandbox
        .one_key_card("machine-1", "firmware.toml", |card: &mut Card| card.firmware = Firmware(2));
    let mut forgery = Forgery::new(&sandbox);
    let honest_header = wire::encode(&forgery.header).split_off(1);
    for (card, cause) in [
        ("machine-2/card.toml", "another machine"),
        ("provider.toml", "another provider"),
        ("firmware.toml", "firmware level 2"),
    ] {
        sandbox.pack_hello(card, "hello.pkg", "").ok();
        sandbox.run("run hello.pkg --host machine-1").fails(3, cause);

        // It is the key that refuses, not the comparison: a host gains nothing by rewriting the header.
        let card = Card::load(&sandbox.dir.join(card)).unwrap();
        forgery.header.identity =
            card.identity_under(forgery.header.identity.manufacturer).unwrap();
        forgery.reseal(&sandbox);
        forgery.authenticator.splice(1..wire::encode(&forgery.header).len(), honest_header.clone());
        forgery.save(&sandbox, "rewritten.pkg");
        sandbox.run("run rewritten.pkg --host machine-1").fails(3, "does not decrypt");
    }
}

#[test]
fn an_authenticator_opens_only_its_image_for_its_purpose_and_until_its_expiry() {
    let sandbox = Sandbox::up("");
    let launch = |forgery: &Forgery| {
        forgery.save(&sandbox, "forged.pkg");
        sandbox.run("run forged.pkg --host machine-1")
    };
    let honest = Forgery::new(&sandbox);
    assert_eq!(launch(&honest).ok().text(), Sandbox::GREETING);

    let moved = Forgery { authenticator: honest.authenticator.clone(), ..Forgery::new(&sandbox) };
    launch(&moved).fails(3, "made for another image");

    let mut for_an_input = Forgery::new(&sandbox);
    for_an_input.purpose.0[0] ^= 1;
    for_an_input.reseal(&sandbox);
    launch(&for_an_input).fails(3, "another purpose");

    // Anyone can make an authenticator for this measurement, but not with its key.
    let mut own_key = Forgery { key: unlock::PayloadKey::new([0; 32]), ..Forgery::new(&sandbox) };
    own_key.reseal(&sandbox);
    launch(&own_key).fails(3, "does not decrypt the program");

    // Both expiries lie past this major epoch, so they share a leaf and only the AEAD binds them.
    let mut extended = honest;
    extended.header.expires = extended.header.expires.plus(2 * 86_400);
    extended.reseal(&sandbox);
    launch(&extended).ok();
    let length = wire::encode(&extended.header).len();
    extended.header.expires = extended.header.expires.plus(86_400);
    extended.authenticator.splice(..length, wire::encode(&extended.header));
    launch(&extended).fails(3, "does not decrypt");
}

#[test]
fn a_re_signed_or_debug_image_is_refused() {
    let sandbox = Sandbox::up("");
    let mut forgery = Forgery::new(&sandbox);
    let mut launch = |key: &SigningKey, change: fn(&mut Claims)| {
        let mut claims = Claims::default();
        change(&mut claims);
        forgery.signed = key.sign(forgery.signed.image.clone(), claims);
        forgery.save(&sandbox, "re-signed.pkg");
        sandbox.run("run re-signed.pkg --host machine-1")
    };
    const CAUSE: &str = "not signed as its developer signed it";
    launch(&DEVELOPER, |_| ()).ok();
    launch(&STRANGER, |_| ()).fails(3, CAUSE);
    launch(&DEVELOPER, |claims| claims.attributes.flags |= AttributesFlags::DEBUG).fails(3, CAUSE);
    launch(&DEVELOPER, |claims| claims.attributes.xfrm = 0b11).fails(3, CAUSE);
    launch(&DEVELOPER, |claims| claims.product = 1).fails(3, CAUSE);
    launch(&DEVELOPER, |claims| claims.version = 1).fails(3, CAUSE);
    launch(&DEVELOPER, |claims| claims.attributes.flags |= AttributesFlags::PROVISIONKEY)
        .fails(3, "provisioning key");
}

#[test]
fn a_fake_decryption_enclave_gets_no_keys() {
    let sandbox = Sandbox::up("");
    sandbox.pack_hello("machine-1/card.toml", "hello.pkg", "").ok();
    let path = "machine-1/enclaves/decryption.enclave";
    let genuine = sandbox.read(path);
    let image = image::SignedImage::parse(&genuine).unwrap().image;
    let claims = Claims { product: protocol::PRODUCT, version: 1, ..Claims::default() };
    let mut debug = claims;
    debug.attributes.flags |= AttributesFlags::DEBUG;
    for (key, claims) in [(&*STRANGER, claims), (&sandbox.manufacturer_key(), debug)] {
        let mut fake = Vec::new();
        key.sign(image.clone(), claims).write(&mut fake).unwrap();
        sandbox.run("sandbox stop . machine-1").ok();
        sandbox.write(path, fake);
        sandbox.run("sandbox start . machine-1").ok();
        sandbox.run("run hello.pkg --host machine-1").fails(3, "not the manufacturer's");

        // That was the honest host's own check. Without it, the CPU gives the fake another seal key.
        let rig = Rig::take_over(&sandbox, "machine-1");
        let refresh = rig.start("decryption", rig.honest()).ask(&Request::Refresh).unwrap();
        assert_eq!(refresh, Err(Refusal::NotProvisioned));
    }
}

#[test]
fn a_pool_key_launches_nothing() {
    let sandbox = Sandbox::up("--machines 0 --balancers 1");
    sandbox.pack_hello("balancer-1/card.toml", "hello.pkg", "").ok();
    sandbox.run("run hello.pkg --host balancer-1").fails(3, "only a machine launches");
}
