//! The group elements of a BBG key, and the algebra on them.

use serde::{Deserialize, Serialize};

use crate::curve::{G1, G2, Group};
use crate::fixed_base::G;
use crate::identity::descend;
use crate::{Error, encoding, random};

/// The key to one point of the hierarchy. Its secrets are on the heap, so that moving it, as a
/// growing list does, leaves no copy of them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Node {
    /// The identity's point. Public, and kept because it is slow to compute.
    pub q: G2,
    pub a0: Box<G2>,
    pub a1: Box<G1>,
    /// One for each open level, from the top down. Other levels are out of this key's reach.
    #[serde(deserialize_with = "encoding::per_level")]
    pub b: Vec<G2>,
}

impl Node {
    /// Adds a fresh `t` to this key's `r`, so that it says nothing of the key it came from.
    /// `bases` are those of its open levels.
    pub fn rerandomise<'a>(
        mut self,
        bases: impl IntoIterator<Item = &'a G2>,
    ) -> Result<Self, Error> {
        let t = random::scalar()?;
        *self.a0 = self.a0.plus(&self.q.times(&t));
        *self.a1 = self.a1.plus(&G.times(&t));
        for (b, h) in self.b.iter_mut().zip(bases) {
            *b = b.plus(&h.times(&t));
        }
        Ok(self)
    }

    /// The key one tree level down for each of `bases`, along `path`. It has this key's `r`, so
    /// it must not be kept beside another that does.
    pub fn descendant(&self, bases: &[G2], path: u32) -> Result<Self, Error> {
        let (spent, open) = self.b.split_at_checked(bases.len()).ok_or(Error::TooDeep)?;
        Ok(Self {
            q: descend(&self.q, bases, path),
            a0: Box::new(descend(&self.a0, spent, path)),
            a1: self.a1.clone(),
            b: open.to_vec(),
        })
    }
}
