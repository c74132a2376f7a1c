//! The commitment oracle. It gives out only what is public, and signs it.

use alloc::vec::Vec;

use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use zeroize::Zeroizing;

use crate::hash::{Hash, hash};
use crate::keys::Turn;
use crate::signer::fill;
use crate::{Error, MasterKey, Mode, SIGNATURES, SignerId, VERSION, la, pq, require};

/// Asks for one commitment: the version, the mode, the id and the index.
pub type Request = [u8; 26];

/// The Ed25519 key that verifiers pin. Get it from the issuer, never from the oracle's host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OracleKey(pub [u8; 32]);

/// Answers requests in any order. Nothing that it remembers changes an answer.
pub struct Oracle {
    master: MasterKey,
    replies: SigningKey,
    /// The last PQ key, so that a verifier who reads on costs one hash and not `index` of them.
    last: Option<(Mode, Turn, Zeroizing<Hash>)>,
}

impl Mode {
    /// The bytes in an oracle's reply: the version, the commitment and its signature.
    pub fn reply_len(self) -> usize {
        let [la, pq] = self.parts(la::COMMITMENT_LEN, pq::COMMITMENT_LEN);
        1 + la + pq + ed25519_dalek::SIGNATURE_LENGTH
    }
}

impl Oracle {
    /// The oracle of `master`, which its key for replies also comes from.
    pub fn new(master: &MasterKey) -> Self {
        let replies = SigningKey::from_bytes(&Zeroizing::new(hash("reply", &[&master.0])));
        Self { master: master.clone(), replies, last: None }
    }

    /// The public key that checks this oracle's replies, for verifiers to pin.
    pub fn key(&self) -> OracleKey {
        OracleKey(self.replies.verifying_key().to_bytes())
    }

    /// The signed commitment that `request` names.
    pub fn reply(&mut self, request: &Request) -> Result<Vec<u8>, Error> {
        let &[version, mode, ref rest @ ..] = request;
        let &[id @ .., a, b, c, d, e, f, g, h] = rest;
        let turn = Turn { id: SignerId(id), index: u64::from_be_bytes([a, b, c, d, e, f, g, h]) };
        require(version == VERSION, Error::Malformed)?;
        require(turn.index < SIGNATURES, Error::Exhausted)?;
        let mode = Mode::from_byte(mode)?;

        let mut reply = Vec::with_capacity(mode.reply_len());
        reply.push(VERSION);
        if mode != Mode::Pq {
            reply.extend(la::commitment(&self.master.la_key(mode, turn.id), turn).as_flattened());
        }
        if mode != Mode::La {
            pq::commitment(self.pq_key(mode, turn), turn).for_each(|public| reply.extend(public));
        }
        reply.extend(self.replies.sign(&signed(request, &reply)).to_bytes());
        Ok(reply)
    }

    fn pq_key(&mut self, mode: Mode, turn: Turn) -> &Hash {
        let on_the_way = |(its, at, _): &(Mode, Turn, _)| {
            (*its, at.id) == (mode, turn.id) && at.index <= turn.index
        };
        let (from, mut key) = match self.last.take().filter(on_the_way) {
            Some((_, at, key)) => (at.index, key),
            None => (0, self.master.pq_key(mode, turn.id)),
        };
        (from..turn.index).for_each(|_| *key = pq::next(&key));
        &self.last.insert((mode, turn, key)).2
    }
}

impl OracleKey {
    /// The commitment in `reply`, if this oracle gave it for `request`.
    pub(crate) fn open<'a>(&self, request: &Request, reply: &'a [u8]) -> Option<&'a [u8]> {
        let (body, signature) = reply.split_last_chunk()?;
        let key = VerifyingKey::from_bytes(&self.0).ok()?;
        key.verify_strict(&signed(request, body), &signature.into()).ok()?;
        body.strip_prefix(&[VERSION])
    }
}

pub(crate) fn request(mode: Mode, turn: Turn) -> Request {
    let mut request = [0; _];
    fill(&mut request, &[&[VERSION, mode as u8], &turn.id.0, &turn.index.to_be_bytes()]);
    request
}

fn signed(request: &Request, body: &[u8]) -> Hash {
    hash("commitment", &[request, body])
}
