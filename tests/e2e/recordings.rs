//! What a recording gives to whoever has the manufacturer's secrets, or breaks elliptic curves.
//!
//! They follow `docs/formats.md`, and heed none of our checks. Each attack is also shown to work once
//! it is given the one secret that it lacks.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use aes_gcm::aead::{Aead, Payload};
use aes_gcm::{Aes256Gcm, KeyInit};
use encryptor::PackageFile;
use fuses::{Fuses, RootKey};
use hibe::{Encapsulation, Tree};
use image::sigstruct::PKCS1_PAD;
use lattice::Half;
use launch::steps::{self, Stub};
use p256::elliptic_curve::sec1::ToSec1Point;
use p256::{PublicKey, SecretKey};
use platform::emulator::Emulator;
use protocol::authenticator::Header;
use protocol::enclave::{Call, Host, Request};
use protocol::second_key::SecondKey;
use protocol::wire::{self, Codec};
use protocol::{Bytes, Svn};
use sgx_isa::{AttributesFlags, Report, SecinfoFlags};
use sha2::Sha256;
use unlock::message::{Hello, Reply, request_digest};
use unlock::table::Range;
use unlock::{PayloadKey, hash};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::support::*;

/// One provisioning and one launch.
struct Recording {
    /// Every byte to and from the server, the signer, the TPM, the disk and the stub.
    traffic: Vec<u8>,
    hello: Hello,
    reply: Reply,
    /// Read from the emulated CPU's memory, where a quantum computer would work it out.
    stub_s_secret: SecretKey,
}

fn record(sandbox: &Sandbox, rig: &Rig, package: &PackageFile) -> Recording {
    let tape = Arc::new(Mutex::new(Vec::new()));
    let taped = |carrier| {
        let tape = Arc::clone(&tape);
        Tamper::new(carrier, move |call: Call, honest| {
            let answer = honest.call(call.clone());
            tape.lock().unwrap().extend(wire::encode(&(call, &answer)));
            answer
        })
    };
    let provisioning = rig.start("provisioning", taped(rig.connected()));
    provisioning.ask(&rig.provision_request(sandbox)).unwrap().unwrap();
    drop(provisioning);

    let ((package, signed), decryption) =
        (package.program().unwrap(), rig.start("decryption", taped(rig.carrier.share())));
    let enclave = steps::load(&*rig.cpu, &signed).unwrap();
    let hello = Stub(&enclave).greet(decryption.peer(), package.authenticator).unwrap();
    let variables = signed.image.regions().iter().rev();
    let mut variables = variables.filter(|it| it.flags.contains(SecinfoFlags::W));
    let variables = variables.find(|it| it.measured().is_some()).unwrap();
    let mut memory = vec![0; variables.size() as usize];
    let ours = File::open("/proc/self/mem").unwrap();
    ours.read_exact_at(&mut memory, enclave.base() + variables.offset).unwrap();
    let mut secrets = memory.windows(32).filter_map(|bytes| SecretKey::from_slice(bytes).ok());
    let is_it = |it: &SecretKey| it.public_key().to_sec1_point(false).as_bytes() == hello.public;
    let stub_s_secret = secrets.find(is_it).unwrap();

    let request = Request::Unlock {
        authenticator: package.authenticator.into(),
        hello: hello.as_bytes().into(),
    };
    let reply = Reply::read_from_bytes(&decryption.ask(&request).unwrap().unwrap()).unwrap();
    Stub(&enclave).decrypt(&reply).unwrap();
    let traffic = [&tape.lock().unwrap()[..], &wire::encode(&request), reply.as_bytes()].concat();
    Recording { traffic, hello, reply, stub_s_secret }
}

/// A package of the first release's kind, and one with both keys.
fn both_kinds(sandbox: &Sandbox) -> [PackageFile; 2] {
    sandbox.one_key_card("machine-1", "one-key.toml", |_| ());
    ["one-key.toml", "machine-1/card.toml"].map(|card| {
        sandbox.pack_hello(card, "it.pkg", "").ok();
        PackageFile::new(card, sandbox.read("it.pkg"))
    })
}

fn shows_its_secret(package: &PackageFile, kappa: &[u8]) -> bool {
    let (image, key) = (package.program().unwrap().1.image, kappa[..32].try_into().unwrap());
    image.filled().any(|region| {
        let mut pages = Vec::new();
        image
            .read(region, |_, piece| std::io::Write::write_all(&mut pages, piece))
            .unwrap()
            .unwrap();
        let range = Range { offset: region.offset.into(), ..Range::new_zeroed() };
        range.cipher(&PayloadKey::new(key))(&mut pages);
        contains(&pages, Sandbox::TOKEN.as_bytes())
    })
}

/// Tries the HIBE secret alone, and then with each second key of these seal keys.
fn opens_with_master_key(sandbox: &Sandbox, package: &PackageFile, seal_keys: &[[u8; 16]]) -> bool {
    let (params, master) = (sandbox.manufacturer().params, sandbox.manufacturer_folder().keys());
    let (bytes, codec) = (package.program().unwrap().0.authenticator, Codec(format::AUTHENTICATOR));
    let (version, (header, encapsulation), mut sealed): (_, (Header, Encapsulation), _) =
        codec.decode_prefix(bytes).unwrap();
    let Header { identity, major, expires, .. } = &header;
    let tree = Tree::new(&params, master.unwrap().issue(&params, identity, *major).unwrap(), 0);
    let leaf = identity.calendar().leaf(*major, *expires).index;
    let first = tree.unwrap().decapsulate(&params, None, leaf, &encapsulation).unwrap();

    let mut keys = vec![*first.expose()];
    if version.0 == 2 {
        type Layer = (Svn, [u8; 32], Bytes<1088>);
        let (_, (_, _, layer), rest): (_, (Header, Encapsulation, Option<Layer>), _) =
            codec.decode_prefix(bytes).unwrap();
        let (ciphertext, public) = (layer.unwrap().2.0, sandbox.second_key("machine-1").public.0);
        let name = hash("bellerophon hibe key", &[&params.digest(), &wire::encode(&header)]);
        let (encapsulation, secret) = (wire::encode(&encapsulation), first.expose());
        keys.extend(seal_keys.iter().map(|seal_key| {
            let second = SecondKey::secret(seal_key).decapsulate(&ciphertext);
            *lattice::combine(
                Half { secret: &second, ciphertext: &ciphertext, key: &public },
                Half { secret, ciphertext: &encapsulation, key: &name },
                "bellerophon authenticator: ML-KEM-768 and BBG on BLS12-381",
            )
        }));
        sealed = rest;
    }
    let (aad, (nonce, msg)) =
        (&bytes[..bytes.len() - sealed.len()], sealed.split_first_chunk::<12>().unwrap());
    let open =
        |key: &[u8; 32]| Aes256Gcm::new(key.into()).decrypt(nonce.into(), Payload { msg, aad });
    keys.iter().flat_map(open).any(|body| shows_its_secret(package, &body[1..]))
}

#[test]
fn the_master_key_the_registry_and_a_recording_open_only_a_package_with_one_key() {
    let sandbox = Sandbox::up("");
    let ([old, new], svn) = (both_kinds(&sandbox), sandbox.second_key("machine-1").svn);
    let rig = Rig::take_over(&sandbox, "machine-1");
    let traffic = record(&sandbox, &rig, &new).traffic;
    let disks = [sandbox.files("manufacturer"), sandbox.files("machine-1/keystore")].concat();
    assert!(disks.iter().any(|(path, _)| path.ends_with("registry.sqlite")));
    let all: Vec<u8> = disks.into_iter().flat_map(|(_, bytes)| bytes).chain(traffic).collect();

    // A manufacturer that made the CPU also has its root provisioning key, and can sign any enclave
    // for a copy of it. Only the fuses that never leave the CPU are wrong.
    let root = sandbox.fuses("machine-1").root_provisioning_key;
    let on_a_copy = |root_seal_key| {
        let fuses = Fuses { root_provisioning_key: root.clone(), root_seal_key, cpusvn: svn.cpu.0 };
        steal_key(&Emulator::new(fuses), &sandbox, "get-key", SecondKey::request(svn).as_ref())
    };
    let guesses = [root.0, on_a_copy(RootKey([0; 16])), on_a_copy(root.clone())];
    assert!(opens_with_master_key(&sandbox, &old, &guesses));
    assert!(!opens_with_master_key(&sandbox, &new, &guesses));

    let lacking = rig.steal_second_key(&sandbox, svn);
    assert!(opens_with_master_key(&sandbox, &new, &[lacking]));
    assert_ne!(lacking, rig.steal_seal_key(&sandbox));
    let seed = [0, 1].map(|half| hash("bellerophon second key", &[&lacking, &[half]]));
    for secret in [&lacking[..], &seed[0], &seed[1]] {
        assert!(!contains(&all, secret) && !contains(&all, hex::encode(secret).as_bytes()));
    }
}

/// Tries the ECDH secret alone, and then with each of these in the place of the MAC.
fn opens_with_curve_secrets<'a>(
    package: &PackageFile,
    Recording { hello, reply, stub_s_secret, .. }: &Recording,
    macs: impl Iterator<Item = &'a [u8]>,
) -> bool {
    let request = request_digest(package.program().unwrap().0.authenticator);
    let label = format!("bellerophon hello {}", hello.version);
    let transcript = hash(&label, &[&hello.public, &hello.purpose, &request]);
    let transcript = hash("bellerophon reply 1", &[&transcript, &reply.public]);
    let theirs = PublicKey::from_sec1_bytes(&reply.public).unwrap();
    let shared = p256::ecdh::diffie_hellman(stub_s_secret.to_nonzero_scalar(), theirs.as_affine());
    let sealed = [&reply.sealed_key[..], &reply.tag].concat();
    let open = |salt| {
        let mut key = [0; 32];
        shared.extract::<Sha256>(salt).expand(&transcript, &mut key).unwrap();
        Aes256Gcm::new(&key.into()).decrypt(&[0; 12].into(), &sealed[..])
    };
    let salts = [None].into_iter().chain(macs.map(Some));
    salts.flat_map(open).any(|kappa| shows_its_secret(package, &kappa))
}

#[test]
fn every_elliptic_curve_secret_of_a_launch_gives_the_key_only_of_a_package_with_one_key() {
    let sandbox = Sandbox::up("");
    let (packages, rig) = (both_kinds(&sandbox), Rig::take_over(&sandbox, "machine-1"));
    let recordings = packages.each_ref().map(|package| record(&sandbox, &rig, package));
    // The sessions' secrets show what the TPM holds, and the pairing's give the master key.
    let tpm = sandbox.read("hardware/machine-1/tpm/tpm2-00.permall");
    let opened = [0, 1].map(|kind| {
        let macs = recordings[kind].traffic.windows(16).chain(tpm.windows(16));
        let by_the_exchange = opens_with_curve_secrets(&packages[kind], &recordings[kind], macs);
        [by_the_exchange, opens_with_master_key(&sandbox, &packages[kind], &[])]
    });
    assert_eq!(opened, [[true, true], [false, false]]);

    let ([_, package], [_, recording]) = (&packages, &recordings);
    let stub = package.program().unwrap().1.sigstruct;
    let mut attributes = stub.attributes;
    attributes.flags |= AttributesFlags::INIT;
    let (report, target) =
        (&recording.reply.report, (&stub.enclavehash, attributes, stub.miscselect));
    let key_id = Report::try_copy_from(report).unwrap().keyid;
    let report_key = sandbox.fuses("machine-1").report_key(target, &key_id, &PKCS1_PAD);
    let lacking = fuses::cmac(&report_key, [&report[..384]]);
    assert!(opens_with_curve_secrets(package, recording, [&lacking[..]].into_iter()));

    // The server's key share: its extension, its length, SecP256r1MLKEM768, and 1,153 bytes.
    assert!(contains(&recording.traffic, &[0x00, 0x33, 0x04, 0x85, 0x11, 0xeb, 0x04, 0x81]));
}

/// A quantum computer finds an RSA key from any package that it signed.
#[test]
fn the_developer_s_key_opens_only_an_input_with_one_key() {
    let sandbox = Sandbox::up("");
    let pem = DEVELOPER.to_pem();
    sandbox.write("developer.pem", &pem);
    sandbox.one_key_card("machine-1", "one-key.toml", |_| ());
    sandbox.pack(&PROBE, "probe.pkg", "--signing-key developer.pem");
    let id = encryptor::Package::parse(&sandbox.read("probe.pkg")).unwrap().header.package;
    let package_key = hash("bellerophon package key", &[pem.as_bytes(), &id.0]);
    let opens = ["one-key.toml", "machine-1/card.toml"].map(|card| {
        let to = format!("--manufacturer manufacturer.toml --for {card}");
        sandbox
            .run(&format!("seal probe.pkg {to} --signing-key developer.pem -i token -o input"))
            .ok();
        sandbox.write("result", sandbox.feed("probe.pkg", "sealed-echo", "input").ok().0.stdout);
        let opened =
            sandbox.run("open probe.pkg result --answers input --signing-key developer.pem");
        assert_eq!(opened.ok().text(), Sandbox::TOKEN);

        let mut input = &sandbox.read("input")[..];
        let envelope = sealed::Envelope::read(&mut input).unwrap();
        let kappa = hash("bellerophon input kappa", &[pem.as_bytes(), &envelope.salt]);
        let (kappa, package_key) = (PayloadKey::new(kappa), sealed::PackageKey::new(package_key));
        std::io::read_to_string(envelope.open(&kappa, &package_key, input)).is_ok()
    });
    assert_eq!(opens, [true, false]);
}
