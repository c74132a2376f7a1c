//! RustCrypto for rustls: one suite and two groups. Its own providers run CPUID, which faults here.

#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod groups;
mod records;

use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use rustls::crypto::tls13::HkdfUsingHmac;
use rustls::crypto::{
    self, CipherSuiteCommon, CryptoProvider, GetRandomFailed, KeyProvider, SecureRandom,
    WebPkiSupportedAlgorithms, hash,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::{CipherSuite, Error, Tls13CipherSuite};
use sha2::{Digest, Sha256};

pub use groups::Hybrid;
use groups::P256;
use records::AesGcm;

static SUITE: Tls13CipherSuite = Tls13CipherSuite {
    common: CipherSuiteCommon {
        suite: CipherSuite::TLS13_AES_128_GCM_SHA256,
        hash_provider: &Primitives,
        confidentiality_limit: 1 << 24,
    },
    hkdf_provider: &HkdfUsingHmac(&Primitives),
    aead_alg: &AesGcm,
    quic: None,
};

/// TLS 1.3 with AES-128-GCM, and P-256 with ML-KEM if the peer has that. Its caller brings any signing and verifying.
pub fn provider() -> CryptoProvider {
    CryptoProvider {
        cipher_suites: vec![(&SUITE).into()],
        kx_groups: vec![&Hybrid, &P256],
        signature_verification_algorithms: WebPkiSupportedAlgorithms { all: &[], mapping: &[] },
        secure_random: &Primitives,
        key_provider: &Primitives,
    }
}

#[derive(Debug)]
struct Primitives;
struct Hashing(Sha256);
struct MacKey(Hmac<Sha256>);

impl SecureRandom for Primitives {
    fn fill(&self, buffer: &mut [u8]) -> Result<(), GetRandomFailed> {
        getrandom::fill(buffer).map_err(|_| GetRandomFailed)
    }
}

impl KeyProvider for Primitives {
    fn load_private_key(
        &self,
        _: PrivateKeyDer,
    ) -> Result<Arc<dyn rustls::sign::SigningKey>, Error> {
        Err(Error::General("this provider loads no key".into()))
    }
}

impl hash::Hash for Primitives {
    fn start(&self) -> Box<dyn hash::Context> {
        Box::new(Hashing(Sha256::new()))
    }

    fn hash(&self, data: &[u8]) -> hash::Output {
        hash::Output::new(&Sha256::digest(data))
    }

    fn output_len(&self) -> usize {
        32
    }

    fn algorithm(&self) -> hash::HashAlgorithm {
        hash::HashAlgorithm::SHA256
    }
}

impl hash::Context for Hashing {
    fn fork_finish(&self) -> hash::Output {
        self.fork().finish()
    }

    fn fork(&self) -> Box<dyn hash::Context> {
        Box::new(Self(self.0.clone()))
    }

    fn finish(self: Box<Self>) -> hash::Output {
        hash::Output::new(&self.0.finalize())
    }

    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }
}

impl crypto::hmac::Hmac for Primitives {
    #[expect(clippy::expect_used, reason = "HMAC takes a key of any length")]
    fn with_key(&self, key: &[u8]) -> Box<dyn crypto::hmac::Key> {
        Box::new(MacKey(Hmac::new_from_slice(key).expect("any length")))
    }

    fn hash_output_len(&self) -> usize {
        32
    }
}

impl crypto::hmac::Key for MacKey {
    fn sign_concat(&self, first: &[u8], middle: &[&[u8]], last: &[u8]) -> crypto::hmac::Tag {
        let mut mac = self.0.clone().chain_update(first);
        middle.iter().for_each(|part| mac.update(part));
        crypto::hmac::Tag::new(&mac.chain_update(last).finalize().into_bytes())
    }

    fn tag_len(&self) -> usize {
        32
    }
}
