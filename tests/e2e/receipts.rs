//! Receipts, from the real receipt enclave.

use std::collections::BTreeSet;
use std::sync::Arc;

use daemon::{Service, folder};
use encryptor::Package;
use image::{Claims, SignedImage};
use protocol::enclave::{Call, File, Host};
use protocol::{Bytes, Major, Refusal, wire};
use receipt::{Expected, IssuedKey, Order, Reading, Receipt, Verifier};
use sgx_isa::AttributesFlags;
use unlock::message::{Introduction, Peer};
use zerocopy::IntoBytes;

use crate::support::*;

const VERIFY: &str = "receipt verify --manufacturer manufacturer.toml";

/// Has `package` vouch for "42" and `nonce`, in the file `name`.
fn get(sandbox: &Sandbox, package: &str, nonce: &str, name: &str) {
    let run = format!("run {package} --host machine-1 -- receipt {nonce} 42");
    sandbox.write(name, sandbox.run(&run).ok().0.stdout);
}

#[test]
fn a_receipt_verifies_with_no_server_for_its_own_package_nonce_and_machine() {
    let sandbox = Sandbox::up("--machines 2");
    sandbox.run("sandbox stop . server").ok();
    sandbox.pack(&PROBE, "ours.pkg", "");
    sandbox.pack(&PROBE, "theirs.pkg", "");
    get(&sandbox, "ours.pkg", "fresh", "ours");
    get(&sandbox, "theirs.pkg", "fresh", "theirs");
    sandbox.pack_hello("machine-1/card.toml", "hello.pkg", "").ok();
    sandbox.run("sandbox down .").ok();

    let verify = |words: &str| sandbox.run(&format!("{VERIFY} {words}"));
    let good = "ours --package ours.pkg --nonce fresh";
    assert_eq!(verify(&format!("{good} --for machine-1/card.toml")).ok().text(), "42");
    let report = verify(&format!("{good} --json")).ok().json();
    assert_eq!(report["result_hex"], "3432");
    sandbox.write("nonce", "fresh");
    let mrenclave = report["mrenclave"].as_str().unwrap();
    let unpinned =
        verify(&format!("ours --mrenclave {mrenclave} --nonce-file nonce --since 2020-01-01"));
    assert!(unpinned.ok().0.stderr.contains("trusts every machine"));

    verify("ours --package ours.pkg --nonce stale").fails(3, "another nonce");
    verify("theirs --package ours.pkg --nonce fresh").fails(3, "another program");
    verify("ours --package hello.pkg --nonce fresh").fails(3, "another program");
    verify(&format!("{good} --for machine-2/card.toml")).fails(3, "--for names another");
    for (name, options) in [("elsewhere", ""), ("anywhere", "--any-machine")] {
        sandbox.pack_hello("machine-2/card.toml", name, options).ok();
        sandbox.splice(name, "ours.pkg", name);
    }
    verify("ours --package elsewhere --nonce fresh").fails(3, "the package names another");
    verify("ours --package anywhere --nonce fresh").ok();
    verify(&format!("{good} --min-firmware 2")).fails(3, "firmware level 1");
    verify(&format!("{good} --provider {}", "0".repeat(64))).fails(3, "names the provider");
    verify(&format!("{good} --since 2200-01-01")).fails(3, "another major epoch");
    verify("ours.pkg --package ours.pkg --nonce fresh").fails(2, "is a package, not a receipt");
    sandbox.write("cut", &sandbox.read("ours")[..100]);
    verify("cut --package ours.pkg --nonce fresh").fails(2, "damaged receipt");
    sandbox.write("changed", [&sandbox.read("ours")[..], b"0"].concat());
    verify("changed --package ours.pkg --nonce fresh").fails(3, "result was changed");
}

#[test]
fn no_slot_serves_twice_under_load_or_after_a_restart() {
    let sandbox = Sandbox::up("");
    sandbox.pack(&PROBE, "app.pkg", "");
    let burst = || {
        let ask = |_| sandbox.run("run app.pkg --host machine-1 -- receipt same 42").ok().0.stdout;
        std::thread::scope(|scope| {
            let callers = Vec::from_iter((0..8).map(|it| scope.spawn(move || ask(it))));
            Vec::from_iter(callers.into_iter().map(|caller| caller.join().unwrap()))
        })
    };
    let before = burst();
    sandbox.restart("machine-1", || {}).ok();
    let mut ys = BTreeSet::new();
    for file in [before, burst()].concat() {
        // A receipt ends with y and z, each after its length.
        assert!(ys.insert(file[file.len() - 2 - 49 - 96..][..96].to_vec()));
        sandbox.write("receipt", file);
        sandbox.run(&format!("{VERIFY} receipt --package app.pkg --nonce same")).ok();
    }
}

#[test]
fn each_major_epoch_has_a_key_of_its_own() {
    let sandbox = Sandbox::with_clock("--major 1h");
    let keys = [0, 1, 2].map(|epoch| {
        sandbox.pass_to(sandbox.manufacturer().schedule.start(Major(epoch)));
        sandbox.wait_until_current("machine-1");
        sandbox.pack(&PROBE, "app.pkg", "");
        get(&sandbox, "app.pkg", "fresh", "receipt");
        sandbox.run(&format!("{VERIFY} receipt --package app.pkg --nonce fresh")).ok();
        let (Receipt { certificate, .. }, _) = Receipt::parse(&sandbox.read("receipt")).unwrap();
        (certificate.major, certificate.key)
    });
    assert!(keys.windows(2).all(|pair| pair[0].0 < pair[1].0 && pair[0].1 != pair[1].1));
}

#[test]
fn a_key_that_is_missing_or_for_an_earlier_enclave_is_named_and_fetched_again() {
    let sandbox = Sandbox::up("--balancers 1");
    assert_eq!(sandbox.read("balancer-1/keystore/receipt-0"), b"", "a pool gets none");
    sandbox.pack(&PROBE, "app.pkg", "");
    let (path, run) =
        ("machine-1/keystore/receipt-0", "run app.pkg --host machine-1 -- receipt a b");
    let key: IssuedKey = wire::decode(&sandbox.read(path)).unwrap();
    sandbox.write(path, wire::encode(&IssuedKey { enclave: Bytes([0; 32]), ..key }));
    sandbox.run(run).fails(4, "needs a new key");
    sandbox.write(path, "damaged");
    sandbox.run(run).fails(4, "host provision");
    sandbox.run("host provision --host machine-1").ok();
    sandbox.run(run).ok();
}

/// A machine whose host is the test.
struct Stage {
    decryption: Arc<Service>,
    rig: Rig,
    sandbox: Sandbox,
}

impl Stage {
    fn new() -> Self {
        let sandbox = Sandbox::up("");
        let rig = Rig::take_over(&sandbox, "machine-1");
        Self { decryption: rig.start("decryption", rig.honest()).into(), rig, sandbox }
    }

    fn key(&self) -> IssuedKey {
        let path = folder::keystore_path(&self.rig.host, File::receipt_key(Major(0)));
        wire::decode(&std::fs::read(path).unwrap()).unwrap()
    }

    fn relay(&self) -> impl Fn(Call) -> Answer + Send + Sync + use<> {
        let decryption = Arc::clone(&self.decryption);
        move |call| match call {
            Call::Introduce => Ok(decryption.peer().as_bytes().into()),
            Call::Unlock { authenticator, hello } => decryption
                .ask(&protocol::enclave::Request::Unlock { authenticator, hello })
                .unwrap(),
            _ => Err(Refusal::Host),
        }
    }

    fn honest(&self) -> Tamper {
        let relay = self.relay();
        Tamper::new(self.rig.carrier.share(), move |call, _| relay(call))
    }

    fn start(&self, host: impl Host + Send + Sync + 'static) -> Service {
        self.rig.start("receipt", host)
    }

    /// What the probe, signed with `claims`, sends to get a receipt from `peer`; and its measurement.
    fn hello(&self, peer: Peer, claims: Claims) -> (Vec<u8>, Bytes<32>) {
        let signed = probe(&DEVELOPER, claims);
        let introduction = Introduction { peer, request: sdk::link::RECEIPT_REQUEST };
        let input =
            [introduction.as_bytes(), &sdk::link::receipt_purpose(b"fresh", b"42").0].concat();
        (run_plain(&*self.rig.cpu, &signed, "greet", &input).1, Bytes(signed.sigstruct.enclavehash))
    }

    fn is_good(&self, key: &IssuedKey, answer: &[u8], measurement: Bytes<32>) -> bool {
        let reading: Reading = wire::decode(answer).unwrap();
        let receipt = Receipt { certificate: key.certificate.clone(), reading };
        let now = self.sandbox.now();
        let expected = Expected { measurement, nonce: b"fresh", made: now..=now };
        Verifier::new(&self.sandbox.manufacturer()).verify(&receipt, b"42", &expected).is_ok()
    }
}

fn ask(enclave: &Service, key: &IssuedKey, hello: &[u8]) -> Answer {
    enclave.ask(&Order { authenticator: key.authenticator.clone(), hello: hello.into() }).unwrap()
}

#[test]
fn the_measurement_is_the_cpu_s_word_about_an_enclave_that_nobody_can_debug() {
    let stage = Stage::new();
    let (enclave, key) = (stage.start(stage.honest()), stage.key());
    let (hello, measurement) = stage.hello(enclave.peer(), Claims::default());
    assert!(stage.is_good(&key, &ask(&enclave, &key, &hello).unwrap(), measurement));

    let mut debug = Claims::default();
    debug.attributes.flags |= AttributesFlags::DEBUG;
    let (debugged, same) = stage.hello(enclave.peer(), debug);
    assert_eq!((ask(&enclave, &key, &debugged), same), (Err(Refusal::Policy), measurement));
    // φ, and the report's attributes and measurement.
    for at in [66, 98 + 48, 98 + 64] {
        let mut changed = debugged.clone();
        changed[at] ^= 2;
        assert_eq!(ask(&enclave, &key, &changed), Err(Refusal::Unattested));
    }
    let elsewhere = stage.hello(stage.decryption.peer(), Claims::default()).0;
    assert_eq!(ask(&enclave, &key, &elsewhere), Err(Refusal::Unattested));
}

/// The host chooses all of a stub's hello but φ.
#[test]
fn a_package_s_stub_vouches_for_nothing_that_its_host_chooses() {
    let stage = Stage::new();
    let (enclave, key) = (stage.start(stage.honest()), stage.key());
    let package = Forgery::new(&stage.sandbox).package();
    let signed = Package::parse(&package).unwrap().enclave().unwrap();
    for request in [sdk::link::RECEIPT_REQUEST, sdk::link::receipt_purpose(b"fresh", b"42").0] {
        let stub = platform::Enclave::load(&*stage.rig.cpu, &signed).unwrap();
        let mut mailbox =
            unlock::entry::Mailbox::new(&Introduction { peer: enclave.peer(), request });
        stub.exchange(unlock::entry::Step::Greet as u64, &mut mailbox.0).unwrap();
        let answer = ask(&enclave, &key, mailbox.message::<unlock::message::Hello>().as_bytes());
        assert_eq!(answer.is_ok(), request == sdk::link::RECEIPT_REQUEST);
        assert!(!answer.is_ok_and(|it| stage.is_good(
            &key,
            &it,
            Bytes(signed.sigstruct.enclavehash)
        )));
    }
}

#[test]
fn an_instance_that_is_kept_alive_signs_nothing_once_its_key_is_erased() {
    let stage = Stage::new();
    let (enclave, key) = (stage.start(stage.honest()), stage.key());
    let (hello, _) = stage.hello(enclave.peer(), Claims::default());
    ask(&enclave, &key, &hello).unwrap();

    // Nor would the key of a later epoch keep it going.
    let provisioning = stage.rig.start("provisioning", Tamper::not(stage.rig.connected()));
    provisioning.ask(&stage.rig.provision_request(&stage.sandbox)).unwrap().unwrap();
    drop(provisioning);
    assert_eq!(ask(&enclave, &stage.key(), &hello), Err(Refusal::Malformed));
    ask(&enclave, &key, &hello).unwrap();

    let end = stage.sandbox.manufacturer().schedule.end(Major(0));
    stage.rig.rotate(stage.rig.honest(), end.plus(600)).unwrap();
    assert_eq!(ask(&enclave, &key, &hello), Err(Refusal::Host));
}

#[test]
fn the_key_goes_only_to_the_manufacturer_s_receipt_enclave_which_has_no_share_in_the_keystore() {
    let stage = Stage::new();
    let stored = folder::enclave(&stage.rig.host, "receipt").unwrap();
    let SignedImage { image, sigstruct, .. } = SignedImage::parse(&stored).unwrap();
    assert_ne!(sigstruct.isvprodid, protocol::PRODUCT);

    let genuine =
        Claims { product: sigstruct.isvprodid, version: sigstruct.isvsvn, ..Claims::default() };
    let mut debug = genuine;
    debug.attributes.flags |= AttributesFlags::DEBUG;
    let manufacturer = stage.sandbox.manufacturer_key();
    for (signer, claims, expected) in [
        (&manufacturer, genuine, Ok(())),
        (&manufacturer, debug, Err(Refusal::Policy)),
        (&manufacturer, Claims { version: 0, ..genuine }, Err(Refusal::Policy)),
        (&manufacturer, Claims { product: protocol::PRODUCT, ..genuine }, Err(Refusal::Policy)),
        (&*STRANGER, genuine, Err(Refusal::Policy)),
    ] {
        let (said, heard) = std::sync::mpsc::channel();
        let relay = stage.relay();
        let host = Tamper::new(stage.rig.carrier.share(), move |call, _| {
            let answer = relay(call);
            said.send(answer.clone().map(drop)).unwrap();
            answer
        });
        let signed = signer.sign(image.clone(), claims);
        let enclave = Service::start(&*stage.rig.cpu, &signed, 1, Arc::new(host)).unwrap();
        let _ = ask(&enclave, &stage.key(), &stage.hello(enclave.peer(), Claims::default()).0);
        assert_eq!(heard.try_iter().last().unwrap(), expected, "{claims:?}");
    }
}

#[test]
fn a_hostile_host_gets_the_right_receipt_or_none() {
    let stage = Stage::new();
    let key = stage.key();
    let (hello, measurement) = stage.hello(stage.start(stage.honest()).peer(), Claims::default());
    let exchange = |host| ask(&stage.start(host), &key, &hello);
    Meddler::after(stage.relay(), |host| drop(exchange(host).unwrap())).attack(
        exchange,
        |outcome, _| {
            assert!(outcome.iter().all(|answer| stage.is_good(&key, answer, measurement)));
            outcome.is_err()
        },
    );
}
