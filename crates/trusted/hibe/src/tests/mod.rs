//! Tests, and what they share. They live inside the crate because an attacker's view needs its
//! private parts.

mod arithmetic;
mod delegation;
mod encoding;
mod forward_security;
mod kem;
#[cfg(target_os = "linux")]
mod memory;
mod oracle;
pub mod seeded;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::curve::{G1, G2, Gt};
use crate::kem::Points;
use crate::node::Node;
use crate::*;

fn named(name: &str) -> Slot {
    Slot::Named(Label::hash("test", name.as_bytes()))
}

/// A prefix of one-letter names, with `*` for [`Slot::Any`].
fn prefix(letters: &str) -> Vec<Slot> {
    letters.chars().map(|c| if c == '*' { Slot::Any } else { named(&c.to_string()) }).collect()
}

fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).unwrap()
}

fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok()
}

/// Plain BBG decapsulation, with none of the KEM's checks.
fn shared_element(key: &Node, b: &G1, c: &G2) -> Gt {
    Gt::pairing([(b, &key.a0), (&key.a1, &c.negated())])
}

fn points(sealed: &Encapsulation) -> Points {
    Points::decode(&sealed.0[32..]).unwrap()
}

/// Encodings of points on the two curves but outside their prime-order subgroups.
fn off_subgroup() -> ([u8; 96], [u8; 192]) {
    use bls12_381_plus::{G1Affine, G2Affine};
    fn compressed<const N: usize>(x: u8) -> [u8; N] {
        let mut bytes = [0; N];
        (bytes[0], bytes[N - 1]) = (0x80, x);
        bytes
    }
    let p = (1..).find_map(|x| G1Affine::from_compressed_unchecked(&compressed(x)).into_option());
    let q = (1..).find_map(|x| G2Affine::from_compressed_unchecked(&compressed(x)).into_option());
    let (p, q) = (p.unwrap(), q.unwrap());
    assert!(!bool::from(p.is_torsion_free() | q.is_torsion_free()));
    (p.to_uncompressed(), q.to_uncompressed())
}

/// Every kind of encoding to refuse in place of the `good` point of G1 or G2.
fn bad_points(good: &[u8]) -> Vec<(&'static str, Vec<u8>)> {
    use bls12_381_plus::{G1Affine, G2Affine};
    let (outside, mut compressed) = match good.try_into() {
        Ok(p) => {
            let compressed = G1Affine::from_uncompressed(p).unwrap().to_compressed();
            (off_subgroup().0.to_vec(), compressed.to_vec())
        }
        Err(_) => {
            let q = G2Affine::from_uncompressed(good.try_into().unwrap()).unwrap();
            (off_subgroup().1.to_vec(), q.to_compressed().to_vec())
        }
    };
    compressed.resize(good.len(), 0);
    let zeros = vec![0; good.len()];
    let (mut infinity, mut off_curve, mut unreduced) =
        (zeros.clone(), good.to_vec(), good.to_vec());
    infinity[0] = 0x40;
    off_curve[good.len() - 1] ^= 1;
    let modulus = hex::decode(concat!(
        "1a0111ea397fe69a4b1ba7b6434bacd764774b84f38512bf",
        "6730d2a0f6b0f6241eabfffeb153ffffb9feffffffffaaab"
    ));
    let mut carry = 0;
    for (byte, add) in unreduced.iter_mut().rev().zip(modulus.unwrap().iter().rev()) {
        (*byte, carry) = byte.carrying_mul_add(1, *add, carry);
    }
    vec![
        ("infinity", infinity),
        ("all zeros", zeros),
        ("off the curve", off_curve),
        ("off the subgroup", outside),
        ("compressed", compressed),
        ("unreduced", unreduced),
    ]
}

/// A hierarchy whose trees all have one height.
struct World {
    params: Params,
    master: MasterKey,
    height: u8,
}

impl World {
    fn new(slots: usize, height: u8) -> Self {
        let (params, master) = setup(slots + usize::from(height)).unwrap();
        Self { params, master, height }
    }

    fn key(&self, letters: &str) -> Key {
        self.master.key(&self.params, &prefix(letters), self.height.into()).unwrap()
    }

    fn tree(&self, letters: &str, position: u32) -> Tree {
        Tree::new(&self.params, self.key(letters), position).unwrap()
    }

    fn seal(&self, letters: &str, index: u32) -> ([u8; 32], Encapsulation) {
        let leaf = Leaf { height: self.height, index };
        let (secret, sealed) = encapsulate(&self.params, &prefix(letters), leaf).unwrap();
        (*secret.expose(), sealed)
    }

    fn open(
        &self,
        tree: &Tree,
        wildcard: Option<usize>,
        index: u32,
        sealed: &Encapsulation,
    ) -> Result<[u8; 32], Error> {
        tree.decapsulate(&self.params, wildcard, index, sealed).map(|secret| *secret.expose())
    }

    #[track_caller]
    fn assert_opens(&self, tree: &Tree, letters: &str, index: u32) {
        let (secret, sealed) = self.seal(letters, index);
        assert_eq!(self.open(tree, letters.find('*'), index, &sealed), Ok(secret));
    }
}
