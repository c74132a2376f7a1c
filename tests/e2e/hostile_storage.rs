//! Volumes and state under a host that changes them, or offers one thing as another.

use std::fs;

use developer::{App, Document};
use encryptor::Package;
use protocol::authenticator::{Authenticator, Body, Header};
use protocol::wire::Codec;
use sealed::app::{AppId, VersionKey};
use sealed::request::{Addressee, Envelope};
use sealed::volume::{CHUNK, Label};
use sgx_isa::{AttributesFlags, Report};
use unlock::{PayloadKey, Purpose};

use crate::support::*;

const SEALED: usize = CHUNK + 16;

/// A volume up to its first chunk, and its chunks.
fn split(volume: &[u8]) -> (&[u8], Vec<&[u8]>) {
    let chunks = &Package::parse(volume).unwrap().payload[Label::LENGTH..];
    (&volume[..volume.len() - chunks.len()], chunks.chunks(SEALED).collect())
}

/// What any host can make: an authenticator that gives the app a key of ones.
fn for_the_app(sandbox: &Sandbox, purpose: impl FnOnce([u8; 32]) -> Purpose) -> Vec<u8> {
    let (app, volume) =
        (App::load(&sandbox.dir.join("app.toml")).unwrap(), sandbox.read("data.vol"));
    let mut attributes = image::Claims::default().attributes;
    attributes.flags |= AttributesFlags::INIT;
    let oldest = Report {
        mrsigner: app.signer.0,
        isvprodid: app.product.get(),
        attributes,
        ..Report::default()
    };
    let body = Body::for_app(&PayloadKey::new([1; 32]), &oldest, purpose(app.id.0));
    let header = Package::parse(&volume).unwrap().header;
    Authenticator::seal(&sandbox.manufacturer().params, &header, &body).unwrap()
}

#[test]
fn no_swapped_repeated_cut_or_foreign_chunk_is_read() {
    let sandbox = Sandbox::up("").with_app();
    sandbox.pack(&TOOL, "tool.pkg", "--app app.key");
    sandbox.pack_volume("other.vol", "--serial 7").ok();
    let (volume, other) = (sandbox.read("data.vol"), sandbox.read("other.vol"));
    let ((start, chunks), (_, foreign)) = (split(&volume), split(&other));
    let mut changed = Vec::new();
    for at in [0, 1, 40, chunks.len() - 3] {
        let flipped = [&[chunks[at][0] ^ 1], &chunks[at][1..]].concat();
        for pair in [
            [chunks[at + 1], chunks[at]],
            [chunks[at]; 2],
            [foreign[at], chunks[at + 1]],
            [&flipped, chunks[at + 1]],
        ] {
            changed.push(
                [start, &chunks[..at].concat(), &pair.concat(), &chunks[at + 2..].concat()]
                    .concat(),
            );
        }
    }
    // Cut at a chunk's end, with the size in its label mended.
    let mut cut = [start, &chunks[..50].concat()].concat();
    cut[start.len() - 40..][..8].copy_from_slice(&(50 * CHUNK as u64).to_le_bytes());
    changed.push(cut);

    for bytes in changed {
        sandbox.write("changed.vol", bytes);
        sandbox.read_volume("v1.pkg", "changed.vol", "large").fails(3, "cut or changed");
        let ended =
            sandbox.run("run tool.pkg --host machine-1 --volume changed.vol::/v -- cat /v/large");
        assert!(
            ended.status == 3 && Sandbox::large().starts_with(&ended.stdout),
            "{}",
            ended.stderr
        );
    }
    sandbox.splice("other.vol", "data.vol", "changed.vol");
    sandbox.read_volume("v1.pkg", "changed.vol", "large").fails(3, "another purpose");
}

#[test]
fn one_volume_cannot_stand_for_another_or_hide_a_packed_file() {
    let sandbox = Sandbox::up("").with_app();
    sandbox.pack_volume("other.vol", "--name other").ok();
    for (program, job) in [(&*PROBE, "volume-file link"), (&*TOOL, "cat /volume/link")] {
        sandbox.pack(program, "it.pkg", "--app app.key --expect-volume data::/volume");
        let run =
            |mounts: &str| sandbox.run(&format!("run it.pkg --host machine-1 {mounts} -- {job}"));
        run("--volume data.vol::/volume").ok();
        run("--volume other.vol::/volume").fails(3, "not the one");
        run("--volume data.vol::/elsewhere").fails(3, "is missing");
        run("--state state::/volume").fails(3, "is missing");
    }
    let run =
        |mounts: &str| sandbox.run(&format!("run it.pkg --host machine-1 {mounts} -- exit 0"));
    run("--volume data.vol::/volume --volume other.vol::/more").fails(3, "not the one");

    sandbox.pack(&TOOL, "it.pkg", "--app app.key --dir data::/ --dir data::/app/lib");
    run("--volume data.vol::/free --state state::/application").ok();
    for mounts in [
        "--volume data.vol::/",
        "--volume data.vol::/chimera-folder",
        "--volume data.vol::/app",
        "--state state::/app/lib/plugins",
        "--volume data.vol::/free --state state::/free/large",
    ] {
        run(mounts).fails(3, "inside or around");
    }
}

#[test]
fn neither_kind_of_policy_serves_as_the_other_and_the_host_can_make_no_volume() {
    let sandbox = Sandbox::up("").with_app();
    sandbox.splice("v1.pkg", "data.vol", "changed.vol");
    sandbox.read_volume("v1.pkg", "changed.vol", "link").fails(3, "another purpose");
    sandbox.splice("data.vol", "v1.pkg", "changed.pkg");
    sandbox.run("run changed.pkg --host machine-1 -- exit 0").fails(3, "purpose");
    // The kind is under the encryption, and so is the version that tells of it.
    sandbox.one_key_card("machine-1", "machine-1/card.toml", |_| ());
    sandbox.pack(&PROBE, "v1.pkg", "--app app.key");
    for (file, version) in [("v1.pkg", 2), ("data.vol", 1)] {
        let (bytes, mut relabelled) = (sandbox.read(file), Vec::new());
        let (package, codec) = (Package::parse(&bytes).unwrap(), Codec(format::AUTHENTICATOR));
        let (found, clear, rest): (_, (Header, Vec<u8>), _) =
            codec.decode_prefix(package.authenticator).unwrap();
        assert_eq!(found.0, 3 - version);
        let (clear, no_layer) = (codec.at(format::Version(version)).encode(&clear), [0]);
        let authenticator = [&clear, &no_layer[..usize::from(version) - 1], rest].concat();
        Package::write_head(&mut relabelled, &authenticator).unwrap();
        sandbox.write(&format!("relabelled-{file}"), [&relabelled, package.payload].concat());
    }
    sandbox.run("run relabelled-v1.pkg --host machine-1").fails(3, "changed");
    sandbox.read_volume("v1.pkg", "relabelled-data.vol", "link").fails(3, "changed");

    // The host's own authenticator is a good one, but it lacks the app's key.
    let (label, mut forged) = (Label { version: 1, size: 8, salt: [2; 32] }, Vec::new());
    Package::write_head(&mut forged, &for_the_app(&sandbox, |id| label.purpose(AppId(id))))
        .unwrap();
    let guess = VersionKey::new(&[], &sandbox.manufacturer().id().fingerprint.0, 1);
    label.seal(&PayloadKey::new([1; 32]), &guess, &mut forged).unwrap().put(&[0; 8]).unwrap();
    sandbox.write("forged.vol", forged);
    sandbox.read_volume("v1.pkg", "forged.vol", "link").fails(3, "not this app's");
}

#[test]
fn a_changed_cut_or_mixed_state_is_refused_and_left_untouched() {
    let sandbox = Sandbox::up("").with_app();
    sandbox.pack(&TOOL, "tool.pkg", "--app app.key --app-version 2");
    sandbox.count("v1.pkg", "state").ok();
    let earlier = sandbox.snapshot("state");
    sandbox.count("v1.pkg", "state").ok();
    let whole = sandbox.snapshot("state");
    for (at, (path, bytes)) in whole.iter().enumerate() {
        let (last, rest) = bytes.split_last().unwrap();
        let same_size = earlier.iter().find(|(_, old)| old.len() == bytes.len()).unwrap();
        let others = [
            &[rest, &[last ^ 1]].concat(),
            rest,
            &[],
            &same_size.1,
            &whole[(at + 1) % whole.len()].1,
        ];
        for other in others.map(Some).into_iter().chain([None]) {
            sandbox.restore("state", &whole);
            other.map_or_else(|| fs::remove_file(path), |other| fs::write(path, other)).unwrap();
            let changed = sandbox.snapshot("state");
            sandbox.count("v1.pkg", "state").fails(3, "the state");
            sandbox
                .run("run tool.pkg --host machine-1 --state state::/state -- words")
                .fails(3, "the state");
            assert!(sandbox.snapshot("state") == changed);
        }
    }
    sandbox.restore("state", &whole);
    sandbox
        .run("run tool.pkg --host machine-1 --state state::/state/deep")
        .fails(3, "another path");
    assert_eq!(sandbox.count("v1.pkg", "state").ok().text(), "3");
}

#[test]
fn a_package_for_one_manufacturer_has_no_key_to_another_s_state_or_requests() {
    let (real, trial) = (Sandbox::up("").with_app(), Sandbox::up("").with_app());
    real.count("v1.pkg", "state").ok();
    ["app.key", "app.toml"].iter().for_each(|file| trial.write(file, real.read(file)));
    trial.pack(&PROBE, "v1.pkg", "--app app.key");
    fs::rename(real.dir.join("state"), trial.dir.join("state")).unwrap();
    trial.count("v1.pkg", "state").fails(3, "not this app's");

    // As if that package ran on the machine of the manufacturer whom the customer named.
    for (named, status) in [(&trial, 0), (&real, 3)] {
        let mut request =
            Envelope { authenticator: Vec::new(), addressee: Addressee::App, salt: [2; 32] };
        request.authenticator =
            for_the_app(&trial, |id| request.purpose(&id, &named.manufacturer().mrsigner.0));
        let sealed = request.seal(&PayloadKey::new([1; 32]), Vec::new()).unwrap().finish();
        trial.write("request", sealed.unwrap());
        assert_eq!(trial.feed("v1.pkg", "request-echo", "request").status, status);
    }
}
