//! The authenticator: a payload key (κ), encrypted to an identity and an epoch.
//!
//! With the key go the terms of its release: the measurement (H), purpose (φ) and policy that the
//! enclave which asks for it must have. One for an app names no measurement, and any later version
//! meets its policy. One for a virtual machine has terms of its own kind, which no enclave can meet.
//!
//! One for a single machine can also be encrypted to its [`SecondKey`], and then needs both keys.

use format::{Unreadable, Version};
use hibe::{Encapsulation, Params, Tree};
use lattice::Half;
use serde::{Deserialize, Serialize};
use sgx_isa::{Attributes, AttributesFlags, Report, Sigstruct};
use sha2::{Digest, Sha256};
use unlock::message::{POST_QUANTUM_VERSION, VERSION};
use unlock::{PayloadKey, Purpose};
use zeroize::Zeroizing;

use crate::second_key::{Derive, Layer, SecondKey};
use crate::wire::{self, Codec};
use crate::{Bytes, Identity, Major, Refusal, Target, Timestamp, aead, guest};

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
    /// An input with a second key has its hidden binding here instead.
    pub package: Bytes<32>,
}

/// The encrypted part: the payload key, and the terms of its release.
#[derive(Clone, Serialize, Deserialize)]
pub struct Body {
    key: Zeroizing<[u8; 32]>,
    terms: Terms,
    /// The earliest version of local attestation that may carry the key.
    least_attestation: u8,
}

#[derive(Clone, Serialize, Deserialize)]
enum Terms {
    App { purpose: [u8; 32], policy: Policy },
    Enclave { measurement: [u8; 32], purpose: [u8; 32], policy: Policy },
    Guest { purpose: [u8; 32], policy: Box<guest::Policy> },
}

/// A [`Body`] in version 1, which always has a measurement.
type FirstBody = (Zeroizing<[u8; 32]>, [u8; 32], [u8; 32], Policy);

/// What MRENCLAVE leaves out, though it decides who can read an enclave or unseal its data.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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
    version: Version,
    encapsulation: Encapsulation,
    second: Option<Layer>,
    clear: &'a [u8],
    sealed: &'a [u8],
}

impl<'a> Authenticator<'a> {
    /// As [`Self::seal_with`], with no second key.
    pub fn seal(params: &Params, header: &Header, body: &Body) -> Result<Vec<u8>, Refusal> {
        Self::seal_with(params, header, body, None)
    }

    /// Encrypts `body` as `header` says, and to the machine's `second_key` too.
    pub fn seal_with(
        params: &Params,
        header: &Header,
        body: &Body,
        second_key: Option<&SecondKey>,
    ) -> Result<Vec<u8>, Refusal> {
        let leaf = header.identity.calendar().leaf(header.major, header.expires);
        let slots = header.identity.slots(header.major);
        let (key, encapsulation) =
            hibe::encapsulate(params, &slots, leaf).map_err(|_| Refusal::Malformed)?;
        let finish = |clear: Vec<u8>, sealed: Vec<u8>| [clear, sealed].concat();
        // Every released machine reads version 1.
        if let (Terms::Enclave { measurement, purpose, policy }, None, VERSION) =
            (&body.terms, second_key, body.least_attestation)
        {
            let clear = WIRE.at(Version(1)).encode(&(header, encapsulation));
            let body = (&body.key, measurement, purpose, policy);
            return aead::seal(key.expose(), &clear, &body).map(|sealed| finish(clear, sealed));
        }
        let second = second_key.map(|second| {
            as_half(params, header, &encapsulation, key.expose(), |hibe| second.encapsulate(hibe))
        });
        let (layer, combined) = second.map(|it| it.ok_or(Refusal::Malformed)).transpose()?.unzip();
        let clear = WIRE.encode(&(header, encapsulation, layer));
        let sealed = aead::seal(combined.as_deref().unwrap_or(key.expose()), &clear, body)?;
        Ok(finish(clear, sealed))
    }

    /// Splits `bytes` into their parts, and says which version they are in.
    pub fn read(bytes: &'a [u8]) -> Result<(Version, Self), Unreadable> {
        let (version, (header, encapsulation), rest) = WIRE.decode_prefix(bytes)?;
        let (second, sealed) = match version {
            Version(1) => (None, rest),
            _ => postcard::take_from_bytes(rest).map_err(|_| Unreadable::Damaged)?,
        };
        let clear = bytes.get(..bytes.len() - sealed.len()).ok_or(Unreadable::Damaged)?;
        Ok((version, Self { header, version, encapsulation, second, clear, sealed }))
    }

    /// As [`Self::read`], without the version or the reason for a failure.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        Self::read(bytes).ok().map(|(_, authenticator)| authenticator)
    }

    /// Whether it claims to need its machine's second key.
    pub fn has_second_key(&self) -> bool {
        self.second.is_some()
    }

    /// As [`Self::open_with`], with no second key.
    pub fn open(&self, params: &Params, tree: &Tree) -> Result<Body, Refusal> {
        self.open_with(params, tree, &|_| None).map(|(body, _)| body)
    }

    /// Decrypts the body, and gives the second key that this took. Every failure to decrypt looks the same.
    pub fn open_with(
        &self,
        params: &Params,
        tree: &Tree,
        derive: Derive,
    ) -> Result<(Body, Option<SecondKey>), Refusal> {
        let Self { header, encapsulation, .. } = self;
        let Header { identity, major, expires, .. } = header;
        let wildcard = (identity.target == Target::AnyMachine).then_some(Identity::TARGET_SLOT);
        let leaf = identity.calendar().leaf(*major, *expires).index;
        let key = tree.decapsulate(params, wildcard, leaf, encapsulation);
        let key = key.map_err(|_| Refusal::Forged)?;
        let second = self.second.as_ref().map(|layer| {
            as_half(params, header, encapsulation, key.expose(), |it| layer.decapsulate(derive, it))
                .ok_or(Refusal::OtherFirmware {
                    package: identity.firmware,
                    machine: identity.firmware,
                })
        });
        let (second_key, combined) = second.transpose()?.unzip();
        let key = combined.as_deref().unwrap_or(key.expose());
        let body = match self.version {
            Version(1) => aead::open::<FirstBody>(key, self.clear, self.sealed).map(
                |(key, measurement, purpose, policy)| Body {
                    key,
                    terms: Terms::Enclave { measurement, purpose, policy },
                    least_attestation: VERSION,
                },
            ),
            _ => aead::open(key, self.clear, self.sealed),
        };
        Ok((body.ok_or(Refusal::Forged)?, second_key))
    }
}

/// Lends `combine` the HIBE half of a hybrid key. An identity's public key is its name under `params`.
fn as_half<T>(
    params: &Params,
    header: &Header,
    encapsulation: &Encapsulation,
    secret: &[u8; 32],
    combine: impl FnOnce(Half) -> T,
) -> T {
    let key = unlock::hash("bellerophon hibe key", &[&params.digest(), &wire::encode(header)]);
    combine(Half { secret, ciphertext: &wire::encode(encapsulation), key: &key })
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
        let (measurement, purpose) = (caller.mrenclave, purpose.0);
        Self::on(Terms::Enclave { measurement, purpose, policy: caller.into() }, key)
    }

    /// Gives `key` to any enclave that has the signer, product and attributes of `oldest`, and its
    /// version or a later one.
    pub fn for_app(key: &PayloadKey, oldest: &Report, purpose: Purpose) -> Self {
        Self::on(Terms::App { purpose: purpose.0, policy: oldest.into() }, key)
    }

    /// Gives `key` to a TDX guest that meets `policy`.
    pub fn for_guest(key: &PayloadKey, policy: guest::Policy, purpose: Purpose) -> Self {
        Self::on(Terms::Guest { purpose: purpose.0, policy: policy.into() }, key)
    }

    /// The same, but not for an enclave that asks by a curve alone.
    #[must_use]
    pub fn post_quantum_only(self) -> Self {
        Self { least_attestation: POST_QUANTUM_VERSION, ..self }
    }

    /// Whether an exchange in this `version` of local attestation may carry the key.
    pub fn allows(&self, version: u8) -> bool {
        version >= self.least_attestation
    }

    /// The payload key, if `caller` and `purpose` are the ones that the developer named.
    pub fn release(self, caller: &Report, purpose: Purpose) -> Result<PayloadKey, Refusal> {
        let found = Policy::from(caller);
        let (named, is_met) = match self.terms {
            Terms::Enclave { measurement, purpose, policy } if measurement == caller.mrenclave => {
                (purpose, found == policy)
            }
            Terms::App { purpose, policy } => {
                (purpose, Policy { version: found.version.min(policy.version), ..found } == policy)
            }
            _ => return Err(Refusal::OtherEnclave),
        };
        is_met.then_some(()).ok_or(Refusal::Policy)?;
        self.key_if(named, purpose)
    }

    /// As [`Self::release`], for a guest whose report the CPU has vouched for.
    pub fn release_to_guest(
        self,
        caller: &tdx::Report,
        purpose: Purpose,
    ) -> Result<PayloadKey, Refusal> {
        let Terms::Guest { purpose: named, policy } = &self.terms else {
            return Err(Refusal::OtherEnclave);
        };
        policy.check(caller)?;
        self.key_if(*named, purpose)
    }

    fn on(terms: Terms, key: &PayloadKey) -> Self {
        Self { key: Zeroizing::new(*key.expose()), terms, least_attestation: VERSION }
    }

    fn key_if(&self, named: [u8; 32], purpose: Purpose) -> Result<PayloadKey, Refusal> {
        (purpose.0 == named).then(|| PayloadKey::new(*self.key)).ok_or(Refusal::OtherPurpose)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_app_s_policy_takes_later_versions_and_any_measurement_but_nothing_else() {
        let (key, purpose) = (PayloadKey::new([1; 32]), Purpose([2; 32]));
        let named = || Report { isvprodid: 7, isvsvn: 2, ..Report::default() };
        type Change = fn(&mut Report);
        let changes: [(Change, bool); _] = [
            (|it| it.mrenclave[0] ^= 1, true),
            (|it| it.isvsvn += 1, true),
            (|it| it.isvsvn -= 1, false),
            (|it| it.isvprodid += 1, false),
            (|it| it.mrsigner[0] ^= 1, false),
            (|it| it.attributes.flags |= AttributesFlags::DEBUG, false),
            (|it| it.attributes.xfrm ^= 4, false),
        ];
        for (case, (change, is_taken)) in changes.into_iter().enumerate() {
            let mut caller = named();
            change(&mut caller);
            let taken = [Body::for_app, Body::for_caller]
                .map(|kind| kind(&key, &named(), purpose).release(&caller, purpose).is_ok());
            assert_eq!(taken, [is_taken, false], "case {case}");
        }
        assert!(
            Body::for_app(&key, &named(), purpose).release(&named(), Purpose([3; 32])).is_err()
        );
    }
}
