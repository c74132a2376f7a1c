//! SCRAM-SHA-256 and its -PLUS form (RFC 5802, RFC 7677), with `tls-exporter` binding.
//!
//! Passwords are keys, and user names are hex, so neither needs SASLprep.

mod server;

use base64ct::{Base64, Encoding};
use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use zeroize::{ZeroizeOnDrop, Zeroizing};

pub use server::Server;

/// The most work that a server can ask of a client.
const MAX_ITERATIONS: u32 = 4096;

/// A message is malformed, or its proof is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failed;

/// The TLS exporter's output, for the -PLUS form.
pub type Binding = Option<[u8; 32]>;

/// What a server keeps instead of a password.
#[derive(Serialize, Deserialize, ZeroizeOnDrop)]
pub struct Verifier {
    stored_key: [u8; 32],
    server_key: [u8; 32],
}

/// A client that has sent its first message.
pub struct Client {
    binding: Binding,
    nonce: String,
    first_bare: String,
}

/// The proof that a client expects from the server, once it has sent its own.
pub struct ServerProof(Zeroizing<String>);

impl Verifier {
    /// The verifier of `password`.
    pub fn new(password: &[u8], salt: &[u8], iterations: u32) -> Self {
        keys(password, salt, iterations).1
    }
}

impl Client {
    /// Makes the client-first message.
    pub fn start(user: &str, nonce: &str, binding: Binding) -> (Self, String) {
        let first_bare = format!("n={user},r={nonce}");
        let first = format!("{}{first_bare}", gs2_header(binding));
        (Self { binding, nonce: nonce.into(), first_bare }, first)
    }

    /// Answers the server-first message with the client-final one.
    pub fn prove(
        self,
        password: &[u8],
        server_first: &str,
    ) -> Result<(ServerProof, String), Failed> {
        let [nonce, salt, iterations] = attributes(server_first, ["r=", "s=", "i="])?;
        let salt = Base64::decode_vec(salt).map_err(|_| Failed)?;
        let iterations = iterations.parse().map_err(|_| Failed)?;
        if !nonce.starts_with(&self.nonce) || !(1..=MAX_ITERATIONS).contains(&iterations) {
            return Err(Failed);
        }
        let (client_key, verifier) = keys(password, &salt, iterations);
        let without_proof = final_without_proof(self.binding, nonce);
        let transcript = format!("{},{server_first},{without_proof}", self.first_bare);
        let proof = xor(&client_key, &hmac(&verifier.stored_key, &transcript));
        let expected = ServerProof(server_final(&verifier, &transcript).into());
        Ok((expected, format!("{without_proof},p={}", Base64::encode_string(&*proof))))
    }
}

impl ServerProof {
    /// Checks the server-final message.
    pub fn verify(self, server_final: &str) -> Result<(), Failed> {
        bool::from(self.0.as_bytes().ct_eq(server_final.as_bytes())).then_some(()).ok_or(Failed)
    }
}

fn keys(password: &[u8], salt: &[u8], iterations: u32) -> (Zeroizing<[u8; 32]>, Verifier) {
    let salted =
        Zeroizing::new(pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(password, salt, iterations));
    let client_key = hmac(&salted, "Client Key");
    let stored_key = Sha256::digest(&client_key).into();
    (client_key, Verifier { stored_key, server_key: *hmac(&salted, "Server Key") })
}

fn gs2_header(binding: Binding) -> &'static str {
    if binding.is_some() { "p=tls-exporter,," } else { "n,," }
}

fn final_without_proof(binding: Binding, nonce: &str) -> String {
    let input = [gs2_header(binding).as_bytes(), binding.as_slice().as_flattened()].concat();
    format!("c={},r={nonce}", Base64::encode_string(&input))
}

fn server_final(verifier: &Verifier, transcript: &str) -> String {
    format!("v={}", Base64::encode_string(&*hmac(&verifier.server_key, transcript)))
}

/// The values of exactly these attributes, in this order.
fn attributes<'a, const N: usize>(
    message: &'a str,
    names: [&str; N],
) -> Result<[&'a str; N], Failed> {
    let mut parts = message.split(',');
    let values: Option<Vec<&str>> =
        names.iter().map(|name| parts.next()?.strip_prefix(name)).collect();
    values
        .filter(|_| parts.next().is_none())
        .and_then(|values| values.try_into().ok())
        .ok_or(Failed)
}

fn hmac(key: &[u8; 32], message: &str) -> Zeroizing<[u8; 32]> {
    // HMAC pads a short key with zeros; doing so here spares a fallible constructor.
    let mut block = Zeroizing::new([0; 64]);
    block.iter_mut().zip(key).for_each(|(to, from)| *to = *from);
    let mac = Hmac::<Sha256>::new((&*block).into()).chain_update(message);
    Zeroizing::new(mac.finalize().into_bytes().into())
}

fn xor(left: &[u8; 32], right: &[u8; 32]) -> Zeroizing<[u8; 32]> {
    let mut sum = Zeroizing::new(*left);
    sum.iter_mut().zip(right).for_each(|(to, from)| *to ^= from);
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rfc_7677_example() {
        let salt = Base64::decode_vec("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        let nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";

        let (client, first) = Client::start("user", &nonce[..20], None);
        assert_eq!(first, "n,,n=user,r=rOprNGfwEbeRWgbNEkqO");
        let server = Server::start(&first, "user", &nonce[20..], None, &salt, 4096).unwrap();
        assert_eq!(server.first(), format!("r={nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096"));
        let (expected, last) = client.prove(b"pencil", server.first()).unwrap();
        assert_eq!(
            last,
            format!("c=biws,r={nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=")
        );
        let answer = server.verify(&last, &Verifier::new(b"pencil", &salt, 4096)).unwrap();
        assert_eq!(answer, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert_eq!(expected.verify(&answer), Ok(()));
    }

    fn exchange(
        user: &str,
        password: &[u8],
        binding: Binding,
    ) -> Result<(ServerProof, String), Failed> {
        let (client, first) = Client::start(user, "abc", binding);
        let server = Server::start(&first, "cpu", "def", Some([1; 32]), b"salt", 1)?;
        let (expected, last) = client.prove(password, server.first())?;
        Ok((expected, server.verify(&last, &Verifier::new(b"key", b"salt", 1))?))
    }

    #[test]
    fn the_server_wants_its_user_password_and_channel() {
        assert!(exchange("cpu", b"key", Some([1; 32])).is_ok());
        assert!(exchange("other", b"key", Some([1; 32])).is_err());
        assert!(exchange("cpu", b"other", Some([1; 32])).is_err());
        assert!(exchange("cpu", b"key", Some([2; 32])).is_err(), "relayed from another channel");
        assert!(exchange("cpu", b"key", None).is_err(), "downgraded");
    }

    #[test]
    fn the_client_wants_its_nonce_bounded_work_and_a_proof() {
        let prove = |message| Client::start("cpu", "abc", None).0.prove(b"key", message).is_ok();
        assert!(prove("r=abcdef,s=c2FsdA==,i=1"));
        assert!(!prove("r=xbcdef,s=c2FsdA==,i=1"));
        assert!(!prove("r=abcdef,s=c2FsdA==,i=4097"));
        assert!(!prove("r=abcdef,s=c2FsdA==,i=0"));
        let (expected, answer) = exchange("cpu", b"key", Some([1; 32])).unwrap();
        assert_eq!(expected.verify(&answer.to_lowercase()), Err(Failed));
    }
}
