//! Reads and writes indexes in a known TPM.

use tpm2_protocol::data::{TpmRcBase as Rc, TpmRh, TpmaNv, TpmaSession};
use tpm2_protocol::frame::{TpmNvDefineSpaceCommand, TpmNvReadCommand, TpmNvWriteCommand};
use zeroize::Zeroizing;

use crate::channel::{Channel, KEEP, SECRET_COMMAND, SECRET_REPLY};
use crate::primary::{Primary, Template};
use crate::wire::{self, Transport};
use crate::{Auth, EndorsementKey, Error, Index, Result};

/// An authenticated and encrypted connection to one TPM.
///
/// After any error but [`Error::Unusable`], drop it and open another. It never holds more than
/// one object and one session in the TPM, so three can share the smallest TPM. Dropping it sends
/// one last command.
pub struct Session<T: Transport>(Channel<T>);

impl<T: Transport> Session<T> {
    /// Connects to the TPM that holds `endorsement_key`.
    ///
    /// Whoever learns the key that a session was salted to can decrypt a recording of it. So the
    /// lasting endorsement key only vouches for a new key, which is lost when the TPM resets, and
    /// secrets travel in a session salted to that.
    pub fn open(mut transport: T, endorsement_key: &EndorsementKey) -> Result<Self> {
        let salt_key = ephemeral_key(&mut transport, endorsement_key)?;
        let mut channel = Channel::start(transport, salt_key)?;
        channel.confirm_handshake()?;
        Ok(Self(channel))
    }

    /// Reads the whole index, with one TPM command.
    pub fn read(&mut self, index: Index, auth: &Auth) -> Result<Zeroizing<Vec<u8>>> {
        let names = index.name(TpmaNv::WRITTEN)?.repeat(2);
        let handles = [index.handle.into(); 2];
        let command = TpmNvReadCommand { handles, size: index.size.into(), offset: 0.into() };
        let reply = self.0.begin(auth)?.send(&command, &names, KEEP | SECRET_REPLY);
        Ok(reply.map_err(blame_index)?.payload()?.to_vec().into())
    }

    /// Overwrites the whole of an index that [`create`](Self::create) made, with one TPM command.
    pub fn write(&mut self, index: Index, auth: &Auth, data: &[u8]) -> Result<()> {
        index.check_fits(data)?;
        self.write_as(TpmaNv::WRITTEN, index, auth, data)
    }

    /// Makes the index, holding `data`. One of the same attributes and size is replaced. Any other
    /// at its handle is another program's: it stays, and that is an error.
    pub fn create(&mut self, index: Index, auth: &Auth, data: &[u8]) -> Result<()> {
        index.check_fits(data)?;
        // A session that the TPM has lost makes a sound index look unusable. Defining comes
        // first so that such a session fails before it deletes anything.
        match self.define(index, auth) {
            Err(error) if error.reason() == Some(Rc::NvDefined) => {
                index.remove(&mut self.0.tpm)?;
                self.define(index, auth)?;
            }
            result => result?,
        }
        self.write_as(TpmaNv::empty(), index, auth, data)
    }

    /// Makes a new index that holds `data`, unless its handle is taken, and says whether it did.
    pub fn create_new(&mut self, index: Index, auth: &Auth, data: &[u8]) -> Result<bool> {
        index.check_fits(data)?;
        match self.define(index, auth) {
            Err(error) if error.reason() == Some(Rc::NvDefined) => Ok(false),
            Err(error) => Err(error),
            Ok(()) => self.write_as(TpmaNv::empty(), index, auth, data).map(|()| true),
        }
    }

    fn define(&mut self, index: Index, auth: &Auth) -> Result<()> {
        let owner = wire::permanent(TpmRh::Owner);
        let call = self.0.begin(&Auth::empty())?.after_password();
        let command = TpmNvDefineSpaceCommand {
            handles: [owner],
            auth: call.encrypt(auth.expose())?,
            public_info: index.public(TpmaNv::empty())?.into(),
        };
        call.send(&command, owner.as_bytes(), KEEP | SECRET_COMMAND).map(drop)
    }

    fn write_as(&mut self, state: TpmaNv, index: Index, auth: &Auth, data: &[u8]) -> Result<()> {
        let names = index.name(state)?.repeat(2);
        let handles = [index.handle.into(); 2];
        let call = self.0.begin(auth)?;
        let command = TpmNvWriteCommand { handles, data: call.encrypt(data)?, offset: 0.into() };
        call.send(&command, &names, KEEP | SECRET_COMMAND).map(drop).map_err(blame_index)
    }
}

/// Makes a new key in the TPM, through a session that is salted to its endorsement key and ends
/// with that one command.
fn ephemeral_key(tpm: &mut dyn Transport, endorsement_key: &EndorsementKey) -> Result<Primary> {
    let template = Template::ephemeral()?;
    let salt_key = endorsement_key.load(tpm)?;
    let mut channel = Channel::start(tpm, salt_key)?;
    let null = wire::permanent(TpmRh::Null);
    let call = channel.begin(&Auth::empty())?;
    let reply = call.send(&template.command, null.as_bytes(), TpmaSession::empty())?;
    template.accept(channel.tpm, reply)
}

fn blame_index(error: Error) -> Error {
    match error.reason() {
        Some(Rc::Handle | Rc::NvUninitialized | Rc::BadAuth) => Error::Unusable,
        // These come only from an index with attributes other than ours.
        Some(Rc::AuthFail | Rc::AuthUnavailable | Rc::NvAuthorization | Rc::Lockout) => {
            Error::Unusable
        }
        _ => error,
    }
}
