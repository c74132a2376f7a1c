//! Checking one device's signatures, in order.

use crate::keys::Turn;
use crate::oracle::{self, Request};
use crate::signer::{first_of, hybrid_message};
use crate::{Error, Mode, OracleKey, SIGNATURES, SignerId, la, pq, require};

/// Follows one signer, and accepts each of its indices once.
pub struct Verifier {
    oracle: OracleKey,
    mode: Mode,
    next: Turn,
}

impl Verifier {
    /// Accepts indices from `next` on: zero, or one more than the last that was accepted.
    pub fn new(oracle: OracleKey, mode: Mode, id: SignerId, next: u64) -> Self {
        Self { oracle, mode, next: Turn { id, index: next } }
    }

    /// What to ask the oracle, in order to check `signature`.
    pub fn request(&self, signature: &[u8]) -> Result<Request, Error> {
        Ok(oracle::request(self.mode, self.parse(signature)?.0))
    }

    /// Checks `signature` with the oracle's `reply`, and gives its index. A jump shows a gap.
    pub fn verify(
        &mut self,
        batch: &[impl AsRef<[u8]>],
        signature: &[u8],
        reply: &[u8],
    ) -> Result<u64, Error> {
        let (mode, (turn, rest)) = (self.mode, self.parse(signature)?);
        let first = first_of(mode, batch)?;
        let commitment =
            self.oracle.open(&oracle::request(mode, turn), reply).ok_or(Error::BadReply)?;
        let verifies = if mode == Mode::Pq {
            pq::verifies(commitment, turn, first, rest)
        } else {
            let (tag, opening) = rest.split_at_checked(la::TAG_LEN).ok_or(Error::Malformed)?;
            let (points, publics) =
                commitment.split_at_checked(la::COMMITMENT_LEN).ok_or(Error::BadReply)?;
            let digest = la::digest(turn, batch);
            la::verifies(points, turn, &digest, tag)
                && (mode == Mode::La
                    || pq::verifies(publics, turn, &hybrid_message(tag, &digest), opening))
        };
        require(verifies, Error::Forged)?;
        self.next.index = turn.index + 1;
        Ok(turn.index)
    }

    fn parse<'a>(&self, signature: &'a [u8]) -> Result<(Turn, &'a [u8]), Error> {
        require(signature.len() == self.mode.signature_len(), Error::Malformed)?;
        let (index, rest) = signature.split_first_chunk().ok_or(Error::Malformed)?;
        let index = u64::from_be_bytes(*index);
        require(index < SIGNATURES, Error::Malformed)?;
        require(index >= self.next.index, Error::Replayed)?;
        Ok((Turn { index, ..self.next }, rest))
    }
}
