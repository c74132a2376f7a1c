//! One salted HMAC session (Part 1, "HMAC Session" and "Session-based encryption").

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tpm2_protocol::basic::{TpmBuffer, TpmHandle};
use tpm2_protocol::data::{Tpm2bNonce, TpmAlgId, TpmCc, TpmRh, TpmSe, TpmaSession};
use tpm2_protocol::data::{TpmsAuthCommand, TpmsAuthResponse};
use tpm2_protocol::frame::{TpmFrame, TpmHashCommand, TpmStartAuthSessionCommand};
use zeroize::Zeroizing;

use crate::crypto::{self, Decryptor, Encryptor, Key, Salt};
use crate::primary::{Primary, aes_cfb};
use crate::wire::{self, Reply, Transport, buffer};
use crate::{Auth, Error, Result};

/// Session attributes: the session outlives the command; the first parameter of the command, or
/// of the reply, is encrypted.
pub(crate) const KEEP: TpmaSession = TpmaSession::CONTINUE_SESSION;
pub(crate) const SECRET_COMMAND: TpmaSession = TpmaSession::DECRYPT;
pub(crate) const SECRET_REPLY: TpmaSession = TpmaSession::ENCRYPT;

pub(crate) struct Channel<T: Transport> {
    pub tpm: T,
    handle: TpmHandle,
    key: Zeroizing<[u8; 32]>,
    nonce_tpm: Tpm2bNonce,
    state: State,
}

enum State {
    /// Starting a session proves nothing. The first reply with a valid HMAC does.
    Unproven,
    Proven,
    Closed,
}

impl<T: Transport> Channel<T> {
    /// Starts a session whose key only the TPM that holds `salt_key` can know. Flushes that key.
    pub fn start(mut tpm: T, salt_key: Primary) -> Result<Self> {
        let started =
            salt_key.salt().and_then(|salt| Self::handshake(&mut tpm, salt_key.handle, &salt));
        wire::flush(&mut tpm, salt_key.handle);
        let (handle, key, nonce_tpm) = started?;
        Ok(Self { tpm, handle, key, nonce_tpm, state: State::Unproven })
    }

    /// The same with a key that stays in the TPM.
    #[cfg(feature = "rsa")]
    pub fn salted(mut tpm: T, salt_key: TpmHandle, salt: &Salt) -> Result<Self> {
        let (handle, key, nonce_tpm) = Self::handshake(&mut tpm, salt_key, salt)?;
        Ok(Self { tpm, handle, key, nonce_tpm, state: State::Unproven })
    }

    fn handshake(
        tpm: &mut T,
        salt_key: TpmHandle,
        (salt, encrypted): &Salt,
    ) -> Result<(TpmHandle, Zeroizing<[u8; 32]>, Tpm2bNonce)> {
        let nonce = crypto::random()?;
        let command = TpmStartAuthSessionCommand {
            handles: [salt_key, wire::permanent(TpmRh::Null)],
            nonce_caller: buffer(&nonce)?,
            encrypted_salt: buffer(encrypted)?,
            session_type: TpmSe::Hmac,
            symmetric: aes_cfb(128),
            auth_hash: TpmAlgId::Sha256,
        };
        let reply = wire::call(tpm, &command, &[])?;
        let handle = reply.handle.ok_or(Error::Forged)?;
        let nonce_tpm: Tpm2bNonce = wire::take(&mut reply.parameters.as_slice())
            .inspect_err(|_| wire::flush(tpm, handle))?;
        Ok((handle, salt.derive(b"ATH", &nonce_tpm, &nonce), nonce_tpm))
    }

    /// Checks the session's cipher and type, by having the TPM hash something encrypted.
    ///
    /// Neither the session key nor any HMAC covers those two choices. A host that changed the
    /// cipher would turn every read and write into noise that passes authentication. One that
    /// made it a policy session could turn off its HMAC, and have the TPM decrypt our secrets
    /// into an index of its own. Only an HMAC session can audit, so we ask for that.
    pub fn confirm_handshake(&mut self) -> Result<()> {
        let challenge = crypto::random()?;
        let mut reply = self.hash(&challenge, KEEP | TpmaSession::AUDIT)?;
        if *reply.payload()? == *Sha256::digest(challenge) { Ok(()) } else { Err(Error::Forged) }
    }

    fn hash(&mut self, data: &[u8], attributes: TpmaSession) -> Result<Reply> {
        let call = self.begin(&Auth::empty())?;
        let command = TpmHashCommand {
            handles: [],
            data: call.encrypt(data)?,
            hash_alg: TpmAlgId::Sha256,
            hierarchy: TpmRh::Null,
        };
        call.send(&command, &[], attributes | SECRET_COMMAND | SECRET_REPLY)
    }

    /// Prepares one command for an entity that has this auth value.
    pub fn begin(&mut self, auth: &Auth) -> Result<Call<'_, T>> {
        if let State::Closed = self.state {
            return Err(Error::Invalid("this TPM session has failed; open a new one"));
        }
        let key = Key::new(&*self.key, auth.expose());
        Ok(Call { channel: self, key, nonce: crypto::random()?, password: None })
    }

    fn flush(&mut self) {
        wire::flush(&mut self.tpm, self.handle);
        self.state = State::Closed;
    }
}

impl<T: Transport> Drop for Channel<T> {
    fn drop(&mut self) {
        match self.state {
            State::Unproven => self.flush(),
            // By now the handle may be another client's. A flush would end that session too,
            // while a last command without KEEP ends only a session that has our key.
            State::Proven => drop(self.hash(&[0], TpmaSession::empty())),
            State::Closed => {}
        }
    }
}

/// The key and the fresh nonce for one command. Sending consumes it.
pub(crate) struct Call<'a, T: Transport> {
    channel: &'a mut Channel<T>,
    key: Key,
    nonce: [u8; 32],
    password: Option<TpmsAuthCommand>,
}

impl<T: Transport> Call<'_, T> {
    /// Leaves a hierarchy's authorisation to a password, which the host fills in if there is one.
    /// The session still covers the command and its reply.
    pub fn after_password(self) -> Self {
        Self { password: Some(wire::empty_password()), ..self }
    }

    /// Encrypts the first parameter of the command, which then needs [`SECRET_COMMAND`].
    pub fn encrypt<const N: usize>(&self, secret: &[u8]) -> Result<TpmBuffer<N>> {
        let cipher: Encryptor = self.key.cipher(&self.nonce, &self.channel.nonce_tpm)?;
        let mut bytes = secret.to_vec();
        cipher.encrypt(&mut bytes);
        buffer(&bytes)
    }

    /// Runs a command whose handles must have these `names`, and returns the authentic reply.
    pub fn send(
        mut self,
        command: &impl TpmFrame,
        names: &[u8],
        attributes: TpmaSession,
    ) -> Result<Reply> {
        let result = self.exchange(command, names, attributes);
        match result {
            Ok(_) if attributes.contains(KEEP) => self.channel.state = State::Proven,
            Ok(_) => self.channel.state = State::Closed,
            // A TPM that refuses a command keeps the session and its nonce.
            Err(Error::Refused { .. }) => {}
            // The TPM's nonce is lost. Flush now, while the handle is likeliest to be ours.
            Err(_) => self.channel.flush(),
        }
        result
    }

    fn exchange(
        &mut self,
        command: &impl TpmFrame,
        names: &[u8],
        attributes: TpmaSession,
    ) -> Result<Reply> {
        let parameters = wire::marshal(|writer| command.marshal_parameters(writer))?;
        let code = command.cc().value().to_be_bytes();
        let hash = Sha256::digest([&code, names, &parameters].concat());
        let hmac =
            self.key.mac(&[&hash, &self.nonce, &self.channel.nonce_tpm, &[attributes.bits()]]);
        let auth = TpmsAuthCommand {
            session_handle: self.channel.handle,
            nonce: buffer(&self.nonce)?,
            session_attributes: attributes,
            hmac: buffer(&hmac)?,
        };
        let sessions = Vec::from_iter(self.password.iter().cloned().chain([auth]));
        let mut reply = wire::call(&mut self.channel.tpm, command, &sessions)?;
        self.channel.nonce_tpm = self.verify(command.cc(), &reply).inspect_err(|_| {
            reply.handle.into_iter().for_each(|loaded| wire::flush(&mut self.channel.tpm, loaded));
        })?;
        if attributes.contains(SECRET_REPLY) {
            let cipher: Decryptor = self.key.cipher(&self.channel.nonce_tpm, &self.nonce)?;
            cipher.decrypt(reply.payload()?);
        }
        Ok(reply)
    }

    /// Checks a reply's HMAC, which our nonce ties to this command. Returns the TPM's new nonce.
    fn verify(&self, command: TpmCc, reply: &Reply) -> Result<Tpm2bNonce> {
        let mut rest = reply.auth.as_slice();
        if self.password.is_some() {
            wire::take::<TpmsAuthResponse>(&mut rest)?;
        }
        let TpmsAuthResponse { nonce, session_attributes, hmac } = wire::take(&mut rest)?;
        let (success, code) = ([0; 4], command.value().to_be_bytes());
        let hash = Sha256::digest([&success, &code, reply.parameters.as_slice()].concat());
        let expected = self.key.mac(&[&hash, &nonce, &self.nonce, &[session_attributes.bits()]]);
        let authentic = bool::from(expected.as_slice().ct_eq(&hmac));
        if authentic && rest.is_empty() { Ok(nonce) } else { Err(Error::Forged) }
    }
}
