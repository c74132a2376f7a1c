//! Prints a secret byte: from its package or, given an address and a key, from an online verifier.

use std::env;
use std::io::{self, Read, Write};
use std::net::TcpStream;

use p256::ecdsa::signature::Signer;
use p256::ecdsa::{Signature, SigningKey};
use sgx_isa::{Report, Targetinfo};

fn main() -> io::Result<()> {
    let secret = match &env::args().collect::<Vec<_>>()[..] {
        [_, verifier, key] => ask(verifier, &hex::decode(key).map_err(io::Error::other)?)?,
        _ => bellerophon_sdk::secret("key").ok_or(io::ErrorKind::NotFound)?.expose().into(),
    };
    println!("{}", secret[0]);
    Ok(())
}

/// Three round trips, the fewest that TCP and TLS allow: the TLS exporter is the challenge.
fn ask(verifier: &str, key: &[u8]) -> io::Result<Vec<u8>> {
    let mut socket = TcpStream::connect(verifier)?;
    let key = key.to_vec();
    let mut tls = pinned_tls::client(move |_| Some(key.clone())).map_err(io::Error::other)?;
    while tls.is_handshaking() {
        tls.complete_io(&mut socket)?;
    }
    let challenge =
        tls.export_keying_material([0; 64], b"report", None).map_err(io::Error::other)?;
    let report = Report::for_target(&Targetinfo::default(), &challenge);
    // This stands for a quoting enclave, and leaves out the cost of reaching one.
    let quoting_key = SigningKey::from_slice(&[7; 32]).map_err(|_| io::ErrorKind::Other)?;
    let signature: Signature = quoting_key.sign(report.as_ref());

    let mut stream = rustls::Stream::new(&mut tls, &mut socket);
    stream.write_all(&[report.as_ref(), &signature.to_bytes()[..]].concat())?;
    let mut secret = vec![0; 32];
    stream.read_exact(&mut secret).map(|()| secret)
}
