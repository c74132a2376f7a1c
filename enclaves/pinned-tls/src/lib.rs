//! A TLS 1.3 client that runs in an enclave, and trusts only the key that its caller names.

#![forbid(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use p256::ecdsa::signature::Verifier;
use p256::ecdsa::{Signature, VerifyingKey};
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme,
};

/// Whether `key`, a P-256 point, made `signature`, which is r and then s, over `text`.
pub fn is_signed(key: &[u8], text: &[u8], signature: &[u8]) -> bool {
    Signature::from_slice(signature).is_ok_and(|signature| verifies(key, text, &signature))
}

fn verifies(key: &[u8], text: &[u8], signature: &Signature) -> bool {
    VerifyingKey::from_sec1_bytes(key).is_ok_and(|key| key.verify(text, signature).is_ok())
}

/// A connection whose handshake only the holder of one P-256 point can complete: the one that
/// `key_of` names, given the bytes that the server presents.
pub fn client(
    key_of: impl Fn(&[u8]) -> Option<Vec<u8>> + Send + Sync + 'static,
) -> Result<ClientConnection, Error> {
    let mut config = ClientConfig::builder_with_provider(tls::provider().into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned(key_of)))
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    // An address is not sent, as a name would be.
    ClientConnection::new(config.into(), std::net::Ipv4Addr::UNSPECIFIED.into())
}

/// Asks for a raw public key (RFC 7250), so no X.509 or SPKI is parsed.
struct Pinned<F>(F);

impl<F> fmt::Debug for Pinned<F> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Pinned")
    }
}

impl<F: Fn(&[u8]) -> Option<Vec<u8>> + Send + Sync> ServerCertVerifier for Pinned<F> {
    /// All is checked with the handshake's signature.
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls13_signature(
        &self,
        transcript: &[u8],
        presented: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        (self.0)(presented)
            .zip(Signature::from_der(signed.signature()).ok())
            .filter(|(key, signature)| verifies(key, transcript, signature))
            .map(|_| HandshakeSignatureValid::assertion())
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(CertificateError::BadSignature.into())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
