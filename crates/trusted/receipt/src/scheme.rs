//! One-time signatures with secret key exposure, after Gurevin, Jin, Nguyen, Khan and van Dijk.
//!
//! P and Q generate G1 and G2, and a digest B has n = 128 digits in base 4. W is a hash of the
//! public key, and U and T are hashes of that and the slot's number.
//!
//! | | |
//! |-|-|
//! | key | `A = a·Q` is public, and `S = a·W` is secret |
//! | slot | `y = r·Q`, and `K[j][b] = S + r·T + b·n·4^j·r·U + v[j]·P`, where the `v[j]` sum to zero |
//! | signature | `y`, and `z = Σ K[j][digit j of B] = n·(S + r·(T + B·U))` |

use std::array;

use protocol::{Bytes, Refusal};
use serde::{Deserialize, Serialize};
use unlock::{Purpose, hash};
use zeroize::Zeroizing;

use crate::curve::{self, G1, G2, Scalar};

pub(crate) const LOG_DIGITS: usize = 7;
pub(crate) const DIGITS: usize = 1 << LOG_DIGITS;

/// What a slot signs: the number B, little-endian.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Digest(pub [u8; 32]);

/// A machine's public key for one major epoch: the point A, compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VerifyingKey(pub(crate) Bytes<96>);

/// The secret S, which makes any number of one-time [`Slot`]s.
pub struct SigningKey {
    public: VerifyingKey,
    s: G1,
}

/// 512 subkeys, which can be read once. It has no stored form, so it cannot be rolled back.
pub struct Slot {
    pub(crate) index: u64,
    pub(crate) y: G2,
    pub(crate) subkeys: Vec<[G1; 4]>,
}

/// The 128 subkeys that one digest chooses. If they leak, they sign that digest and no other.
pub struct Subkeys {
    index: u64,
    y: G2,
    pub(crate) chosen: Vec<G1>,
}

/// A slot's number, `y` and `z`.
///
/// Anyone can turn one into other bytes for the same digest, so tell receipts apart by their nonces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    pub(crate) index: Bytes<8>,
    pub(crate) y: Bytes<96>,
    pub(crate) z: Bytes<48>,
}

/// The points U and T of one slot.
pub(crate) struct Bases {
    pub u: G1,
    pub t: G1,
}

impl Digest {
    /// What is signed when the enclave with `measurement` asks for `purpose`.
    pub fn pick(purpose: Purpose, measurement: &[u8; 32]) -> Self {
        Self(hash("bellerophon receipt pick", &[&purpose.0, measurement]))
    }

    fn digits(&self) -> impl Iterator<Item = usize> {
        self.0.into_iter().flat_map(|byte| [0, 2, 4, 6].map(|shift| usize::from(byte >> shift) & 3))
    }
}

impl SigningKey {
    /// The key that `seed` stands for. `a` is not kept.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        let half = |which: u8| hash("bellerophon receipt key", &[seed, &[which]]);
        let a = curve::reduce(Zeroizing::new([0, 1].map(half)).as_flattened());
        let public = VerifyingKey(Bytes(G2::of(&a).encode()));
        Self { s: public.w().times(&a), public }
    }

    /// The public key that checks this key's signatures.
    pub fn verifying_key(&self) -> VerifyingKey {
        self.public
    }

    /// Makes a slot from fresh random numbers. Its index is random too, so there is no counter
    /// for a host to roll back.
    // In a frame of its own, which its caller can wipe.
    #[inline(never)]
    pub fn slot(&self) -> Result<Slot, Refusal> {
        let index = u64::from_be_bytes(protocol::random()?);
        Ok(self.slot_from(index, &self.public.bases(index), &*random_scalar()?, &masks()?))
    }

    pub(crate) fn slot_from(&self, index: u64, bases: &Bases, r: &Scalar, masks: &[G1]) -> Slot {
        let common = &self.s + &bases.t.times(r);
        let mut step = bases.u.times(r).shifted(LOG_DIGITS);
        let row = |mask: &G1| {
            let mut next = &common + mask;
            let row = array::from_fn(|_| {
                let after = &next + &step;
                std::mem::replace(&mut next, after)
            });
            step = step.shifted(2);
            row
        };
        Slot { index, y: G2::of(r), subkeys: masks.iter().map(row).collect() }
    }
}

impl Slot {
    /// Gives the subkeys that `digest` chooses, and wipes them all.
    ///
    /// ```compile_fail,E0382
    /// # use bellerophon_receipt::{Digest, SigningKey};
    /// let slot = SigningKey::from_seed(&[1; 32]).slot().unwrap();
    /// slot.read(&Digest([1; 32]));
    /// slot.read(&Digest([2; 32]));
    /// ```
    pub fn read(self, digest: &Digest) -> Subkeys {
        let chosen = self.subkeys.iter().zip(digest.digits()).filter_map(|(row, at)| row.get(at));
        Subkeys { index: self.index, chosen: chosen.cloned().collect(), y: self.y }
    }
}

impl Subkeys {
    /// The signature, which takes no other secret.
    pub fn sum(&self) -> Signature {
        Signature {
            index: Bytes(self.index.to_be_bytes()),
            y: Bytes(self.y.encode()),
            z: Bytes(sum(&self.chosen).encode()),
        }
    }
}

impl VerifyingKey {
    /// Whether one of this key's slots signed `digest`.
    pub fn verifies(&self, digest: &Digest, signature: &Signature) -> bool {
        self.verifies_with(&self.bases(u64::from_be_bytes(signature.index.0)), digest, signature)
    }

    /// e(z, Q) = e(n·W, A) · e(n·(T + B·U), y).
    pub(crate) fn verifies_with(&self, bases: &Bases, digest: &Digest, it: &Signature) -> bool {
        let points = (G2::decode(&self.0.0), G2::decode(&it.y.0), G1::decode(&it.z.0));
        let (Some(a), Some(y), Some(z)) = points else { return false };
        let [w, x] = [self.w(), bases.point(digest)].map(|point| point.shifted(LOG_DIGITS));
        curve::pairings_cancel([(&-z, &G2::generator()), (&w, &a), (&x, &y)])
    }

    pub(crate) fn w(&self) -> G1 {
        G1::hash(&hash("W", &[&self.0.0]))
    }

    /// Each slot has its own, so that one which is read twice gives nothing away about another.
    pub(crate) fn bases(&self, index: u64) -> Bases {
        let base = |label| G1::hash(&hash(label, &[&self.0.0, &index.to_be_bytes()]));
        Bases { u: base("U"), t: base("T") }
    }
}

impl Bases {
    pub fn point(&self, digest: &Digest) -> G1 {
        &self.t + &self.u.times(&digest.0)
    }
}

/// The `v[j]·P`. They cancel only when one subkey of every row is added.
pub(crate) fn masks() -> Result<Vec<G1>, Refusal> {
    let mut masks = Vec::with_capacity(DIGITS);
    for _ in 1..DIGITS {
        masks.push(G1::generator().times(&*random_scalar()?));
    }
    masks.push(-sum(&masks));
    Ok(masks)
}

pub(crate) fn random_scalar() -> Result<Zeroizing<Scalar>, Refusal> {
    Ok(curve::reduce(&*Zeroizing::new(protocol::random::<64>()?)))
}

fn sum(points: &[G1]) -> G1 {
    points.iter().fold(G1::default(), |sum, point| &sum + point)
}
