//! A machine without its enclave: the same messages, as cheaply as they can be sent.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use p256::ecdsa::signature::Signer;
use p256::ecdsa::{Signature, SigningKey};
use protocol::enclave::Description;
use protocol::provisioning::{
    Denial, EXPORTER_LABEL, Hello, Offer, ProvisioningKey, Statement, WIRE, WITH_SECOND_KEY,
};
use protocol::wire::Codec;
use protocol::{Bytes, CpuId, Major, Period, Provider, PublicKey, Svn, scram, wire};
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme, StreamOwned,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const SVN: Svn = Svn { cpu: Bytes([1; 16]), enclave: 1 };

/// The `number`th machine. Its name is a hash, as a real one's is, so lookups fall all over the index.
pub fn machine(number: u64) -> (Description, ProvisioningKey) {
    let key = ProvisioningKey::new(u128::from(number).to_le_bytes());
    let cpu: CpuId = key.cpu_id();
    (Description { cpu, svn: SVN }, key)
}

pub struct Client {
    server: SocketAddr,
    tls: Arc<ClientConfig>,
    signer: SigningKey,
    provider: Provider,
}

type Stream = StreamOwned<ClientConnection, TcpStream>;

impl Client {
    pub fn new(server: SocketAddr) -> Result<Self> {
        #[expect(deprecated, reason = "it lacks post-quantum groups, so we add one")]
        let mut crypto = rustls::crypto::ring::default_provider();
        // What the enclave offers.
        crypto.kx_groups = vec![&tls::Hybrid];
        crypto.cipher_suites = vec![rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
        let mut tls = ClientConfig::builder_with_provider(crypto.into())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(OurOwnServer))
            .with_no_client_auth();
        tls.resumption = Resumption::disabled();
        let signer = SigningKey::from_slice(&[7; 32])?;
        let key =
            PublicKey(Bytes(signer.verifying_key().to_sec1_point(true).as_bytes().try_into()?));
        Ok(Self {
            server,
            tls: tls.into(),
            signer,
            provider: Provider { key, minor: Period(600.try_into()?) },
        })
    }

    /// One whole provisioning, up to the last byte of the key.
    pub fn provision(&self, number: u64, major: Major) -> Result<()> {
        let socket = TcpStream::connect(self.server)?;
        socket.set_nodelay(true)?;
        let mut stream = StreamOwned::new(
            ClientConnection::new(Arc::clone(&self.tls), self.server.ip().into())?,
            socket,
        );
        while stream.conn.is_handshaking() {
            stream.conn.complete_io(&mut stream.sock)?;
        }
        let binding = stream.conn.export_keying_material([0; 32], EXPORTER_LABEL, None)?;

        let (Description { cpu, svn }, key) = machine(number);
        let (client, scram) = scram::Client::start(&cpu.to_string(), "nonce", Some(binding));
        let hello = Hello {
            cpu,
            svn,
            provider: self.provider,
            pool: None,
            major,
            receipt_enclave: Some(Bytes([1; 32])),
            scram,
        };
        let challenge: String = ask(WIRE, &mut stream, &hello)?;
        let (expected, proof) =
            client.prove(&*key.password(), &challenge).map_err(|_| anyhow!("a bad challenge"))?;
        let offer: Offer = ask(WIRE, &mut stream, &proof)?;
        expected.verify(&offer.scram).map_err(|_| anyhow!("a bad proof"))?;
        let signature: Signature =
            self.signer.sign(&Statement::new(&hello, &offer, &binding).to_sign());
        let approval = (signature.to_vec(), Bytes([1; lattice::PUBLIC_KEY]));
        ask::<(UncheckedTree, Vec<u8>, Vec<u8>)>(WITH_SECOND_KEY, &mut stream, &approval).map(drop)
    }
}

/// Checking its points would cost the client as much as making them cost the server.
type UncheckedTree = ([u8; 32], Vec<hibe::Slot>, u8, u32, Vec<([Vec<u8>; 3], Vec<Vec<u8>>)>);

fn ask<T: DeserializeOwned>(
    codec: Codec,
    stream: &mut Stream,
    message: &impl Serialize,
) -> Result<T> {
    codec.send(stream, message)?;
    let (_, answer): (_, Result<T, Denial>) = codec.receive(stream, wire::MAX_FRAME)?;
    answer.map_err(|denial| anyhow!("denied: {denial:?}"))
}

/// The benchmark started the server itself, and has no secret to lose.
#[derive(Debug)]
struct OurOwnServer;

impl ServerCertVerifier for OurOwnServer {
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

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::General("TLS 1.2 is off".into()))
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
