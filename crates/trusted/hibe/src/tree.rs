//! Forward security: a binary tree of keys that forgets its leaves from left to right.

use serde::{Deserialize, Serialize};

use crate::curve::G2;
use crate::kem::{self, Encapsulation, SharedSecret};
use crate::node::Node;
use crate::stack::WipeStack;
use crate::{Error, Key, Leaf, MAX_DEPTH, Params, Slot, encoding};

/// The keys to the leaves under one prefix, from some position onwards.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Tree {
    params: [u8; 32],
    prefix: Vec<Slot>,
    height: u8,
    position: u32,
    /// The fewest subtrees that cover the leaves left, rightmost first: one for each bit set in
    /// the number of those leaves. No two have the same `r`.
    pub(crate) nodes: Vec<Node>,
}

impl Tree {
    /// Turns `key` into a tree as high as its spare levels, without the leaves before `position`.
    /// The key must have no [`Slot::Any`] left.
    pub fn new(params: &Params, key: Key, position: u32) -> Result<Self, Error> {
        let Key { params: digest, prefix, node } = key;
        let height = node.b.len() as u8;
        let whole = Unchecked { params: digest, prefix, height, position: 0, nodes: vec![node] };
        let mut tree = Self::try_from(whole)?;
        tree.advance(params, position)?;
        Ok(tree)
    }

    /// The first leaf that has not been erased. At `2^height` or more, none is left.
    pub fn position(&self) -> u32 {
        self.position
    }

    /// The levels in the tree.
    pub fn height(&self) -> u8 {
        self.height
    }

    /// Erases every leaf before `position`. Never moves back, and changes nothing on error.
    pub fn advance(&mut self, params: &Params, position: u32) -> Result<(), Error> {
        params.check(&self.params)?;
        if position <= self.position {
            return Ok(());
        }
        let _wipe = WipeStack;
        let (untouched, pieces) = match self.subtree_with(position) {
            Some((index, node)) => (index, self.cut(params, node, position)?),
            None => (0, Vec::new()),
        };
        self.nodes.truncate(untouched);
        self.nodes.extend(pieces);
        self.position = position;
        Ok(())
    }

    /// Opens an encapsulation to any leaf that is left. `wildcard` is the index of the slot that
    /// the sender left as [`Slot::Any`].
    pub fn decapsulate(
        &self,
        params: &Params,
        wildcard: Option<usize>,
        leaf_index: u32,
        encapsulation: &Encapsulation,
    ) -> Result<SharedSecret, Error> {
        params.check(&self.params)?;
        if leaf_index < self.position {
            return Err(Error::Erased);
        }
        let (_, node) = self.subtree_with(leaf_index).ok_or(Error::NoSuchLeaf)?;
        let _wipe = WipeStack;
        let key = node.descendant(self.bases(params, node)?, leaf_index)?;
        let leaf = Leaf { height: self.height, index: leaf_index };
        kem::decapsulate(params, &key, &self.prefix, wildcard, leaf, encapsulation)
    }

    /// The subtree that holds `leaf`, and its place in the list.
    fn subtree_with(&self, leaf: u32) -> Option<(usize, &Node)> {
        let mut start = 1 << self.height;
        self.nodes.iter().enumerate().find(|(_, node)| {
            start -= 1 << node.b.len();
            leaf >> node.b.len() == start >> node.b.len()
        })
    }

    /// The subtrees of `node` that cover its leaves from `position` onwards, rightmost first.
    fn cut(&self, params: &Params, node: &Node, position: u32) -> Result<Vec<Node>, Error> {
        let (mut node, mut pieces) = (node.clone(), Vec::new());
        while !position.is_multiple_of(1 << node.b.len()) {
            let (top, below) = self.bases(params, &node)?.split_at(1);
            let path = position >> below.len();
            if path & 1 == 0 {
                // Both children stay. With the same `r`, their difference would be the `b` that
                // leads back to the parent, and from there to the leaves being erased.
                pieces.push(node.descendant(top, 1)?.rerandomise(below)?);
            }
            node = node.descendant(top, path)?;
        }
        pieces.push(node);
        Ok(pieces)
    }

    /// The bases of the levels under `node`.
    fn bases<'a>(&self, params: &'a Params, node: &Node) -> Result<&'a [G2], Error> {
        let all = params.bases_below(&self.prefix, self.height.into())?;
        all.get(all.len() - node.b.len()..).ok_or(Error::Malformed)
    }
}

/// A tree whose shape has yet to be checked.
#[derive(Deserialize)]
struct Unchecked {
    params: [u8; 32],
    #[serde(deserialize_with = "encoding::per_level")]
    prefix: Vec<Slot>,
    height: u8,
    position: u32,
    #[serde(deserialize_with = "encoding::per_level")]
    nodes: Vec<Node>,
}

impl TryFrom<Unchecked> for Tree {
    type Error = Error;

    fn try_from(tree: Unchecked) -> Result<Self, Error> {
        let Unchecked { params, prefix, height, position, nodes } = tree;
        if prefix.contains(&Slot::Any) {
            return Err(Error::OpenSlot);
        }
        if prefix.len() + usize::from(height) > MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        let leaves = (1u32 << height).saturating_sub(position);
        let heights = (0..=MAX_DEPTH).rev().filter(|bit| (leaves >> bit) & 1 == 1);
        if !heights.eq(nodes.iter().map(|node| node.b.len())) {
            return Err(Error::Malformed);
        }
        Ok(Self { params, prefix, height, position, nodes })
    }
}
