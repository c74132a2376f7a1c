//! Winternitz chains of depth 4 under a Merkle tree. Not part of the interface: nothing here
//! keeps a leaf from being used twice.
//!
//! A token is the leaf's number, the seed, one value from each chain, and the leaf's siblings.

use std::marker::PhantomData;

use sha2::digest::Output;
use sha2::{Digest, Sha256, Sha384};
use zeroize::{Zeroize, Zeroizing};

pub const HEIGHT: usize = 10;
pub const LEAVES: u32 = 1 << HEIGHT;
const STEPS: u8 = 3;
/// The largest checksum, 3 × 192, is below 4⁵.
const CHECKSUM_DIGITS: usize = 5;

/// One strength of the scheme.
pub trait Parameters: Sized {
    /// For messages and the tree.
    type Hash: Digest;
    /// A value in a chain, and the seed.
    type Value: Copy + Default + AsRef<[u8]> + AsMut<[u8]> + Zeroize;

    /// f. Every link of every key has a function of its own, so a search has one target at a time.
    fn step(seed: &Self::Value, link: Link, value: &Self::Value) -> Self::Value {
        let (leaf, chain) = (link.leaf.to_be_bytes(), link.chain.to_be_bytes());
        value_of::<Self>("f", &[seed.as_ref(), &leaf, &chain, &[link.step], value.as_ref()])
    }
}

/// Where a step is taken.
#[derive(Clone, Copy)]
pub struct Link {
    pub leaf: u32,
    pub chain: u16,
    pub step: u8,
}

pub struct Classical;

impl Parameters for Classical {
    type Hash = Sha256;
    type Value = [u8; 16];
}

pub struct PostQuantum;

impl Parameters for PostQuantum {
    type Hash = Sha384;
    type Value = [u8; 32];
}

/// A key with its whole tree, in any strength.
pub trait Signer {
    fn id(&self) -> Vec<u8>;
    /// Two messages on one leaf allow forgery.
    fn token(&self, leaf: u32, message: &[u8]) -> Vec<u8>;
}

pub struct Tree<P: Parameters> {
    secret: Zeroizing<Vec<u8>>,
    seed: P::Value,
    /// The root is at 1, and the children of `n` at `2n` and `2n + 1`.
    nodes: Vec<Output<P::Hash>>,
    parameters: PhantomData<P>,
}

impl<P: Parameters> Tree<P> {
    pub fn new(secret: &[u8]) -> Self {
        // No value of one strength may be the start of the other's.
        let secret = Zeroizing::new([secret, &[size_of::<P::Value>() as u8]].concat());
        let (seed, nodes) = (value_of::<P>("seed", &[&secret]), Vec::new());
        let mut tree = Self { secret, seed, nodes, parameters: PhantomData };
        tree.nodes.resize(LEAVES as usize, Default::default());
        for leaf in 0..LEAVES {
            let ends = tree.values(leaf, vec![STEPS; chains::<P>()]);
            tree.nodes.push(leaf_hash::<P>(&seed, leaf, &ends));
        }
        for at in (1..LEAVES).rev() {
            let children = [0, 1].map(|side| &tree.nodes[2 * at as usize + side][..]);
            tree.nodes[at as usize] = node_hash::<P>(&seed, at, children);
        }
        tree
    }

    /// Each chain's start, stepped as often as its digit says.
    fn values(&self, leaf: u32, digits: Vec<u8>) -> Vec<u8> {
        let mut values = Vec::with_capacity(digits.len() * size_of::<P::Value>());
        for (chain, digit) in (0u16..).zip(digits) {
            let fields = [&self.secret[..], &leaf.to_be_bytes(), &chain.to_be_bytes()];
            let start = Zeroizing::new(value_of::<P>("start", &fields));
            values.extend(walk::<P>(&self.seed, (leaf, chain), 0..digit, &start).as_ref());
        }
        values
    }
}

impl<P: Parameters> Signer for Tree<P> {
    fn id(&self) -> Vec<u8> {
        id::<P>(&self.seed, &self.nodes[1])
    }

    fn token(&self, leaf: u32, message: &[u8]) -> Vec<u8> {
        let values = self.values(leaf, digits::<P>(&self.seed, leaf, message));
        let sibling = |level: usize| &self.nodes[((LEAVES + leaf) as usize >> level) ^ 1][..];
        let parts = [&leaf.to_be_bytes()[..], self.seed.as_ref(), &values];
        parts.into_iter().chain((0..HEIGHT).map(sibling)).flatten().copied().collect()
    }
}

/// The bytes in a token.
pub fn token_len<P: Parameters>() -> usize {
    4 + (1 + chains::<P>()) * size_of::<P::Value>() + HEIGHT * <P::Hash as Digest>::output_size()
}

pub fn surname<P: Parameters>(message: &[u8], token: &[u8]) -> Option<Vec<u8>> {
    let (leaf, rest) =
        token.split_first_chunk::<4>().filter(|_| token.len() == token_len::<P>())?;
    let leaf = Some(u32::from_be_bytes(*leaf)).filter(|leaf| *leaf < LEAVES)?;
    let (values, siblings) = rest.split_at((1 + chains::<P>()) * size_of::<P::Value>());
    let mut values = values.chunks(size_of::<P::Value>()).map(truncate::<P>);
    let seed = values.next()?;

    let mut ends = Vec::with_capacity(rest.len());
    for ((chain, digit), value) in (0u16..).zip(digits::<P>(&seed, leaf, message)).zip(values) {
        ends.extend(walk::<P>(&seed, (leaf, chain), digit..STEPS, &value).as_ref());
    }
    let (mut node, mut at) = (leaf_hash::<P>(&seed, leaf, &ends), LEAVES + leaf);
    for sibling in siblings.chunks(node.len()) {
        let children = if at % 2 == 0 { [&node[..], sibling] } else { [sibling, &node[..]] };
        at /= 2;
        node = node_hash::<P>(&seed, at, children);
    }
    Some(id::<P>(&seed, &node))
}

/// The message's hash in base 4, then a checksum that falls when any of those digits rises.
pub fn digits<P: Parameters>(seed: &P::Value, leaf: u32, message: &[u8]) -> Vec<u8> {
    let hash = hash::<P::Hash>("msg", &[seed.as_ref(), &leaf.to_be_bytes(), message]);
    let mut digits = Vec::with_capacity(chains::<P>());
    digits.extend(hash.iter().flat_map(|byte| [6, 4, 2, 0].map(|shift| (byte >> shift) & 3)));
    let checksum: usize = digits.iter().map(|digit| usize::from(STEPS - digit)).sum();
    digits.extend((0..CHECKSUM_DIGITS).rev().map(|place| (checksum >> (2 * place)) as u8 & 3));
    digits
}

pub fn walk<P: Parameters>(
    seed: &P::Value,
    (leaf, chain): (u32, u16),
    steps: std::ops::Range<u8>,
    from: &P::Value,
) -> P::Value {
    steps.fold(*from, |value, step| P::step(seed, Link { leaf, chain, step }, &value))
}

fn chains<P: Parameters>() -> usize {
    4 * <P::Hash as Digest>::output_size() + CHECKSUM_DIGITS
}

fn leaf_hash<P: Parameters>(seed: &P::Value, leaf: u32, ends: &[u8]) -> Output<P::Hash> {
    hash::<P::Hash>("leaf", &[seed.as_ref(), &leaf.to_be_bytes(), ends])
}

fn node_hash<P: Parameters>(
    seed: &P::Value,
    at: u32,
    [left, right]: [&[u8]; 2],
) -> Output<P::Hash> {
    hash::<P::Hash>("node", &[seed.as_ref(), &at.to_be_bytes(), left, right])
}

fn id<P: Parameters>(seed: &P::Value, root: &[u8]) -> Vec<u8> {
    hash::<P::Hash>("id", &[seed.as_ref(), root]).to_vec()
}

fn value_of<P: Parameters>(label: &str, fields: &[&[u8]]) -> P::Value {
    truncate::<P>(&hash::<Sha256>(label, fields))
}

fn truncate<P: Parameters>(bytes: &[u8]) -> P::Value {
    let mut value = P::Value::default();
    value.as_mut().copy_from_slice(&bytes[..size_of::<P::Value>()]);
    value
}

/// A label and fields, each after its length in LEB128, so that a classical step is one block.
fn hash<D: Digest>(label: &str, fields: &[&[u8]]) -> Output<D> {
    let mut hash = D::new();
    for field in [label.as_bytes()].iter().chain(fields) {
        let more = |length: &usize| (*length > 0x7f).then_some(length >> 7);
        for rest in std::iter::successors(Some(field.len()), more) {
            hash.update([rest as u8 | u8::from(rest > 0x7f) << 7]);
        }
        hash.update(field);
    }
    hash.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_field_has_a_length_of_several_bytes() {
        let (short, long) = ([1; 127], [2; 300]);
        let encoded = [&b"\x01a\x7f"[..], &short, b"\xac\x02", &long].concat();
        assert_eq!(hash::<Sha256>("a", &[&short, &long]), Sha256::digest(encoded));
    }
}
