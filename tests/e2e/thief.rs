//! A thief with a whole machine, who follows `docs/formats.md` with another pairing library
//! and heeds none of our checks.

use bls12_381_plus::{G1Affine, G2Affine, G2Projective, Scalar, pairing};
use documents::{Document, Enrolment};
use encryptor::Package;
use hibe::Slot;
use protocol::authenticator::Header;
use protocol::{Identity, Major, Manufacturer, Timestamp, aead, wire};
use serde::Deserialize;
use sha2::{Digest, Sha512};

use crate::support::*;

#[derive(Deserialize)]
struct Node {
    _point: Vec<u8>,
    a0: Vec<u8>,
    a1: Vec<u8>,
    b: Vec<Vec<u8>>,
}

type Tree = ([u8; 32], Vec<Slot>, u8, u32, Vec<Node>);
type Keys = (Manufacturer, Identity, Timestamp, Vec<(Major, Tree)>);
/// κ, the measurement and the purpose, then the policy.
type Body = ([[u8; 32]; 3], ([u8; 32], u16, u16, u64, u64, u32));
type Record = ([u8; 32], [u8; 16]);

/// Every HIBE key in any of `files`, under any record anywhere in the TPM's memory.
fn loot([seal_key, tpm]: [&[u8]; 2], tpm_state: &[u8], files: &[Vec<u8>]) -> Vec<Node> {
    let record_key = unlock::hash("bellerophon record", &[seal_key, tpm]);
    let auth = unlock::hash("bellerophon index auth", &[seal_key, tpm]);
    assert!(contains(tpm_state, &auth[..16]), "the auth value is this TPM's own");
    let records =
        tpm_state.windows(77).filter_map(|bytes| aead::open::<Record>(&record_key, &[], bytes));
    let opened = records.flat_map(|(key, _)| {
        files.iter().filter_map(move |file| aead::open::<Keys>(&key, &[], file.get(1..)?))
    });
    opened.flat_map(|(.., trees)| trees).flat_map(|(_, (.., nodes))| nodes).collect()
}

fn hash(parts: &[&[u8]]) -> [u8; 32] {
    let mut hash = Sha512::new();
    for part in [&b"bellerophon/hibe/v1"[..]].iter().chain(parts) {
        hash.update([&(part.len() as u64).to_be_bytes(), *part].concat());
    }
    hash.finalize()[..32].try_into().unwrap()
}

/// Takes `node` down the rest of the authenticator's path, wherever in a tree it came from.
fn opens(node: &Node, manufacturer: &Manufacturer, authenticator: &[u8]) -> bool {
    let ((header, encapsulation), sealed): ((Header, Vec<u8>), _) =
        wire::decode_prefix(authenticator).unwrap();
    let leaf = header.identity.calendar().leaf(header.major, header.expires);
    let g1 = |bytes: &[u8]| G1Affine::from_uncompressed(bytes.try_into().unwrap()).unwrap();
    let g2 = |bytes: &[u8]| G2Affine::from_uncompressed(bytes.try_into().unwrap()).unwrap();
    let turns =
        (0..node.b.len()).rev().map(|bit| Scalar::from(1 + u64::from(leaf.index >> bit & 1)));
    let a0 = node
        .b
        .iter()
        .zip(turns)
        .fold(G2Projective::from(g2(&node.a0)), |sum, (b, turn)| sum + g2(b) * turn);
    let shared = pairing(&g1(&encapsulation[32..128]), &a0.into())
        - pairing(&g1(&node.a1), &g2(&encapsulation[128..]));

    let mask = hash(&[b"mask", &shared.to_bytes()]);
    let seed: Vec<u8> = mask.iter().zip(&encapsulation).map(|(a, b)| a ^ b).collect();
    let label = |slot: &Slot| wire::encode(slot).last_chunk::<32>().unwrap().to_vec();
    let labels: Vec<u8> = header.identity.slots(header.major).iter().flat_map(label).collect();
    let key = hash(&[
        b"secret",
        &manufacturer.params.digest(),
        &labels,
        &[leaf.height],
        &leaf.index.to_be_bytes(),
        &seed,
    ]);
    aead::open::<Body>(&key, &authenticator[..authenticator.len() - sealed.len()], sealed).is_some()
}

#[test]
fn a_stolen_machine_holds_no_key_to_what_has_expired() {
    let sandbox = Sandbox::with_clock("--major 1h --minor 1m");
    // The second key is never erased, so this thief has it. Only the first stands in the way.
    sandbox.one_key_card("machine-1", "card.toml", |_| ());
    sandbox.pack_hello("card.toml", "short.pkg", "--expires 10m").ok();
    sandbox.pack_hello("card.toml", "long.pkg", "--expires 50m").ok();
    let rig = Rig::take_over(&sandbox, "machine-1");
    let (seal_key, manufacturer) = (rig.steal_seal_key(&sandbox), sandbox.manufacturer());
    let enrolment = Enrolment::load(&sandbox.dir.join("machine-1/enrolment.toml")).unwrap();
    let mut every_file = Vec::new();
    let mut steal = || {
        every_file.extend(sandbox.files("machine-1").into_iter().map(|(_, bytes)| bytes));
        let nodes = loot(
            [&seal_key, &enrolment.endorsement_key],
            &sandbox.read("hardware/machine-1/tpm/tpm2-00.permall"),
            &every_file,
        );
        ["short.pkg", "long.pkg"].map(|name| {
            let package = sandbox.read(name);
            nodes.iter().any(|node| {
                opens(node, &manufacturer, Package::parse(&package).unwrap().authenticator)
            })
        })
    };
    assert_eq!(steal(), [true, true]);
    rig.rotate(rig.honest(), sandbox.now().plus(5 * MINUTE)).unwrap();
    assert_eq!(steal(), [true, true]);
    // The very next minor epoch, so that the nearest neighbours of its leaf are still held.
    let expires = sandbox.expiry("short.pkg");
    rig.rotate(rig.honest(), expires).unwrap();
    assert_eq!(steal(), [true, true]);
    rig.rotate(rig.honest(), expires.plus(MINUTE)).unwrap();
    assert_eq!(steal(), [false, true]);
}
