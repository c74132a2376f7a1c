//! What the host can see holds no program, secret or key.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use launch::steps::{self, Stub};
use protocol::enclave::{Call, Host, Request};
use protocol::{Bytes, Svn, wire};
use unlock::message::Reply;
use zerocopy::{FromBytes, IntoBytes};

use crate::support::*;

const PIECE: usize = 16;

/// Every run of 16 bytes that is varied enough to be no accident.
fn pieces(bytes: &[u8]) -> HashSet<&[u8]> {
    bytes.windows(PIECE).filter(|piece| piece.iter().collect::<HashSet<_>>().len() >= 8).collect()
}

fn shows_any(bytes: &[u8], pieces: &HashSet<&[u8]>) -> bool {
    bytes.windows(PIECE).any(|window| pieces.contains(window))
}

#[test]
fn nothing_of_the_program_or_its_secrets_is_in_the_package() {
    let sandbox = Sandbox::up("");
    sandbox.pack(&ORDINARY, "ordinary.pkg", "--secret a-name-of-some-length=token");
    let (elf, package) = (std::fs::read(&*ORDINARY).unwrap(), sandbox.read("ordinary.pkg"));
    for text in [
        "the ordinary program's arguments",
        "a string in the writable segment",
        "HEAP_BASE",
        "src/main.rs",
    ] {
        assert!(contains(&elf, text.as_bytes()), "{text}");
        assert!(!contains(&package, text.as_bytes()), "{text}");
    }
    assert!(
        !contains(&package, Sandbox::TOKEN.as_bytes())
            && !contains(&package, b"a-name-of-some-length")
    );

    // The stub is in clear, and has some of the same library code.
    let program = &pieces(&elf) - &pieces(images::STUB);
    assert!(program.len() > 50_000);
    assert!(!shows_any(&package, &program));
}

#[test]
fn no_key_or_secret_reaches_the_disk_the_logs_the_tpm_or_the_network() {
    let sandbox = Sandbox::up("");
    let package = Forgery::new(&sandbox);
    package.save(&sandbox, "hello.pkg");
    sandbox.greets("hello.pkg", "machine-1");

    let rig = Rig::take_over(&sandbox, "machine-1");
    let tape = Arc::new(Mutex::new(Vec::new()));
    let recording = |carrier| {
        let tape = Arc::clone(&tape);
        Tamper::new(carrier, move |call: Call, honest| {
            let answer = honest.call(call.clone());
            tape.lock().unwrap().push((call, answer.clone()));
            answer
        })
    };
    let seal_key = || {
        keystore::SealKey::new(
            rig.steal_seal_key(&sandbox),
            Svn { cpu: Bytes([1; 16]), enclave: 1 },
        )
    };
    let hibe_keys =
        || wire::encode(keystore::Reader::new(rig.honest(), seal_key()).current().unwrap().trees());
    let first_keys = hibe_keys();
    let status =
        rig.start("provisioning", recording(rig.connected())).ask(&rig.provision_request(&sandbox));
    let status = status.unwrap().unwrap();
    let second_keys = hibe_keys();

    let decryption = rig.start("decryption", recording(rig.carrier.share()));
    let enclave = steps::load(&*rig.cpu, &package.signed).unwrap();
    let stub = Stub(&enclave);
    let hello = stub.greet(decryption.peer(), &package.authenticator).unwrap().as_bytes().to_vec();
    let request = Request::Unlock { authenticator: package.authenticator.clone(), hello };
    let reply = decryption.ask(&request).unwrap().unwrap();
    stub.decrypt(&Reply::read_from_bytes(&reply).unwrap()).unwrap();
    drop(decryption);

    let tape = tape.lock().unwrap();
    let count = |kind: fn(&Call) -> bool| tape.iter().filter(|(call, _)| kind(call)).count();
    assert!(
        count(|call| matches!(call, Call::Tpm(_))) > 10
            && count(|call| matches!(call, Call::Receive)) > 3
    );
    let mut seen = [
        sandbox.files("machine-1"),
        sandbox.files("logs"),
        sandbox.files("hardware/machine-1/tpm"),
    ]
    .concat();
    seen.push(("the recording".into(), wire::encode(&(&*tape, status, request, reply))));
    seen.push(("the package".into(), sandbox.read("hello.pkg")));

    let raw = [&first_keys[..], &second_keys, package.key.expose(), Sandbox::TOKEN.as_bytes()];
    let as_hex = raw.map(hex::encode);
    let all = raw.into_iter().chain(as_hex.iter().map(String::as_bytes));
    let secrets: HashSet<&[u8]> = all.flat_map(pieces).collect();
    assert!(raw.iter().all(|secret| shows_any(secret, &secrets)) && first_keys.len() > 1000);
    for (place, bytes) in seen {
        assert!(!shows_any(&bytes, &secrets), "{place:?}");
    }
}
