//! Setting up, issuing keys and delegating them.

use std::iter;

use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use crate::curve::{G1, G2, Group, Gt};
use crate::fixed_base::G;
use crate::node::Node;
use crate::stack::WipeStack;
use crate::{Error, MAX_DEPTH, Params, Slot, encoding, random};

/// Makes a new hierarchy of `depth` levels, at most [`MAX_DEPTH`].
pub fn setup(depth: usize) -> Result<(Params, MasterKey), Error> {
    if depth > MAX_DEPTH {
        return Err(Error::TooDeep);
    }
    let _wipe = WipeStack;
    let point = || random::scalar().map(|k| G2::generator().times(&k));
    let (alpha, g2, g3) = (random::scalar()?, point()?, point()?);
    let h = iter::repeat_with(point).take(depth).collect::<Result<_, _>>()?;
    let master = MasterKey(Box::new(g2.times(&alpha)));
    Ok((Params::new(G.times(&alpha), g2, g3, h), master))
}

/// The secret that issues every key.
#[derive(Serialize, Deserialize)]
pub struct MasterKey(pub(crate) Box<G2>);

impl MasterKey {
    /// Whether this is the master key of `params`. Keys issued under any others open nothing.
    pub fn matches(&self, params: &Params) -> bool {
        let _wipe = WipeStack;
        let ours = Gt::pairing([(&G1::generator(), &self.0)]);
        ours.as_ref().ct_eq(Gt::pairing([(&params.g1, &params.g2)]).as_ref()).into()
    }

    /// Issues a key for `prefix`. Its [`Slot::Any`] slots stay open for a delegate to fill, and
    /// so do `spare_levels` levels below it.
    pub fn key(&self, params: &Params, prefix: &[Slot], spare_levels: usize) -> Result<Key, Error> {
        let _wipe = WipeStack;
        // The master key is a key to every identity, with `r` zero.
        let open = params.open_bases(prefix).chain(params.bases_below(prefix, spare_levels)?);
        let b = open.map(|_| G2::zero()).collect();
        Key::issue(params, prefix, spare_levels, &self.0, &G1::zero(), b)
    }
}

/// The key to a prefix, and to whatever its open levels can be filled with.
#[derive(Serialize, Deserialize)]
pub struct Key {
    pub(crate) params: [u8; 32],
    #[serde(deserialize_with = "encoding::per_level")]
    pub(crate) prefix: Vec<Slot>,
    pub(crate) node: Node,
}

impl Key {
    /// Makes a narrower key, indistinguishable from one that the master key issued.
    ///
    /// `prefix` repeats this key's, and may fill its open slots and go on into its spare levels.
    /// Levels beyond `spare_levels` more are dropped for good.
    pub fn delegate(
        &self,
        params: &Params,
        prefix: &[Slot],
        spare_levels: usize,
    ) -> Result<Self, Error> {
        let _wipe = WipeStack;
        params.check(&self.params)?;
        if prefix.len() < self.prefix.len() {
            return Err(Error::NotDelegable);
        }
        // A spare level is an open slot past the end of the prefix.
        let held = self.prefix.iter().chain(iter::repeat(&Slot::Any));
        let wanted = prefix.iter().chain(iter::repeat_n(&Slot::Any, spare_levels));
        let mut open = self.node.b.iter();
        let (mut a0, mut b) = (self.node.a0.clone(), Vec::with_capacity(open.len()));
        for (held, wanted) in held.zip(wanted) {
            let mut next_open = || open.next().ok_or(Error::TooDeep);
            match (held, wanted) {
                (Slot::Any, Slot::Any) => b.push(next_open()?.clone()),
                (Slot::Any, Slot::Named(label)) => *a0 = a0.plus(&next_open()?.times(&label.0)),
                _ if held == wanted => {}
                _ => return Err(Error::NotDelegable),
            }
        }
        Self::issue(params, prefix, spare_levels, &a0, &self.node.a1, b)
    }

    fn issue(
        params: &Params,
        prefix: &[Slot],
        spare_levels: usize,
        a0: &G2,
        a1: &G1,
        b: Vec<G2>,
    ) -> Result<Self, Error> {
        let bases = params.open_bases(prefix).chain(params.bases_below(prefix, spare_levels)?);
        let (a0, a1) = (Box::new(a0.clone()), Box::new(a1.clone()));
        let node = Node { q: params.point(prefix), a0, a1, b }.rerandomise(bases)?;
        Ok(Self { params: params.digest(), prefix: prefix.to_vec(), node })
    }
}
