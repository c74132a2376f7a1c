//! The decryption enclave: gives an authenticator's payload key to the one enclave that it names.

#![forbid(unsafe_code)]

use keystore::Keys;
use protocol::enclave::Request;
use protocol::{Refusal, Target};
use unlock::attestation::Caller;
use unlock::message::{Hello, request_digest};
use zerocopy::{FromBytes, IntoBytes};

fn main() -> Result<(), Refusal> {
    runtime::serve_with_keys(|keys, request| match request {
        Request::Unlock { authenticator, hello } => unlock(keys, &authenticator, &hello),
        _ => Err(Refusal::Malformed),
    })
}

fn unlock(keys: &Keys, authenticator: &[u8], hello: &[u8]) -> Result<Vec<u8>, Refusal> {
    // Many balancers share a pool's key, so it may move packages but never launch them.
    if !matches!(keys.identity().target, Target::Machine(_)) {
        return Err(Refusal::WrongRole);
    }
    let hello = Hello::ref_from_bytes(hello).map_err(|_| Refusal::Malformed)?;
    let caller =
        Caller::verify(hello, &request_digest(authenticator)).map_err(|_| Refusal::Unattested)?;
    let (_, body) = keys.open(authenticator)?;
    let key = body.release(caller.report(), caller.purpose())?;
    Ok(caller.answer(&key).map_err(|_| Refusal::Unattested)?.as_bytes().to_vec())
}
