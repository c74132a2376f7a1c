//! What the host can see holds no program, secret or key.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use daemon::{Service, folder};
use image::SignedImage;
use launch::steps::{self, Stub};
use platform::{Device, Driver};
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

/// A CPU that notes where its last enclave lies.
struct Watched(Arc<dyn Driver>, Mutex<u64>);

impl Driver for Watched {
    fn create(&self, secs: sgx_isa::Secs) -> Result<Box<dyn Device>, platform::Error> {
        self.0.create(secs).inspect(|enclave| *self.1.lock().unwrap() = enclave.base())
    }
}

/// ML-KEM's frames are large, and only a fixed part of a stack is wiped.
#[test]
fn no_request_leaves_the_second_key_or_anything_deep_in_a_stack() {
    const STACK: u64 = 256 << 10;
    let sandbox = Sandbox::with_clock("--major 1h");
    let (package, rig) = (Forgery::new(&sandbox), Rig::take_over(&sandbox, "machine-1"));
    let granted = rig.steal_second_key(&sandbox, sandbox.second_key("machine-1").svn);
    let [d, z] = [0, 1].map(|half| unlock::hash("bellerophon second key", &[&granted, &[half]]));
    let cpu = Watched(Arc::clone(&rig.cpu), 0.into());
    let check = |name: &str, host, ask: &dyn Fn(&Service)| {
        let stored = folder::enclave(&rig.host, name).unwrap();
        let signed = SignedImage::parse(&stored).unwrap();
        let enclave = Service::start(&cpu, &signed, 1, Arc::new(host)).unwrap();
        ask(&enclave);
        let (memory, mut stacks) = (File::open("/proc/self/mem").unwrap(), 0);
        for region in signed.image.regions().iter().filter(|it| it.measured().is_none()) {
            let mut bytes = vec![0; region.size() as usize];
            memory.read_exact_at(&mut bytes, *cpu.1.lock().unwrap() + region.offset).unwrap();
            let pages = bytes.chunks(4096).filter(|page| **page != [0; 4096]);
            let used = pages.collect::<Vec<_>>().concat();
            for secret in [&granted[..], &d, &z, package.key.expose()] {
                assert!(!contains(&used, secret), "{name}");
            }
            if region.size() == STACK && !used.is_empty() {
                // The wiping itself leaves a few addresses.
                let left = bytes[..200 << 10].iter().filter(|byte| **byte != 0).count();
                assert!(left < 100, "{name} leaves {left} bytes");
                stacks += 1;
            }
        }
        assert_eq!(stacks, 1);
    };
    let ask = |request: Request| move |it: &Service| drop(it.ask(&request).unwrap().unwrap());
    check("provisioning", rig.connected(), &ask(rig.provision_request(&sandbox)));
    let (authenticator, to) = (package.authenticator.clone(), package.header.major.next());
    check("reencryption", rig.carrier.share(), &ask(Request::Reencrypt { authenticator, to }));
    check("decryption", rig.carrier.share(), &|it| rig.unlock(it, &package.package()).unwrap());
}
