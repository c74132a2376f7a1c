//! The parts of an identity. All of them are public information.

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::Error;
use crate::curve::{self, G2, Group, Scalar};
use crate::hash::hash;

/// One level of an identity's prefix.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Serialize, Deserialize)]
pub enum Slot {
    /// This name and no other.
    Named(Label),
    /// In a key, a slot that a delegate may fill. In an encapsulation, a wildcard.
    Any,
}

/// A name, hashed to a scalar. Never zero, which would name the level above.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Serialize)]
pub struct Label(pub(crate) Scalar);

/// A leaf of the binary tree that hangs under a prefix.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Leaf {
    /// The levels in the tree. With none, the prefix itself is the only leaf.
    pub height: u8,
    /// Which leaf, from the left: less than `2^height`.
    pub index: u32,
}

impl Slot {
    pub(crate) fn label(&self) -> Option<Scalar> {
        match self {
            Self::Named(label) => Some(label.0),
            Self::Any => None,
        }
    }
}

impl Label {
    /// The label for `bytes`. Give each kind of name a `domain` of its own.
    pub fn hash(domain: &str, bytes: &[u8]) -> Self {
        Self(*curve::reduce(&hash("label", &[domain.as_bytes(), bytes])))
    }
}

impl<'de> Deserialize<'de> for Label {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = Scalar::deserialize(deserializer)?;
        curve::is_scalar(&bytes).then_some(Self(bytes)).ok_or(de::Error::custom(Error::Malformed))
    }
}

/// Adds to `start` the way down a tree that has one of `bases` per level. The low bits of `path`
/// spell the way, most significant first.
///
/// Left is the scalar 1 and right is 2, so this takes no multiplication. Left cannot be 0: a left
/// child's key would then be its parent's.
pub fn descend(start: &G2, bases: &[G2], path: u32) -> G2 {
    bases.iter().rev().enumerate().fold(start.clone(), |sum, (bit, base)| match (path >> bit) & 1 {
        0 => sum.plus(base),
        _ => sum.plus(&base.double()),
    })
}
