//! Whom a package or an input is for, and until when.

use documents::{Card, Published};
use encryptor::{Contents, PackageFile, Payload};
use image::sigstruct;
use protocol::authenticator::{Authenticator, Body, Header};
use protocol::second_key::SecondKey;
use protocol::{Bytes, Identity, Major, PoolName, Target, Timestamp};
use receipt::SecondKeyCertificate;
use sgx_isa::Sigstruct;
use unlock::message::POST_QUANTUM_VERSION;

use crate::{Error, NamedBy, Result};

/// A machine or pool that meets the developer's [`Terms`], and the time for which it may have a key.
#[derive(Clone)]
pub struct Recipient {
    published: Published,
    identity: Identity,
    major: Major,
    expires: Timestamp,
    second_key: Option<SecondKey>,
    /// As [`Terms::post_quantum`].
    demands_second_key: bool,
    cautions: Vec<Caution>,
}

/// A way in which a card gives its provider more than the [`Terms`] ask for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Caution {
    /// It names a pool, so the provider can move what is sent to any of its machines.
    Pool(PoolName),
    /// Its minor period adds these seconds to the expiry: more than ten minutes, and a tenth of the term.
    LateExpiry(u64),
    /// There is no second key to encrypt to, so the master key or a quantum computer opens what is sent.
    OneKey,
}

/// What a developer chooses about a [`Recipient`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Terms {
    /// Until when it can open what it is sent. This is rounded up to the end of a minor epoch.
    pub expires: Timestamp,
    /// Opens it on every machine of the card's provider and firmware. Any one, broken into, exposes it.
    pub any_machine: bool,
    /// The one CPU, or the pool, that the card must name.
    pub target: Option<Target>,
    /// Refuses to do without the machine's second key, which is used wherever the card has it.
    /// The machine then also refuses a reader that asks by a curve alone.
    pub post_quantum: bool,
    /// What else the card must say.
    pub pins: Pins,
}

/// What a card or a receipt must say of its machine. By default, nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Pins {
    /// The fingerprint of its provider.
    pub provider: Option<[u8; 32]>,
    /// The lowest firmware level that it may have.
    pub min_firmware: u32,
}

impl Recipient {
    /// Checks `card` against its manufacturer and `terms`.
    ///
    /// What is made for the recipient belongs to the major epoch of `now`, so do not keep one for long.
    pub fn new(published: &Published, card: &Card, terms: &Terms, now: Timestamp) -> Result<Self> {
        let mut identity = card.identity_under(published.manufacturer.id())?;
        if let Some(pinned) = terms.target.clone().filter(|pinned| *pinned != identity.target) {
            return Err(Error::OtherTarget { named: identity.target, pinned });
        }
        terms.pins.check(NamedBy::Card, &identity)?;
        let second_key = certified_key(published, card, &identity)?;
        if terms.any_machine {
            identity.target = Target::AnyMachine;
        }
        let second_key = second_key.filter(|_| matches!(identity.target, Target::Machine(_)));
        if terms.post_quantum && second_key.is_none() {
            return Err(Error::NoSecondKey(identity.target));
        }
        if terms.expires <= now {
            return Err(Error::ExpiryPassed { expires: terms.expires, now });
        }
        // Keys are erased a whole minor epoch at a time.
        let expires = identity.calendar().minor_end(terms.expires.minus(1));
        let major = identity.manufacturer.schedule.major_at(now);
        let pool = identity.target.pool().filter(|_| terms.target.is_none());
        let added = expires.since(terms.expires);
        let is_late = added > (terms.expires.since(now) / 10).max(600);
        let cautions = [
            pool.cloned().map(Caution::Pool),
            is_late.then_some(Caution::LateExpiry(added)),
            second_key.is_none().then_some(Caution::OneKey),
        ];
        let cautions = cautions.into_iter().flatten().collect();
        let (published, demands_second_key) = (published.clone(), terms.post_quantum);
        Ok(Self { published, identity, major, expires, second_key, demands_second_key, cautions })
    }

    /// Whether what is sent also needs the machine's second key.
    pub fn is_post_quantum(&self) -> bool {
        self.second_key.is_some()
    }

    /// Whether the first release's code would fetch a key that has both layers, by P-256 alone.
    /// That is the program in `package` if it is one, and otherwise the manufacturer's function enclave.
    pub fn has_old_reader(&self, package: Option<&PackageFile>) -> bool {
        let is_old = match package.map(PackageFile::contents) {
            Some(Ok(Contents { payload: Payload::Program(signed), .. })) => {
                // Only the first release measured its ciphertext.
                signed.image.filled().next().is_none()
            }
            _ => self.function_enclave().is_ok_and(|it| it.swdefined < POST_QUANTUM_VERSION.into()),
        };
        is_old && self.is_post_quantum()
    }

    pub(crate) fn check_reader(&self, package: Option<&PackageFile>) -> Result<()> {
        let falls_short = self.demands_second_key && self.has_old_reader(package);
        if falls_short { Err(Error::OldReader) } else { Ok(()) }
    }

    /// What the developer should be told about the card.
    pub fn cautions(&self) -> &[Caution] {
        &self.cautions
    }

    /// The expiry, rounded up.
    pub fn expires(&self) -> Timestamp {
        self.expires
    }

    /// When the provider must have re-encrypted what is sent, if that is before it expires.
    pub fn reencrypt_by(&self) -> Option<Timestamp> {
        Some(self.identity.manufacturer.schedule.end(self.major)).filter(|end| *end < self.expires)
    }

    /// The machine, machines or pool. Its manufacturer says whether their CPUs are real.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub(crate) fn header(&self, package: Bytes<32>) -> Header {
        Header {
            identity: self.identity.clone(),
            major: self.major,
            expires: self.expires,
            package,
        }
    }

    /// Encrypts `body` to this recipient.
    pub(crate) fn authenticator(&self, package: Bytes<32>, body: &Body) -> Result<Vec<u8>> {
        let params = &self.published.manufacturer.params;
        // A program does not show which SDK it was built with, so the decryption enclave must check.
        let strict = self.demands_second_key.then(|| body.clone().post_quantum_only());
        let body = strict.as_ref().unwrap_or(body);
        Authenticator::seal_with(params, &self.header(package), body, self.second_key.as_ref())
            .map_err(|_| Error::ShallowParameters)
    }

    /// MRSIGNER of the enclaves that a program's stub is to trust.
    pub(crate) fn manufacturer_mrsigner(&self) -> [u8; 32] {
        self.published.manufacturer.mrsigner.0
    }

    /// The function enclave that the manufacturer publishes.
    pub(crate) fn function_enclave(&self) -> Result<Box<Sigstruct>> {
        let Published { manufacturer, function_enclave, .. } = &self.published;
        let named = sigstruct::parse(function_enclave).ok_or(Error::NoFunctionEnclave)?;
        // The authenticator pins this author, so no enclave that it did not sign can get the key.
        if sigstruct::mrsigner(&named) != manufacturer.function_mrsigner.0 {
            return Err(Error::ForeignFunctionEnclave);
        }
        Ok(named)
    }
}

/// The card's second key, if it has one. Unchecked, it could be one that the provider made.
fn certified_key(
    published: &Published,
    card: &Card,
    identity: &Identity,
) -> Result<Option<SecondKey>> {
    let (root, certificate) = (published.manufacturer.certifying_key, &card.ml_kem_certificate);
    if card.ml_kem_key.is_none() && certificate.is_empty() {
        return Ok(None);
    }
    let check = |key| SecondKeyCertificate::check(certificate, root, identity, key);
    card.ml_kem_key.and_then(check).map(Some).ok_or(Error::UncertifiedKey)
}

/// The first of `recipients`, if one file can be for all of them.
pub(crate) fn fleet(recipients: &[Recipient]) -> Result<&Recipient> {
    let first = recipients.first().filter(|_| recipients.len() <= encryptor::Head::MAX_MACHINES);
    let is_shared = |first: &&Recipient| {
        recipients.iter().all(|other| other.identity.manufacturer == first.identity.manufacturer)
    };
    first.filter(is_shared).ok_or(Error::NotAFleet)
}

/// The start of a file for all of `recipients`: an authenticator of `body` for each.
pub(crate) fn head(recipients: &[Recipient], id: Bytes<32>, body: &Body) -> Result<Vec<u8>> {
    let all = recipients.iter().map(|recipient| recipient.authenticator(id, body));
    let mut head = Vec::new();
    sealed::head::write_all(&mut head, &all.collect::<Result<Vec<_>>>()?)?;
    Ok(head)
}

impl Terms {
    /// For the card's own machine or pool, with nothing pinned.
    pub fn until(expires: Timestamp) -> Self {
        Self {
            expires,
            any_machine: false,
            target: None,
            post_quantum: false,
            pins: Pins::default(),
        }
    }
}

impl Pins {
    pub(crate) fn check(&self, named_by: NamedBy, identity: &Identity) -> Result<()> {
        let (provider, firmware) = (identity.provider.fingerprint(), identity.firmware);
        if self.provider.is_some_and(|pinned| pinned != provider.0) {
            return Err(Error::OtherProvider { named_by, provider });
        }
        if firmware.0 < self.min_firmware {
            return Err(Error::OldFirmware { named_by, firmware, minimum: self.min_firmware });
        }
        Ok(())
    }
}
