//! A server's certificates and key, as rustls wants them.

use std::fmt;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use p256::SecretKey;
use p256::ecdsa::signature::Signer as _;
use p256::ecdsa::{DerSignature, SigningKey};
use p256::pkcs8::{DecodePrivateKey, EncodePublicKey};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, SubjectPublicKeyInfoDer};
use rustls::sign::{self, CertifiedKey, SingleCertAndKey};
use rustls::{Error, ServerConfig, SignatureAlgorithm, SignatureScheme};

#[derive(Clone)]
struct Key(SigningKey);

pub fn config(certificates: &[u8], key: &[u8]) -> io::Result<ServerConfig> {
    let invalid = |why: &str| io::Error::new(ErrorKind::InvalidInput, why);
    let chain = CertificateDer::pem_slice_iter(certificates).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain.filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| invalid("the certificate is not PEM"))?;
    let key = match PrivateKeyDer::from_pem_slice(key) {
        Ok(PrivateKeyDer::Pkcs8(key)) => SecretKey::from_pkcs8_der(key.secret_pkcs8_der()).ok(),
        Ok(PrivateKeyDer::Sec1(key)) => SecretKey::from_sec1_der(key.secret_sec1_der()).ok(),
        _ => None,
    };
    let key =
        key.ok_or_else(|| invalid("the key is not a P-256 key in PEM, with no passphrase"))?;
    let certified = CertifiedKey::new(chain, Arc::new(Key(key.into())));
    certified.keys_match().map_err(|_| invalid("the key is not the first certificate's"))?;
    let mut config = ServerConfig::builder_with_provider(tls::provider().into())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(certified)));
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(config)
}

impl sign::SigningKey for Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn sign::Signer>> {
        offered.contains(&sign::Signer::scheme(self)).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        let public = p256::PublicKey::from(self.0.verifying_key());
        Some(public.to_public_key_der().ok()?.into_vec().into())
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl sign::Signer for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let signature: Result<DerSignature, _> = self.0.try_sign(message);
        Ok(signature.map_err(|_| Error::General("cannot sign".into()))?.as_bytes().into())
    }

    fn scheme(&self) -> SignatureScheme {
        SignatureScheme::ECDSA_NISTP256_SHA256
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Key(..)")
    }
}
