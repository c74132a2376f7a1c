//! Places in the TPM's non-volatile memory, and the secrets that guard them.

use sha2::{Digest, Sha256};
use tpm2_protocol::TpmMarshal;
use tpm2_protocol::basic::TpmHandle;
use tpm2_protocol::data::{TpmAlgId, TpmRcBase as Rc, TpmRh, TpmaNv, TpmsNvPublic};
use tpm2_protocol::frame::{TpmNvReadPublicCommand, TpmNvUndefineSpaceCommand};
use zeroize::Zeroizing;

use crate::wire::{self, Transport};
use crate::{Error, Result};

/// Common TPMs move this much in one command; the least of them manages 768 bytes.
const MAX_SIZE: u16 = 512;
const FOREIGN: Error = Error::Invalid(
    "another program's TPM index has this handle, and was left alone; if nothing needs it, remove it",
);

/// An NV index that only its [`Auth`] can read or write, and only whole.
///
/// The TPM's owner and platform have no access and there is no policy. Failed attempts and power
/// cuts never lock it, and a write reaches flash at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Index {
    /// From `0x0100_0000` to `0x01bf_ffff`. Higher ones hold the likes of vendor certificates.
    pub handle: u32,
    /// In bytes, from 1 to 512.
    pub size: u16,
}

impl Index {
    /// Whether the TPM has this index. One of another shape or size at its handle is an error.
    ///
    /// The answer is not authenticated. It spares other programs' data, which a host that lies
    /// could delete anyway.
    pub fn exists(self, transport: &mut impl Transport) -> Result<bool> {
        let Some(found) = read_public(transport, self.handle)? else { return Ok(false) };
        self.check_is(found).map(|()| true)
    }

    /// As [`remove`], but only if the size is this one's too.
    pub fn remove(self, transport: &mut impl Transport) -> Result<()> {
        if self.exists(transport)? { undefine(transport, self.handle) } else { Ok(()) }
    }

    fn check_is(self, found: TpmsNvPublic) -> Result<()> {
        let ours = self.public(found.attributes & TpmaNv::WRITTEN);
        if ours.is_ok_and(|ours| ours == found) { Ok(()) } else { Err(FOREIGN) }
    }

    /// The index as defined, with `state` added: the TPM sets `WRITTEN` at the first write.
    pub(crate) fn public(self, state: TpmaNv) -> Result<TpmsNvPublic> {
        if !(1..=MAX_SIZE).contains(&self.size) {
            return Err(Error::Invalid("a TPM index must hold from 1 to 512 bytes"));
        }
        let access = TpmaNv::AUTHREAD | TpmaNv::AUTHWRITE | TpmaNv::WRITEALL | TpmaNv::NO_DA;
        Ok(TpmsNvPublic {
            nv_index: checked(self.handle)?,
            name_alg: TpmAlgId::Sha256,
            attributes: access | state,
            auth_policy: Default::default(),
            data_size: self.size.into(),
        })
    }

    /// The Name enters each command's HMAC, so the TPM refuses an index with other attributes.
    pub(crate) fn name(self, state: TpmaNv) -> Result<Vec<u8>> {
        let public = self.public(state)?;
        let hash = Sha256::digest(wire::marshal(|writer| public.marshal(writer))?);
        Ok([&public.name_alg.value().to_be_bytes(), hash.as_slice()].concat())
    }

    pub(crate) fn check_fits(self, data: &[u8]) -> Result<()> {
        let fits = data.len() == usize::from(self.size);
        fits.then_some(()).ok_or(Error::Invalid("the data must be as long as the TPM index"))
    }
}

/// The secret that gives access to an index. Wiped on drop.
pub struct Auth(Zeroizing<[u8; 32]>);

impl Auth {
    /// The value must be unguessable, as the host may guess without limit.
    pub fn new(value: [u8; 32]) -> Self {
        Self(value.into())
    }

    /// To a TPM, zeros are the same as no auth value.
    pub(crate) fn empty() -> Self {
        Self::new([0; 32])
    }

    pub(crate) fn expose(&self) -> &[u8] {
        &*self.0
    }
}

/// Deletes the index at `handle`, if any, as the TPM's owner. One that is no [`Index`], by its
/// attributes or size, is another program's: it stays, and that is an error.
///
/// The answer is not authenticated. To be sure that a secret is gone, overwrite it.
pub fn remove(transport: &mut impl Transport, handle: u32) -> Result<()> {
    let Some(found) = read_public(transport, handle)? else { return Ok(()) };
    Index { handle, size: found.data_size.value() }.check_is(found)?;
    undefine(transport, handle)
}

fn read_public(transport: &mut impl Transport, handle: u32) -> Result<Option<TpmsNvPublic>> {
    match wire::call(transport, &TpmNvReadPublicCommand { handles: [checked(handle)?] }, &[]) {
        Err(error) if error.reason() == Some(Rc::Handle) => Ok(None),
        reply => wire::take(&mut &*reply?.payload()?).map(Some),
    }
}

fn undefine(transport: &mut impl Transport, handle: u32) -> Result<()> {
    let handles = [wire::permanent(TpmRh::Owner), checked(handle)?];
    match wire::call(transport, &TpmNvUndefineSpaceCommand { handles }, &[wire::empty_password()]) {
        Err(error) if error.reason() != Some(Rc::Handle) => Err(error),
        _ => Ok(()),
    }
}

fn checked(handle: u32) -> Result<TpmHandle> {
    match handle {
        0x0100_0000..=0x01bf_ffff => Ok(handle.into()),
        _ => Err(Error::Invalid("a TPM index must have a handle from 0x01000000 to 0x01bfffff")),
    }
}
