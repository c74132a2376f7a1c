//! The public parameters.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::curve::{G1, G2, Group, Gt};
use crate::fixed_base::FixedBase;
use crate::hash::hash;
use crate::{Error, MAX_DEPTH, Slot, encoding};

/// All that a sender needs.
#[derive(Clone)]
pub struct Params {
    pub(crate) g1: G1,
    pub(crate) g2: G2,
    pub(crate) g3: G2,
    pub(crate) h: Vec<G2>,
    /// `e(g1, g2)`, so that encapsulating takes no pairing.
    pub(crate) z: FixedBase<Gt, 1>,
    digest: [u8; 32],
}

impl Params {
    const MAX_LEN: usize = G1::LEN + (2 + MAX_DEPTH) * G2::LEN;

    /// The most levels that an identity can have under these parameters.
    pub fn depth(&self) -> usize {
        self.h.len()
    }

    /// A hash of [`Self::to_bytes`].
    pub fn digest(&self) -> [u8; 32] {
        self.digest
    }

    /// `g1`, `g2`, `g3` and each `h[i]`, uncompressed.
    pub fn to_bytes(&self) -> Vec<u8> {
        let in_g2 = [&self.g2, &self.g3].into_iter().chain(&self.h);
        self.g1.encode().into_iter().chain(in_g2.flat_map(|point| *point.encode())).collect()
    }

    /// Accepts only what [`Self::to_bytes`] writes: finite points of the prime-order subgroups.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        if bytes.len() > Self::MAX_LEN {
            return Err(Error::Malformed);
        }
        let parse = || {
            let (g1, rest) = bytes.split_at_checked(G1::LEN)?;
            let mut in_g2 = rest.chunks(G2::LEN).map(G2::decode);
            let (g2, g3) = (in_g2.next()??, in_g2.next()??);
            Some(Self::new(G1::decode(g1)?, g2, g3, in_g2.collect::<Option<_>>()?))
        };
        parse().ok_or(Error::Malformed)
    }

    pub(crate) fn new(g1: G1, g2: G2, g3: G2, h: Vec<G2>) -> Self {
        let z = FixedBase::new(Gt::pairing([(&g1, &g2)]));
        let unhashed = Self { g1, g2, g3, h, z, digest: [0; 32] };
        Self { digest: *hash("params", &[&unhashed.to_bytes()]), ..unhashed }
    }

    /// Refuses a key that was issued under other parameters.
    pub(crate) fn check(&self, digest: &[u8; 32]) -> Result<(), Error> {
        if self.digest == *digest { Ok(()) } else { Err(Error::WrongParams) }
    }

    /// The bases of the `count` levels below `prefix`.
    pub(crate) fn bases_below(&self, prefix: &[Slot], count: usize) -> Result<&[G2], Error> {
        self.h.get(prefix.len()..).and_then(|below| below.get(..count)).ok_or(Error::TooDeep)
    }

    /// The bases of the slots that `prefix` leaves open.
    pub(crate) fn open_bases(&self, prefix: &[Slot]) -> impl Iterator<Item = &G2> {
        self.h.iter().zip(prefix).filter_map(|(h, slot)| (*slot == Slot::Any).then_some(h))
    }

    /// `Q`, for a prefix that [`Self::bases_below`] has accepted.
    pub(crate) fn point(&self, prefix: &[Slot]) -> G2 {
        let named = self.h.iter().zip(prefix).filter_map(|(h, slot)| Some((h, slot.label()?)));
        self.g3.plus(&G2::public_sum(named))
    }
}

impl PartialEq for Params {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for Params {}

impl fmt::Debug for Params {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Params {{ depth: {}, digest: {:02x?} }}", self.depth(), self.digest)
    }
}

impl Serialize for Params {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_bytes().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Params {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = encoding::at_most(Self::MAX_LEN, deserializer)?;
        Self::from_bytes(&bytes).map_err(de::Error::custom)
    }
}
