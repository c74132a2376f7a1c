//! The server's half of SCRAM.

use base64ct::{Base64, Encoding};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{
    Binding, Failed, Verifier, attributes, final_without_proof, gs2_header, hmac, server_final, xor,
};

/// A server that waits for the client's proof.
pub struct Server {
    client_first_bare: String,
    first: String,
    /// How the client-final message must start: with our channel and nonce.
    without_proof: String,
}

impl Server {
    /// Takes the client-first message, which must be from `user`.
    pub fn start(
        client_first: &str,
        user: &str,
        nonce: &str,
        binding: Binding,
        salt: &[u8],
        iterations: u32,
    ) -> Result<Self, Failed> {
        let bare = client_first.strip_prefix(gs2_header(binding)).ok_or(Failed)?;
        let [named, client_nonce] = attributes(bare, ["n=", "r="])?;
        if named != user {
            return Err(Failed);
        }
        let nonce = format!("{client_nonce}{nonce}");
        Ok(Self {
            client_first_bare: bare.into(),
            first: format!("r={nonce},s={},i={iterations}", Base64::encode_string(salt)),
            without_proof: final_without_proof(binding, &nonce),
        })
    }

    /// The server-first message.
    pub fn first(&self) -> &str {
        &self.first
    }

    /// Checks the client-final message, and makes the server-final one.
    pub fn verify(self, client_final: &str, verifier: &Verifier) -> Result<String, Failed> {
        let rest = client_final.strip_prefix(&self.without_proof);
        let proof = rest.and_then(|rest| Base64::decode_vec(rest.strip_prefix(",p=")?).ok());
        let proof = proof.and_then(|proof| proof.try_into().ok()).ok_or(Failed)?;
        let transcript =
            format!("{},{},{}", self.client_first_bare, self.first, self.without_proof);
        let client_key = xor(&proof, &hmac(&verifier.stored_key, &transcript));
        let proved = bool::from(Sha256::digest(&client_key)[..].ct_eq(&verifier.stored_key));
        proved.then(|| server_final(verifier, &transcript)).ok_or(Failed)
    }
}
