//! A device's key, which moves on before each signature leaves.

use core::ops::Deref;

use curve25519_dalek::Scalar;
use zeroize::Zeroizing;

use crate::hash::Hash;
use crate::keys::Turn;
use crate::{Error, Mode, SIGNATURES, SignerId, VERSION, la, pq, require};

/// A signer's stored form: the version, the mode, the id, the next index and both keys.
///
/// It is secret, and must never be rolled back: two tags under one index give the LA key away.
pub type State = [u8; 90];

/// One device's key.
pub struct Signer {
    pub(crate) mode: Mode,
    pub(crate) turn: Turn,
    pub(crate) pq: Zeroizing<Hash>,
    pub(crate) la: Zeroizing<Scalar>,
}

/// The index, then the LA tag, then the PQ opening, as far as its mode has them.
pub struct Signature {
    bytes: [u8; 8 + la::TAG_LEN + pq::OPENING_LEN],
    length: usize,
}

impl Signer {
    /// Resumes from the last state that was stored.
    pub fn from_bytes(state: &[u8]) -> Result<Self, Error> {
        let parse = || {
            let (&mode, rest) = state.strip_prefix(&[VERSION])?.split_first()?;
            let (id, rest) = rest.split_first_chunk()?;
            let (index, rest) = rest.split_first_chunk()?;
            let ([pq, la], []) = rest.as_chunks() else { return None };
            Some(Self {
                mode: Mode::from_byte(mode).ok()?,
                turn: Turn { id: SignerId(*id), index: u64::from_be_bytes(*index) },
                pq: (*pq).into(),
                la: Scalar::from_canonical_bytes(*la).into_option()?.into(),
            })
        };
        parse().ok_or(Error::Malformed)
    }

    /// The state to store, from which [`Self::from_bytes`] resumes.
    pub fn to_bytes(&self) -> Zeroizing<State> {
        let (mut state, index) = (Zeroizing::new([0; _]), self.turn.index.to_be_bytes());
        let head = [VERSION, self.mode as u8];
        fill(&mut *state, &[&head, &self.turn.id.0, &index, &*self.pq, self.la.as_bytes()]);
        state
    }

    /// Signs `batch`, once `store` has said that the next state is on durable storage.
    ///
    /// The index is spent either way, and a verifier sees that as a gap.
    pub fn sign(
        &mut self,
        batch: &[impl AsRef<[u8]>],
        store: impl FnOnce(&State) -> bool,
    ) -> Result<Signature, Error> {
        let (mode, turn, pq_key) = (self.mode, self.turn, self.pq.clone());
        let first = first_of(mode, batch)?;
        require(turn.index < SIGNATURES, Error::Exhausted)?;
        self.turn.index += 1;
        if mode != Mode::La {
            *self.pq = pq::next(&pq_key);
        }
        require(store(&self.to_bytes()), Error::NotStored)?;

        let mut signature = Signature { bytes: [0; _], length: mode.signature_len() };
        let (index, rest) = signature.bytes.split_at_mut(8);
        index.copy_from_slice(&turn.index.to_be_bytes());
        if mode == Mode::Pq {
            pq::sign(&pq_key, turn, first, rest);
        } else {
            let (digest, (tag, opening)) =
                (la::digest(turn, batch), rest.split_at_mut(la::TAG_LEN));
            tag.copy_from_slice(la::sign(&self.la, turn, &digest).as_flattened());
            if mode == Mode::Hybrid {
                pq::sign(&pq_key, turn, &hybrid_message(tag, &digest), opening);
            }
        }
        Ok(signature)
    }
}

impl Deref for Signature {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }
}

/// The first message of a batch whose size fits `mode`.
pub(crate) fn first_of(mode: Mode, batch: &[impl AsRef<[u8]>]) -> Result<&[u8], Error> {
    let first = batch.first().filter(|_| mode != Mode::Pq || batch.len() == 1);
    first.map(AsRef::as_ref).ok_or(Error::BatchSize)
}

/// What a hybrid's PQ half signs: the LA tag, then the batch's digest.
pub(crate) fn hybrid_message(tag: &[u8], digest: &Hash) -> [u8; 96] {
    let mut message = [0; _];
    fill(&mut message, &[tag, digest]);
    message
}

pub(crate) fn fill(mut out: &mut [u8], parts: &[&[u8]]) {
    for part in parts {
        out.split_off_mut(..part.len()).into_iter().for_each(|place| place.copy_from_slice(part));
    }
}
