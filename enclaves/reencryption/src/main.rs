//! The re-encryption enclave: keeps a package alive across major epochs, until it expires.

#![forbid(unsafe_code)]

use protocol::Refusal;
use protocol::enclave::Request;

fn main() -> Result<(), Refusal> {
    runtime::serve_with_keys(|keys, request| match request {
        Request::Reencrypt { authenticator, to } => {
            keys.reencrypt_with(&authenticator, to, &runtime::second_key)
        }
        _ => Err(Refusal::Malformed),
    })
}
