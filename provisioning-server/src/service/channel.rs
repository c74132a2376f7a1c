//! TLS with a raw public key (RFC 7250) or its pass, and frames within limits of size and time.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hibe::Tree;
use manufacturer::Keys;
use p256::pkcs8::EncodePrivateKey;
use protocol::Bytes;
use protocol::provisioning::{
    Denial, EXPORTER_LABEL, Hello, Offer, Pass, WIRE, WITH_RSA_KEY, WITH_SECOND_KEY,
};
use protocol::quoting::{self, Answer, Claim};
use protocol::second_key::PublicBytes;
use protocol::wire::{self, Codec};
use rustls::ServerConfig;
use rustls::crypto::ring;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::sign::CertifiedKey;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tpm::RsaKey;
use zeroize::Zeroizing;

use crate::Error;

/// For the handshake, and for each message that a machine needs no help with.
pub const STEP_TIME: Duration = Duration::from_secs(5);
/// For the one that waits on its provider's signer and its TPM.
const APPROVAL_TIME: Duration = Duration::from_secs(20);
const MAX_MESSAGE: usize = 2048;

/// A connection to a machine.
pub struct Channel {
    stream: TlsStream<TcpStream>,
}

/// A machine's first message.
pub enum Opening {
    Hello(Hello),
    /// With its signature.
    Claim(Box<Claim>, Bytes<64>),
}

/// What a machine gets.
pub struct Issued {
    pub tree: Tree,
    pub receipt_key: Vec<u8>,
    /// Of its second key, if it sent one.
    pub certificate: Option<Vec<u8>>,
}

/// The server's side of TLS.
pub fn tls(keys: &Keys) -> Result<Arc<ServerConfig>, Error> {
    let key = keys.tls_key()?.to_pkcs8_der().map_err(unusable)?;
    let key = ring::sign::any_ecdsa_type(&PrivatePkcs8KeyDer::from(key.as_bytes()).into())
        .map_err(unusable)?;
    let public = key.public_key().ok_or_else(|| unusable("the TLS key has no public half"))?;
    let presented = keys.pass().map_or_else(|| public.to_vec(), |pass| Pass::WIRE.encode(pass));
    let presented = CertifiedKey::new(vec![presented.into()], Arc::clone(&key));
    #[expect(deprecated, reason = "it lacks post-quantum groups, so we add one")]
    let mut provider = ring::default_provider();
    provider.kx_groups.insert(0, &tls::Hybrid);
    let mut config = ServerConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(unusable)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(presented.into())));
    config.send_tls13_tickets = 0;
    Ok(config.into())
}

fn unusable(why: impl ToString) -> Error {
    Error::Tls(why.to_string())
}

impl Channel {
    pub async fn accept(tls: &TlsAcceptor, stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { stream: timeout(STEP_TIME, tls.accept(stream)).await?? })
    }

    /// What ties a SCRAM proof to this connection.
    pub fn binding(&self) -> io::Result<[u8; 32]> {
        self.stream
            .get_ref()
            .1
            .export_keying_material([0; 32], EXPORTER_LABEL, None)
            .map_err(io::Error::other)
    }

    pub async fn receive_opening(&mut self) -> io::Result<Opening> {
        let body = timeout(STEP_TIME, self.read_frame(quoting::MAX_MESSAGE)).await??;
        Ok(match body.first() {
            Some(&version) if version == quoting::WIRE.0.latest.0 => {
                let (claim, signature) = decode(quoting::WIRE, &body)?;
                Opening::Claim(claim, signature)
            }
            _ => Opening::Hello(decode(WIRE, &body)?),
        })
    }

    pub async fn receive_proof(&mut self) -> io::Result<String> {
        decode(WIRE, &timeout(STEP_TIME, self.read_frame(MAX_MESSAGE)).await??)
    }

    /// The provider's signature, and the machine's second key if it has one.
    pub async fn receive_approval(&mut self) -> io::Result<(Vec<u8>, Option<PublicBytes>)> {
        let body = timeout(APPROVAL_TIME, self.read_frame(MAX_MESSAGE)).await??;
        match body.first() == Some(&WITH_SECOND_KEY.0.latest.0) {
            true => decode(WITH_SECOND_KEY, &body).map(|(approval, key)| (approval, Some(key))),
            false => decode(WIRE, &body).map(|approval| (approval, None)),
        }
    }

    async fn read_frame(&mut self, limit: usize) -> io::Result<Vec<u8>> {
        let length = wire::frame_length(self.stream.read_u32().await?.to_be_bytes(), limit)?;
        let mut body = vec![0; length];
        self.stream.read_exact(&mut body).await.map(|_| body)
    }

    /// Answers a claim.
    pub async fn answer(&mut self, answer: Answer) -> io::Result<()> {
        self.write(quoting::WIRE.frame(&Ok::<_, Denial>(answer)).into()).await
    }

    pub async fn send<T: Serialize>(&mut self, message: Result<T, Denial>) -> io::Result<()> {
        self.write(WIRE.frame(&message).into()).await
    }

    pub async fn offer(&mut self, offer: Offer, rsa_key: Option<RsaKey>) -> io::Result<()> {
        let Some(key) = rsa_key else { return self.send(Ok(offer)).await };
        self.write(WITH_RSA_KEY.frame(&Ok::<_, Denial>((offer, key))).into()).await
    }

    pub async fn issue(&mut self, issued: Issued) -> io::Result<()> {
        let keys = (issued.tree, issued.receipt_key);
        let Some(certificate) = issued.certificate else { return self.send(Ok(keys)).await };
        self.write(WITH_SECOND_KEY.frame(&Ok::<_, Denial>((keys, certificate))).into()).await
    }

    async fn write(&mut self, frame: Zeroizing<Vec<u8>>) -> io::Result<()> {
        let write = async {
            self.stream.write_all(&frame).await?;
            self.stream.flush().await
        };
        timeout(STEP_TIME, write).await?
    }

    pub async fn close(mut self) -> io::Result<()> {
        timeout(STEP_TIME, self.stream.shutdown()).await?
    }
}

fn decode<T: DeserializeOwned>(codec: Codec, body: &[u8]) -> io::Result<T> {
    let decoded = codec.decode(body).map(|(_, message)| message);
    decoded.map_err(|why| io::Error::new(io::ErrorKind::InvalidData, why))
}
