//! serde for points, and for lists that must not grow with what the input claims.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use zeroize::Zeroizing;

use crate::curve::{G1, G2};
use crate::{Error, MAX_DEPTH};

/// Reads a list with at most one item per level.
pub fn per_level<'de, D: Deserializer<'de>, T: Deserialize<'de>>(d: D) -> Result<Vec<T>, D::Error> {
    at_most(MAX_DEPTH, d)
}

/// Reads a list of at most `limit` items.
pub fn at_most<'de, D, T>(limit: usize, deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    deserializer.deserialize_seq(AtMost(limit, PhantomData))
}

struct AtMost<T>(usize, PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for AtMost<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "at most {} items", self.0)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Vec<T>, A::Error> {
        // Allocated once: growing would leave copies of secrets behind.
        let mut items = Vec::with_capacity(self.0);
        while let Some(item) = seq.next_element()? {
            if items.len() == self.0 {
                return Err(de::Error::invalid_length(self.0 + 1, &self));
            }
            items.push(item);
        }
        Ok(items)
    }
}

macro_rules! serde_as_encoded {
    ($point:ident) => {
        impl Serialize for $point {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                self.encode().as_slice().serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $point {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let bytes = Zeroizing::new(at_most(Self::LEN, deserializer)?);
                Self::decode(&bytes).ok_or_else(|| de::Error::custom(Error::Malformed))
            }
        }
    };
}

serde_as_encoded!(G1);
serde_as_encoded!(G2);
