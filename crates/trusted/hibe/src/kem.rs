//! The KEM: BBG under the Fujisaki-Okamoto transform.
//!
//! BBG alone is malleable: anyone can turn an encapsulation into another that a key will open.
//! Here `s` is a hash of a seed that the encapsulation hides, so the receiver can make the points
//! again, and accepts only those that an honest sender would have made.

use serde::{Deserialize, Deserializer, Serialize};
use subtle::{Choice, ConstantTimeEq};
use zeroize::Zeroizing;

use crate::curve::{self, G1, G2, Group, Gt, Scalar};
use crate::fixed_base::G;
use crate::hash::hash;
use crate::identity::descend;
use crate::node::Node;
use crate::stack::WipeStack;
use crate::{Error, Leaf, Params, Slot, encoding, random};

type Seed = [u8; 32];

/// The key that sender and receiver agree on.
pub struct SharedSecret(Zeroizing<[u8; 32]>);

impl SharedSecret {
    /// The key's bytes.
    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }
}

/// What the sender sends: the masked seed, `B`, `C` and, with a wildcard, `W`. It stays as bytes,
/// unchecked, until it is opened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Encapsulation(pub(crate) Vec<u8>);

impl<'de> Deserialize<'de> for Encapsulation {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        encoding::at_most(size_of::<Seed>() + G1::LEN + 2 * G2::LEN, deserializer).map(Self)
    }
}

/// Makes a fresh secret for `leaf` of the tree under `prefix`. One slot may be [`Slot::Any`]: then
/// every tree that agrees on the other slots can open it.
pub fn encapsulate(
    params: &Params,
    prefix: &[Slot],
    leaf: Leaf,
) -> Result<(SharedSecret, Encapsulation), Error> {
    let tree_bases = params.bases_below(prefix, leaf.height.into())?;
    if leaf.index >> leaf.height != 0 {
        return Err(Error::NoSuchLeaf);
    }
    let mut open = params.open_bases(prefix);
    let (wildcard_base, None) = (open.next(), open.next()) else {
        return Err(Error::OpenSlot);
    };
    let q = descend(&params.point(prefix), tree_bases, leaf.index);

    let _wipe = WipeStack;
    let seed = random::bytes()?;
    let (s, secret) = derive(params, prefix, leaf, &seed);
    let mut bytes = mask(&seed, &params.z.times(&s)).to_vec();
    Points::new(&s, &q, wildcard_base).encode(&mut bytes);
    Ok((secret, Encapsulation(bytes)))
}

/// Opens an encapsulation with the `key` to `leaf` under `prefix`.
pub fn decapsulate(
    params: &Params,
    key: &Node,
    prefix: &[Slot],
    wildcard: Option<usize>,
    leaf: Leaf,
    encapsulation: &Encapsulation,
) -> Result<SharedSecret, Error> {
    let (masked, points) = encapsulation.0.split_first_chunk().ok_or(Error::Invalid)?;
    let received = Points::decode(points).ok_or(Error::Invalid)?;

    // A wildcard's `C` lacks the receiver's name, and the sender's `Q` did too.
    let (mut prefix, mut c, mut q) = (prefix.to_vec(), received.c.clone(), key.q.clone());
    let wildcard_base = match (wildcard, &received.w) {
        (None, None) => None,
        (Some(index), Some(w)) => {
            let (slot, h) = prefix.iter_mut().zip(&params.h).nth(index).ok_or(Error::Invalid)?;
            let name = slot.label().ok_or(Error::OpenSlot)?;
            *slot = Slot::Any;
            c = c.plus(&w.times(&name));
            q = q.plus(&h.times(&name).negated());
            Some(h)
        }
        _ => return Err(Error::Invalid),
    };

    let seed = mask(masked, &Gt::pairing([(&received.b, &key.a0), (&key.a1, &c.negated())]));
    let (s, secret) = derive(params, &prefix, leaf, &seed);
    let honest = received.ct_eq(&Points::new(&s, &q, wildcard_base));
    bool::from(honest).then_some(secret).ok_or(Error::Invalid)
}

/// `s` and the shared secret, both bound to the parameters and to the identity as it was sent.
pub fn derive(
    params: &Params,
    prefix: &[Slot],
    leaf: Leaf,
    seed: &Seed,
) -> (Zeroizing<Scalar>, SharedSecret) {
    // No label is zero, so zero can mark the wildcard.
    let slots: Vec<u8> = prefix.iter().flat_map(|slot| slot.label().unwrap_or([0; 32])).collect();
    let (digest, index) = (params.digest(), leaf.index.to_be_bytes());
    let parts: [&[u8]; 5] = [&digest, &slots, &[leaf.height], &index, seed];
    (curve::reduce(&hash("coins", &parts)), SharedSecret(hash("secret", &parts)))
}

/// Hides a seed under BBG's shared element, or recovers it.
pub fn mask(seed: &Seed, shared: &Gt) -> Zeroizing<Seed> {
    let mut out = hash("mask", &[shared.encode().as_slice()]);
    out.iter_mut().zip(seed).for_each(|(out, byte)| *out ^= byte);
    out
}

/// A plain BBG encapsulation.
pub struct Points {
    pub b: G1,
    pub c: G2,
    pub w: Option<G2>,
}

impl Points {
    pub fn new(s: &Scalar, q: &G2, wildcard_base: Option<&G2>) -> Self {
        Self { b: G.times(s), c: q.times(s), w: wildcard_base.map(|h| h.times(s)) }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend(*self.b.encode());
        out.extend(*self.c.encode());
        out.extend(self.w.iter().flat_map(|w| *w.encode()));
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (b, rest) = bytes.split_at_checked(G1::LEN)?;
        let (c, w) = rest.split_at_checked(G2::LEN)?;
        let w = if w.is_empty() { None } else { Some(G2::decode(w)?) };
        Some(Self { b: G1::decode(b)?, c: G2::decode(c)?, w })
    }
}

impl ConstantTimeEq for Points {
    /// Compares `C` and `W` apart. The pairing sees only `C + name·W`, so a check of that sum
    /// would let anyone shift weight between the two.
    fn ct_eq(&self, other: &Self) -> Choice {
        self.b.ct_eq(&other.b)
            & self.c.ct_eq(&other.c)
            & self.w.as_slice().ct_eq(other.w.as_slice())
    }
}
