//! Hierarchical identity-based encryption on BLS12-381, after Boneh, Boyen and Goh (BBG), with a
//! CCA-secure KEM (Fujisaki-Okamoto) and forward security (Canetti-Halevi-Katz).
//!
//! An identity is a prefix of [`Slot`]s followed by a [`Leaf`] of a binary tree. Anyone with the
//! [`Params`] can [`encapsulate`] to it. The [`MasterKey`] issues a [`Key`] for the prefix, and a
//! [`Tree`] made from that key opens every leaf that it has not yet moved past.
//!
//! ```
//! use bellerophon_hibe::{Error, Label, Leaf, Slot, Tree, encapsulate, setup};
//!
//! let (params, master) = setup(4)?;
//! let alice = [Slot::Named(Label::hash("user", b"alice"))];
//! let (secret, sealed) = encapsulate(&params, &alice, Leaf { height: 3, index: 5 })?;
//!
//! let mut tree = Tree::new(&params, master.key(&params, &alice, 3)?, 0)?;
//! assert_eq!(tree.decapsulate(&params, None, 5, &sealed)?.expose(), secret.expose());
//!
//! tree.advance(&params, 6)?;
//! assert_eq!(tree.decapsulate(&params, None, 5, &sealed).err(), Some(Error::Erased));
//! # Ok::<(), Error>(())
//! ```
//!
//! # Notation
//!
//! The names are the BBG paper's, with every group written additively. `g` generates G1; `g2`,
//! `g3` and one base `h[i]` per level are in G2. An identity `id` has the point
//! `Q = g3 + Σ id[i]·h[i]`, summed over the levels that it names.
//!
//! | | G1 | G2 |
//! |-|-|-|
//! | master key | `g1 = α·g` (public) | `α·g2` |
//! | key | `a1 = r·g` | `a0 = α·g2 + r·Q`, and `b[i] = r·h[i]` for each open level |
//! | encapsulation | `B = s·g` | `C = s·Q`, and `W = s·h[i]` for a wildcard at level `i` |
//!
//! Both sides arrive at `s·e(g1, g2) = e(B, a0) - e(a1, C)`.
//!
//! # Secrets in memory
//!
//! Secrets are wiped on drop, and keys keep theirs on the heap so that a move leaves no copy.
//! Operations on them clear 32 KiB of stack afterwards, so a thread needs that much to spare.
//! Serialising a key exposes it: the buffer is the caller's to wipe.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

#[allow(unsafe_code)]
mod curve;
mod encoding;
mod error;
mod fixed_base;
mod hash;
mod identity;
mod kem;
mod key;
mod node;
mod params;
mod random;
mod stack;
#[cfg(test)]
mod tests;
mod tree;

pub use error::Error;
pub use identity::{Label, Leaf, Slot};
pub use kem::{Encapsulation, SharedSecret, encapsulate};
pub use key::{Key, MasterKey, setup};
pub use params::Params;
pub use tree::Tree;

/// The most levels that an identity can have: its prefix and its tree together.
pub const MAX_DEPTH: usize = 30;
