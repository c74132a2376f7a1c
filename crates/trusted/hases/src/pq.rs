//! PQ-HASES: HORS with t = 1,024 and k = 64, under a key that is hashed forward each time.

use crate::hash::{Hash, hash};
use crate::keys::Turn;

const SECRETS: u16 = 1024;
const SHOWN: usize = 64;
/// An opening is the salt ρ of the message's hash, then the secrets that the hash picks.
pub const OPENING_LEN: usize = size_of::<Hash>() * (1 + SHOWN);
#[cfg(feature = "oracle")]
pub const COMMITMENT_LEN: usize = size_of::<Hash>() * SECRETS as usize;

pub fn next(key: &Hash) -> Hash {
    hash("next", &[key])
}

/// ρ comes from the key, so nobody can search for two messages with one set of indices.
pub fn sign(key: &Hash, turn: Turn, message: &[u8], opening: &mut [u8]) {
    let rho = hash("rho", &[key, message]);
    let secrets = indices(turn, &rho, message).map(|at| secret(key, at));
    for (place, value) in opening.as_chunks_mut().0.iter_mut().zip([rho].into_iter().chain(secrets))
    {
        *place = value;
    }
}

#[cfg(feature = "oracle")]
pub fn commitment(key: &Hash, turn: Turn) -> impl Iterator<Item = Hash> {
    (0..SECRETS).map(move |at| public(turn, at, &zeroize::Zeroizing::new(secret(key, at))))
}

#[cfg(feature = "oracle")]
pub fn verifies(commitment: &[u8], turn: Turn, message: &[u8], opening: &[u8]) -> bool {
    let (publics, opening) = (commitment.as_chunks().0, opening.as_chunks().0);
    let Some((rho, secrets)) = opening.split_first() else { return false };
    let opens = |(at, secret)| publics.get(usize::from(at)) == Some(&public(turn, at, secret));
    secrets.len() == SHOWN && indices(turn, rho, message).zip(secrets).all(opens)
}

/// Which secrets sign `message`: ten bits for each, from a stream of three hashes.
pub fn indices(turn: Turn, rho: &Hash, message: &[u8]) -> impl Iterator<Item = u16> + use<> {
    let index = turn.index.to_be_bytes();
    let stream =
        [0, 1, 2].map(|counter| hash("idx", &[&turn.id.0, &index, rho, message, &[counter]]));
    (0..SHOWN).map(move |place| {
        let pair = stream.as_flattened().iter().skip(10 * place / 8).take(2);
        let bits = pair.fold(0, |bits, byte| bits << 8 | u16::from(*byte));
        (bits >> (6 - 10 * place % 8)) % SECRETS
    })
}

fn secret(key: &Hash, at: u16) -> Hash {
    hash("elem", &[key, &at.to_be_bytes()])
}

#[cfg(feature = "oracle")]
fn public(turn: Turn, at: u16, secret: &Hash) -> Hash {
    hash("pub", &[&turn.id.0, &turn.index.to_be_bytes(), &at.to_be_bytes(), secret])
}
