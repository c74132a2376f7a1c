//! TLS 1.3 record protection with AES-128-GCM (RFC 8446, 5.2).

use aes_gcm::{AeadInOut, Aes128Gcm, KeyInit};
use rustls::crypto::cipher::{
    AeadKey, InboundOpaqueMessage, InboundPlainMessage, Iv, MessageDecrypter, MessageEncrypter,
    Nonce, OutboundOpaqueMessage, OutboundPlainMessage, PrefixedPayload, Tls13AeadAlgorithm,
    UnsupportedOperationError, make_tls13_aad,
};
use rustls::{ConnectionTrafficSecrets, ContentType, Error, ProtocolVersion};

const TAG: usize = 16;

pub struct AesGcm;

/// One direction's key. It is absent only if rustls gave one of another length than we named.
struct Direction(Option<Aes128Gcm>, Iv);

impl Tls13AeadAlgorithm for AesGcm {
    fn encrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageEncrypter> {
        Box::new(Direction(Aes128Gcm::new_from_slice(key.as_ref()).ok(), iv))
    }

    fn decrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageDecrypter> {
        Box::new(Direction(Aes128Gcm::new_from_slice(key.as_ref()).ok(), iv))
    }

    fn key_len(&self) -> usize {
        16
    }

    fn extract_keys(
        &self,
        _: AeadKey,
        _: Iv,
    ) -> Result<ConnectionTrafficSecrets, UnsupportedOperationError> {
        Err(UnsupportedOperationError)
    }
}

impl MessageEncrypter for Direction {
    fn encrypt(
        &mut self,
        plain: OutboundPlainMessage,
        sequence: u64,
    ) -> Result<OutboundOpaqueMessage, Error> {
        let length = self.encrypted_payload_len(plain.payload.len());
        let mut record = PrefixedPayload::with_capacity(length);
        record.extend_from_chunks(&plain.payload);
        record.extend_from_slice(&[plain.typ.into()]);
        let (nonce, header) = (Nonce::new(&self.1, sequence).0.into(), make_tls13_aad(length));
        let cipher = self.0.as_ref().ok_or(Error::EncryptError)?;
        let tag = cipher.encrypt_inout_detached(&nonce, &header, record.as_mut().into());
        record.extend_from_slice(&tag.map_err(|_| Error::EncryptError)?);
        Ok(OutboundOpaqueMessage::new(
            ContentType::ApplicationData,
            ProtocolVersion::TLSv1_2,
            record,
        ))
    }

    fn encrypted_payload_len(&self, plain: usize) -> usize {
        plain + 1 + TAG
    }
}

impl MessageDecrypter for Direction {
    fn decrypt<'a>(
        &mut self,
        mut record: InboundOpaqueMessage<'a>,
        sequence: u64,
    ) -> Result<InboundPlainMessage<'a>, Error> {
        let (nonce, header) =
            (Nonce::new(&self.1, sequence).0.into(), make_tls13_aad(record.payload.len()));
        let parts = self.0.as_ref().zip(record.payload.split_last_chunk_mut::<TAG>());
        let (cipher, (body, tag)) = parts.ok_or(Error::DecryptError)?;
        let length = body.len();
        let opened = cipher.decrypt_inout_detached(&nonce, &header, body.into(), (&*tag).into());
        opened.map_err(|_| Error::DecryptError)?;
        record.payload.truncate(length);
        record.into_tls13_unpadded_message()
    }
}
