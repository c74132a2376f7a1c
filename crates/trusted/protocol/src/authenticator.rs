//! The authenticator: a payload key (κ), encrypted to an identity and an epoch.
//!
//! With the key go the terms of its release: the measurement (H), purpose (φ) and policy that the
//! enclave which asks for it must have.

use format::{Unreadable, Version};
use hibe::{Encapsulation, Params, Tree};
use serde::{Deserialize, Serialize};
use sgx_isa::{Attributes, AttributesFlags, Report, Sigstruct};
use sha2::{Digest, Sha256};
use unlock::{PayloadKey, Purpose};
use zeroize::Zeroizing;

use crate::wire::Codec;
use crate::{Bytes, Identity, Major, Refusal, Target, Timestamp, aead};

const WIRE: Codec = Codec(format::AUTHENTICATOR);

/// The clear part, which the encryption binds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// The machine, machines or pool whose keys open it.
    pub identity: Identity,
    /// The major epoch whose keys open it.
    pub major: Major,
    /// The first second at which it no longer opens, however often it is re-encrypted.
    pub expires: Timestamp,
    /// Names the package, so that its developer can derive its key again.
    pub package: Bytes<32>,
}

/// The encrypted part: the payload key, and the terms of its release.
#[derive(Serialize, Deserialize)]
pub struct Body {
    key: Zeroizing<[u8; 32]>,
    measurement: [u8; 32],
    purpose: [u8; 32],
    policy: Policy,
}

/// What MRENCLAVE leaves out, though it decides who can read an enclave or unseal its data.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
struct Policy {
    mrsigner: [u8; 32],
    product: u16,
    version: u16,
    flags: u64,
    xfrm: u64,
    miscselect: u32,
}

/// A parsed authenticator, not yet checked.
pub struct Authenticator<'a> {
    /// The clear part. Anyone could have written it, until [`Self::open`] succeeds.
    pub header: Header,
    encapsulation: Encapsulation,
    clear: &'a [u8],
    sealed: &'a [u8],
}

impl<'a> Authenticator<'a> {
    /// Encrypts `body` as `header` says.
    pub fn seal(params: &Params, header: &Header, body: &Body) -> Result<Vec<u8>, Refusal> {
        let leaf = header.identity.calendar().leaf(header.major, header.expires);
        let slots = header.identity.slots(header.major);
        let (key, encapsulation) =
            hibe::encapsulate(params, &slots, leaf).map_err(|_| Refusal::Malformed)?;
        let clear = WIRE.encode(&(header, encapsulation));
        let sealed = aead::seal(key.expose(), &clear, body)?;
        Ok([clear, sealed].concat())
    }

    /// Splits `bytes` into their parts, and says which version they are in.
    pub fn read(bytes: &'a [u8]) -> Result<(Version, Self), Unreadable> {
        let (version, (header, encapsulation), sealed) = WIRE.decode_prefix(bytes)?;
        let clear = bytes.get(..bytes.len() - sealed.len()).ok_or(Unreadable::Damaged)?;
        Ok((version, Self { header, encapsulation, clear, sealed }))
    }

    /// As [`Self::read`], without the version or the reason for a failure.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        Self::read(bytes).ok().map(|(_, authenticator)| authenticator)
    }

    /// Decrypts the body. Every failure looks the same.
    pub fn open(&self, params: &Params, tree: &Tree) -> Result<Body, Refusal> {
        let Header { identity, major, expires, .. } = &self.header;
        let wildcard = (identity.target == Target::AnyMachine).then_some(Identity::TARGET_SLOT);
        let leaf = identity.calendar().leaf(*major, *expires).index;
        let key = tree.decapsulate(params, wildcard, leaf, &self.encapsulation).ok();
        key.and_then(|key| aead::open(key.expose(), self.clear, self.sealed)).ok_or(Refusal::Forged)
    }
}

impl Body {
    /// Gives `key` to exactly the enclave that `signed` describes, for `purpose`.
    pub fn new(key: &PayloadKey, signed: &Sigstruct, purpose: Purpose) -> Self {
        let flags = signed.attributes.flags | AttributesFlags::INIT;
        let caller = Report {
            mrenclave: signed.enclavehash,
            mrsigner: Sha256::digest(signed.modulus).into(),
            isvprodid: signed.isvprodid,
            isvsvn: signed.isvsvn,
            attributes: Attributes { flags, ..signed.attributes },
            miscselect: signed.miscselect,
            ..Report::default()
        };
        Self::for_caller(key, &caller, purpose)
    }

    /// As [`Self::new`], for the enclave that the CPU would report as `caller`.
    pub fn for_caller(key: &PayloadKey, caller: &Report, purpose: Purpose) -> Self {
        let key = Zeroizing::new(*key.expose());
        Self { key, measurement: caller.mrenclave, purpose: purpose.0, policy: caller.into() }
    }

    /// The payload key, if `caller` and `purpose` are the ones that the developer named.
    pub fn release(self, caller: &Report, purpose: Purpose) -> Result<PayloadKey, Refusal> {
        if caller.mrenclave != self.measurement {
            Err(Refusal::OtherEnclave)
        } else if Policy::from(caller) != self.policy {
            Err(Refusal::Policy)
        } else if purpose.0 != self.purpose {
            Err(Refusal::OtherPurpose)
        } else {
            Ok(PayloadKey::new(*self.key))
        }
    }
}

impl From<&Report> for Policy {
    fn from(report: &Report) -> Self {
        Self {
            mrsigner: report.mrsigner,
            product: report.isvprodid,
            version: report.isvsvn,
            flags: report.attributes.flags.bits(),
            xfrm: report.attributes.xfrm,
            miscselect: report.miscselect.bits(),
        }
    }
}
