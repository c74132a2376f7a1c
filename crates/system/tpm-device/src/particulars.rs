//! What only the host knows of its TPM, and fills into commands on their way.
//!
//! An enclave needs neither: it trusts a key for its certificate, and an index for its name.

use std::{fmt, io};

use tpm::Transport;
use tpm2_protocol::basic::{TpmBuffer, TpmUint32};
use tpm2_protocol::data::{
    Tpm2bPublic, TpmCc, TpmRcBase as Rc, TpmRh, TpmtPublic, TpmuPublicParms,
};
use zeroize::Zeroizing;

use crate::raw::{self, EMPTY_PASSWORD, HEADER_SIZE, SESSIONS, take};
use crate::vendor::{self, KeyKind};

/// A TPM takes a password no longer than its largest hash.
pub const MAX_PASSWORD: usize = 64;
/// The commands that are given a password, each with its number of handles.
const WITH_PASSWORD: [(TpmCc, usize); 5] = [
    (TpmCc::CreatePrimary, 1),
    (TpmCc::EvictControl, 2),
    (TpmCc::NvDefineSpace, 1),
    (TpmCc::NvRead, 2),
    (TpmCc::NvUndefineSpace, 2),
];

/// Each part may be empty.
#[derive(Default)]
#[non_exhaustive]
pub struct Particulars {
    /// For making and removing indexes.
    pub owner_password: Zeroizing<Vec<u8>>,
    /// For having the chip make its endorsement key.
    pub endorsement_password: Zeroizing<Vec<u8>>,
    /// From [`vendor::template`]: it stands for the TCG's default on the same curve.
    pub template: Vec<u8>,
}

/// A part of a TPM that can have a password.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "these are the TCG's names")]
pub enum Hierarchy {
    Owner,
    Endorsement,
}

/// A command with the particulars in it.
pub(crate) struct Filled {
    pub command: Zeroizing<Vec<u8>>,
    /// The template that the vendor's has replaced.
    asked: Option<TpmtPublic>,
}

impl Hierarchy {
    /// Whether `tpm` has the right password for it. A wrong one counts towards no lockout.
    pub fn opens(self, tpm: &mut impl Transport) -> io::Result<bool> {
        match vendor::create(tpm, self.handle(), &raw::sized(KeyKind::P256.default_template()?)?)? {
            Ok((handle, _)) => raw::ask(tpm, TpmCc::FlushContext, &[handle]).map(|_| true),
            Err(Rc::BadAuth) => Ok(false),
            Err(reason) => Err(raw::refused("make a key")(reason)),
        }
    }

    pub(crate) fn handle(self) -> u32 {
        match self {
            Self::Owner => TpmRh::Owner.value(),
            Self::Endorsement => TpmRh::Endorsement.value(),
        }
    }
}

impl Particulars {
    /// `None` unless `command` starts with an empty password for one of the two hierarchies.
    pub(crate) fn fill_in(&self, command: &[u8]) -> Option<Filled> {
        let rest = &mut command.strip_prefix(&SESSIONS)?.get(4..)?;
        let code = take::<TpmCc>(rest).ok()?;
        let (_, count) = WITH_PASSWORD.into_iter().find(|(known, _)| *known == code)?;
        let handles = rest.split_off(..4 * count)?;
        let hierarchy = [Hierarchy::Owner, Hierarchy::Endorsement]
            .into_iter()
            .find(|it| handles.starts_with(&it.handle().to_be_bytes()))?;
        let size = take::<TpmUint32>(rest).ok()?.value() as usize;
        let others = rest.split_off(..size)?.strip_prefix(&EMPTY_PASSWORD)?;

        let (password, replaced) = match (hierarchy, others) {
            (Hierarchy::Owner, _) => (&self.owner_password, None),
            (Hierarchy::Endorsement, []) => (&self.endorsement_password, self.with_template(rest)),
            // Another session's HMAC covers the parameters.
            (Hierarchy::Endorsement, _) => (&self.endorsement_password, None),
        };
        let (asked, parameters) = replaced.unzip();
        let parts = [
            handles,
            &((size + password.len()) as u32).to_be_bytes(),
            &EMPTY_PASSWORD[..7],
            &(password.len() as u16).to_be_bytes(),
            password,
            others,
            parameters.as_deref().unwrap_or(rest),
        ];
        Some(Filled { command: raw::message(SESSIONS, code.value(), &parts).into(), asked })
    }

    /// The template in the `parameters` of a CreatePrimary, and those with the vendor's instead.
    fn with_template(&self, parameters: &[u8]) -> Option<(TpmtPublic, Vec<u8>)> {
        let curve = |public: &TpmtPublic| match &public.parameters {
            TpmuPublicParms::Ecc(it) => Some(it.curve_id),
            _ => None,
        };
        let (vendors, rest) = (take::<Tpm2bPublic>(&mut &*self.template).ok()?, &mut &*parameters);
        let secret = 2 + take::<TpmBuffer<256>>(rest).ok()?.len();
        let asked = take::<Tpm2bPublic>(rest).ok()?;
        let replaced = [&parameters[..secret], &self.template, rest].concat();
        (curve(&asked)? == curve(&vendors)?).then(|| ((*asked).clone(), replaced))
    }
}

impl Filled {
    /// A new key's reply as its caller expects it: the template that it sent, with the key's point.
    pub fn reply_as_asked(self, reply: &[u8]) -> Option<Vec<u8>> {
        let (asked, rest) = (self.asked?, &mut reply.get(HEADER_SIZE..)?);
        let (handle, size) = (rest.split_off(..4)?, take::<TpmUint32>(rest).ok()?.value());
        let (mut parameters, sessions) = rest.split_at_checked(size as usize)?;
        let unique = take::<Tpm2bPublic>(&mut parameters).ok()?.unique.clone();
        let public = raw::sized(TpmtPublic { unique, ..asked }).ok()?;
        let size = ((public.len() + parameters.len()) as u32).to_be_bytes();
        Some(raw::message(SESSIONS, 0, &[handle, &size, &public, parameters, sessions]))
    }
}

impl fmt::Debug for Particulars {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Particulars").finish_non_exhaustive()
    }
}
