//! A manufacturer's secrets, and the part of them that a delegated server gets.

pub(crate) mod bundle;
pub(crate) mod vault;

use std::ops::Range;

use disk::Secret;
use format::Version;
use hibe::{Key, MasterKey};
use image::SigningKey;
use p256::SecretKey;
use p256::ecdsa::Signature;
use p256::ecdsa::signature::Signer;
use p256::elliptic_curve::Generate;
use p256::elliptic_curve::sec1::ToSec1Point;
use protocol::provisioning::{Pass, Terms};
use protocol::second_key::SecondKey;
use protocol::{
    Bytes, Firmware, Identity, Major, Manufacturer, Provider, PublicKey, Schedule, Silicon, Target,
};
use receipt::{Certificate, SecondKeyCertificate, Warrant};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::{Deserialize, Serialize};
use zeroize::{Zeroize, Zeroizing};

use crate::{Error, Result};

/// The most combinations of provider, firmware level and epoch in one delegation.
const MAX_GRANTS: usize = 10_000;
/// The most providers in a pass. Each takes up to 39 bytes of a TLS message, which holds 64 KiB.
const MAX_PROVIDERS: usize = 1000;

/// Every secret that a server, or the manufacturer itself, holds.
#[derive(Serialize, Deserialize)]
pub struct Keys {
    authority: Authority,
    tls: Zeroizing<[u8; 32]>,
    /// Certifies receipt keys and second keys. The manufacturer's is the root, and also signs passes and vouchers.
    /// Each delegation has its own.
    certifying: Zeroizing<[u8; 32]>,
    /// Encrypts the registry's root keys and verifiers.
    pub(crate) registry: Zeroizing<[u8; 32]>,
}

/// Strict keys take from the registry only what the master has vouched for. That is kept here,
/// and not in the registry, so that whoever can write to the database cannot undo it.
#[derive(Serialize, Deserialize)]
enum Authority {
    Master(Master),
    Delegated(Vec<Grant>),
    StrictMaster(Master),
    /// Without a pass, the TLS key is the manufacturer's own.
    StrictDelegated(Vec<Grant>, Option<Pass>),
}

#[derive(Serialize, Deserialize)]
struct Master {
    hibe: MasterKey,
    enclave_signing_pem: Secret,
    function_signing_pem: Secret,
    enrolment: Zeroizing<[u8; 32]>,
}

/// The key of one provider, firmware level and epoch, with the target's slot left open.
#[derive(Serialize, Deserialize)]
struct Grant {
    names: (Provider, Firmware, Major),
    key: Key,
    warrant: Warrant,
}

/// What a delegation covers: every combination of these.
pub struct Scope {
    /// The providers whose machines it serves.
    pub providers: Vec<Provider>,
    /// The firmware levels that those machines may have.
    pub firmware: Vec<Firmware>,
    /// The major epochs that it issues keys for.
    pub epochs: Range<u32>,
}

impl Keys {
    /// A new manufacturer.
    pub(crate) fn generate(silicon: Silicon, schedule: Schedule) -> Result<(Manufacturer, Self)> {
        let (params, hibe) = hibe::setup(hibe::MAX_DEPTH).map_err(Error::Hibe)?;
        let (signer, tls, enrolment) =
            (SigningKey::generate(), SecretKey::generate(), SecretKey::generate());
        let (server_key, mrsigner) = (public_key(&tls), Bytes(signer.mrsigner()));
        let certifying = SecretKey::generate();
        let certifying_key = public_key(&certifying);
        let enclave_signing_pem = Secret::new(signer.to_pem().as_bytes().into());
        let function_signer = SigningKey::generate();
        let function_mrsigner = Bytes(function_signer.mrsigner());
        let function_signing_pem = Secret::new(function_signer.to_pem().as_bytes().into());
        let keys = Self {
            authority: Authority::StrictMaster(Master {
                hibe,
                enclave_signing_pem,
                function_signing_pem,
                enrolment: bytes(enrolment),
            }),
            tls: bytes(tls),
            certifying: bytes(certifying),
            registry: bytes(SecretKey::generate()),
        };
        Ok((
            Manufacturer {
                silicon,
                schedule,
                server_key,
                certifying_key,
                mrsigner,
                function_mrsigner,
                params,
            },
            keys,
        ))
    }

    /// Whether these are the manufacturer's own, not a delegation.
    pub fn is_master(&self) -> bool {
        self.master().is_ok()
    }

    /// Whether these take from the registry only what the master has vouched for.
    ///
    /// Those of a manufacturer from the first release do not, until [`crate::Folder::vouch`].
    pub fn is_strict(&self) -> bool {
        matches!(self.authority, Authority::StrictMaster(_) | Authority::StrictDelegated(..))
    }

    pub(crate) fn into_strict(self) -> Self {
        match self.authority {
            Authority::Master(master) => {
                Self { authority: Authority::StrictMaster(master), ..self }
            }
            _ => self,
        }
    }

    /// The lowest version of a vault or bundle that holds these, so that older servers can read it.
    pub(crate) fn version(&self) -> Version {
        Version(if self.is_strict() { 2 } else { 1 })
    }

    /// The key that signs the manufacturer's enclaves, and nothing else.
    pub fn enclave_signer(&self) -> Result<SigningKey> {
        signing_key(&self.master()?.enclave_signing_pem)
    }

    /// The key that signs the function enclave, which runs anyone's code.
    pub fn function_signer(&self) -> Result<SigningKey> {
        signing_key(&self.master()?.function_signing_pem)
    }

    /// What the provisioning enclave encrypts its verifier to.
    pub fn enrolment_public_key(&self) -> Result<PublicKey> {
        Ok(public_key(&self.enrolment()?))
    }

    pub(crate) fn enrolment(&self) -> Result<SecretKey> {
        SecretKey::from_slice(&*self.master()?.enrolment).map_err(|_| Error::DamagedKeys)
    }

    /// What a server proves itself to the provisioning enclave with.
    pub fn tls_key(&self) -> Result<SecretKey> {
        SecretKey::from_slice(&*self.tls).map_err(|_| Error::DamagedKeys)
    }

    /// What vouches for [`Self::tls_key`], unless that is the manufacturer's own.
    pub fn pass(&self) -> Option<&Pass> {
        let Authority::StrictDelegated(_, pass) = &self.authority else { return None };
        pass.as_ref()
    }

    /// Signs as the manufacturer, which no delegation can.
    pub(crate) fn sign(&self, text: &[u8]) -> Result<Bytes<64>> {
        self.master()?;
        let signature: Signature = self.certifier().ok_or(Error::DamagedKeys)?.sign(text);
        Ok(Bytes(signature.to_bytes().into()))
    }

    /// Keys that serve `scope` and nothing else, and can neither sign enclaves nor enrol.
    ///
    /// Those from a strict master are strict, and have a TLS key for just these providers and
    /// epochs.
    pub fn delegate(&self, manufacturer: &Manufacturer, scope: &Scope) -> Result<Self> {
        if self.is_strict() && scope.providers.len() > MAX_PROVIDERS {
            return Err(Error::TooManyProviders);
        }
        let mut keys = self.delegate_sharing_tls_key(manufacturer, scope)?;
        if let Authority::StrictDelegated(_, pass) = &mut keys.authority {
            let tls = SecretKey::generate();
            let (key, epochs) = (public_key(&tls), scope.epochs.clone());
            let providers = scope.providers.clone();
            let terms = Terms { manufacturer: manufacturer.id(), key, providers, epochs };
            *pass = Some(Pass { signature: self.sign(&terms.to_sign())?, terms });
            keys.tls = bytes(tls);
        }
        Ok(keys)
    }

    /// As [`Self::delegate`], but with the manufacturer's own TLS key, which never expires.
    /// The first release's enclaves know no other.
    pub fn delegate_sharing_tls_key(
        &self,
        manufacturer: &Manufacturer,
        scope: &Scope,
    ) -> Result<Self> {
        let hibe = &self.master()?.hibe;
        if scope.providers.len() * scope.firmware.len() * scope.epochs.len() > MAX_GRANTS {
            return Err(Error::TooManyGrants);
        }
        let (root, certifying) =
            (self.certifier().ok_or(Error::DamagedKeys)?, SecretKey::generate());
        let (holder, mut grants) = (public_key(&certifying), Vec::new());
        for (&provider, &firmware) in
            scope.providers.iter().flat_map(|p| scope.firmware.iter().map(move |f| (p, f)))
        {
            let identity = Identity {
                manufacturer: manufacturer.id(),
                provider,
                firmware,
                target: Target::AnyMachine,
            };
            if !identity.calendar().is_valid() {
                return Err(Error::BadPeriod);
            }
            for major in scope.epochs.clone().map(Major) {
                let key = hibe.key(
                    &manufacturer.params,
                    &identity.slots(major),
                    identity.calendar().height().into(),
                );
                grants.push(Grant {
                    names: (provider, firmware, major),
                    key: key.map_err(Error::Hibe)?,
                    warrant: Warrant::new(&root, holder, &identity, major),
                });
            }
        }
        Ok(Self {
            authority: match self.is_strict() {
                true => Authority::StrictDelegated(grants, None),
                false => Authority::Delegated(grants),
            },
            tls: self.tls.clone(),
            certifying: bytes(certifying),
            registry: self.registry.clone(),
        })
    }

    /// The first epoch past all that these keys serve, if there is one.
    pub fn end(&self) -> Option<Major> {
        Some(self.grants()?.iter().map(|grant| grant.names.2.next()).max().unwrap_or(Major(0)))
    }

    /// Wipes a delegation's keys for the epochs before `present`, and says whether it had any.
    ///
    /// One that is not strict keeps them: copies of a first release's folder may share its TPM key.
    pub fn forget_before(&mut self, present: Major) -> bool {
        let Authority::StrictDelegated(grants, _) = &mut self.authority else { return false };
        let before = grants.len();
        grants.retain(|grant| grant.names.2 >= present);
        // Those that moved up have left copies behind.
        grants.spare_capacity_mut().zeroize();
        grants.len() < before
    }

    /// Whether these keys can issue the key of `identity` for `major`.
    pub fn covers(&self, identity: &Identity, major: Major) -> bool {
        self.is_master() || self.grant(identity, major).is_some()
    }

    /// The key at the root of `identity`'s tree for `major`, if these keys cover it.
    pub fn issue(&self, params: &hibe::Params, identity: &Identity, major: Major) -> Option<Key> {
        let (slots, height) = (identity.slots(major), identity.calendar().height().into());
        match self.master() {
            Ok(master) => master.hibe.key(params, &slots, height).ok(),
            Err(_) => self.grant(identity, major)?.key.delegate(params, &slots, height).ok(),
        }
    }

    /// Says that `key` signs the receipts of `identity` in `major`.
    pub(crate) fn certify(
        &self,
        identity: &Identity,
        major: Major,
        key: receipt::VerifyingKey,
    ) -> Option<Certificate> {
        let (ours, warrant) = self.warranted(identity, major)?;
        Some(Certificate::new((&ours, warrant), identity.clone(), major, key))
    }

    /// Says that `key` is the second key of `identity`, by the warrant for `major`.
    pub fn certify_second_key(
        &self,
        identity: &Identity,
        major: Major,
        key: &SecondKey,
    ) -> Option<Vec<u8>> {
        let (ours, warrant) = self.warranted(identity, major)?;
        Some(SecondKeyCertificate::issue((&ours, warrant), identity, major, key))
    }

    fn warranted(
        &self,
        identity: &Identity,
        major: Major,
    ) -> Option<(p256::ecdsa::SigningKey, Warrant)> {
        let ours = self.certifier()?;
        let warrant = match self.is_master() {
            true => Warrant::new(&ours, public_key(&(&ours).into()), identity, major),
            false => self.grant(identity, major)?.warrant.clone(),
        };
        Some((ours, warrant))
    }

    fn certifier(&self) -> Option<p256::ecdsa::SigningKey> {
        p256::ecdsa::SigningKey::from_slice(&*self.certifying).ok()
    }

    fn grant(&self, identity: &Identity, major: Major) -> Option<&Grant> {
        let names = (identity.provider, identity.firmware, major);
        self.grants()?.iter().find(|grant| grant.names == names)
    }

    fn grants(&self) -> Option<&[Grant]> {
        match &self.authority {
            Authority::Delegated(grants) | Authority::StrictDelegated(grants, _) => Some(grants),
            Authority::Master(_) | Authority::StrictMaster(_) => None,
        }
    }

    fn master(&self) -> Result<&Master> {
        match &self.authority {
            Authority::Master(master) | Authority::StrictMaster(master) => Ok(master),
            Authority::Delegated(_) | Authority::StrictDelegated(..) => Err(Error::NeedsMaster),
        }
    }
}

/// A core dump would put the keys on disk in clear.
pub fn forbid_core_dumps() -> Result<()> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .map_err(|errno| Error::CoreDumps(errno.into()))
}

pub(crate) fn random<const N: usize>() -> Result<Zeroizing<[u8; N]>> {
    protocol::random().map(Zeroizing::new).map_err(|_| Error::NoRandomness)
}

fn signing_key(pem: &Secret) -> Result<SigningKey> {
    str::from_utf8(pem.expose())
        .ok()
        .and_then(|pem| SigningKey::from_pem(pem).ok())
        .ok_or(Error::DamagedKeys)
}

fn bytes(key: SecretKey) -> Zeroizing<[u8; 32]> {
    Zeroizing::new(key.to_bytes().into())
}

fn public_key(key: &SecretKey) -> PublicKey {
    let point = key.public_key().to_sec1_point(true);
    PublicKey(Bytes(point.as_bytes().try_into().expect("a compressed point has 33 bytes")))
}

#[cfg(test)]
mod tests {
    use hibe::{Slot, Tree};
    use protocol::{CpuId, Period, Timestamp, wire};

    use super::*;

    /// The sample's keys, with major epochs of a day.
    fn daily() -> (Manufacturer, Keys) {
        let (manufacturer, master) = crate::sample::backup();
        let schedule = Schedule { origin: Timestamp(0), major: Period(86_400.try_into().unwrap()) };
        (Manufacturer { schedule, ..manufacturer }, master)
    }

    fn provider(byte: u8, minor: u32) -> Provider {
        Provider { key: PublicKey(Bytes([byte; 33])), minor: Period(minor.try_into().unwrap()) }
    }

    #[test]
    fn a_delegation_has_a_limit_and_only_periods_that_fit() {
        let (manufacturer, master) = daily();
        let refusal = |epochs| {
            let providers = vec![provider(2, 2 * 86_400); 2];
            let scope = Scope { providers, firmware: vec![Firmware(1); 5], epochs };
            master.delegate(&manufacturer, &scope).err()
        };
        assert!(matches!(refusal(0..1000), Some(Error::BadPeriod)));
        assert!(matches!(refusal(0..1001), Some(Error::TooManyGrants)));

        let master = master.into_strict();
        let refusal = |count| {
            let providers = vec![provider(2, 600); count];
            let scope = Scope { providers, firmware: Vec::new(), epochs: 0..1 };
            master.delegate(&manufacturer, &scope).err()
        };
        assert!(refusal(1000).is_none());
        assert!(matches!(refusal(1001), Some(Error::TooManyProviders)));
    }

    #[test]
    fn a_strict_master_s_delegation_is_strict_and_has_its_own_tls_key() {
        let (manufacturer, master) = daily();
        let scope =
            Scope { providers: vec![provider(2, 600)], firmware: vec![Firmware(1)], epochs: 5..7 };
        let facts = |keys: &Keys| {
            let shares = public_key(&keys.tls_key().unwrap()) == manufacturer.server_key;
            (keys.version().0, shares, keys.pass().map(|pass| pass.terms.epochs.clone()))
        };
        let mut lenient = master.delegate(&manufacturer, &scope).unwrap();
        assert_eq!(facts(&lenient), (1, true, None));
        assert!(!lenient.forget_before(Major(7)));
        let master = master.into_strict();
        let sharing = master.delegate_sharing_tls_key(&manufacturer, &scope).unwrap();
        assert_eq!(facts(&sharing), (2, true, None));
        let mut own = master.delegate(&manufacturer, &scope).unwrap();
        assert_eq!(facts(&own), (2, false, Some(5..7)));
        assert_eq!(own.pass().unwrap().terms.providers, scope.providers);
        assert!(matches!(own.sign(b""), Err(Error::NeedsMaster)));

        let forgot = [5, 6, 6, 7].map(|present| own.forget_before(Major(present)));
        assert_eq!(forgot, [false, true, false, true]);
    }

    #[test]
    fn core_dumps_can_be_forbidden() {
        forbid_core_dumps().unwrap();
        assert_eq!(rustix::process::dumpable_behavior(), Ok(DumpableBehavior::NotDumpable));
    }

    #[test]
    fn a_grant_opens_nothing_outside_its_scope_whatever_its_holder_claims() {
        let (manufacturer, master) = daily();
        let (schedule, ours, theirs) = (manufacturer.schedule, provider(2, 600), provider(3, 600));
        let scope = Scope { providers: vec![ours], firmware: vec![Firmware(2)], epochs: 5..6 };
        let delegated = master.delegate(&manufacturer, &scope).unwrap();
        assert!(delegated.enclave_signer().is_err() && delegated.enrolment().is_err());
        assert!(delegated.function_signer().is_err());
        assert!(matches!(delegated.delegate(&manufacturer, &scope), Err(Error::NeedsMaster)));
        assert_eq!((master.end(), delegated.end()), (None, Some(Major(6))));
        assert_ne!(delegated.certifying, master.certifying);
        let Authority::Delegated(grants) = &delegated.authority else { panic!() };
        let params = &manufacturer.params;
        // A stored key is the parameters' digest, its slots, and then its points.
        let stored = wire::encode(&grants[0].key);
        let ((digest, _), points): (([u8; 32], Vec<Slot>), _) =
            wire::decode_prefix(&stored).unwrap();

        let opens = |provider, level, major| {
            let mut identity = Identity {
                manufacturer: manufacturer.id(),
                provider,
                firmware: Firmware(level),
                target: Target::AnyMachine,
            };
            // Relabelled, the key passes every check that the server or the HIBE library makes.
            let relabelled =
                [&wire::encode(&(digest, &identity.slots(major)[..])), points].concat();
            let grant = Grant {
                names: (provider, identity.firmware, major),
                key: wire::decode(&relabelled).unwrap(),
                warrant: grants[0].warrant.clone(),
            };
            let thief = Keys {
                authority: Authority::Delegated(vec![grant]),
                tls: [0; 32].into(),
                certifying: delegated.certifying.clone(),
                registry: [0; 32].into(),
            };

            identity.target = Target::Machine(CpuId(Bytes([9; 16])));
            let tree =
                Tree::new(params, thief.issue(params, &identity, major).unwrap(), 0).unwrap();
            let leaf = identity.calendar().leaf(major, schedule.end(major));
            let (_, sealed) = hibe::encapsulate(params, &identity.slots(major), leaf).unwrap();
            let key = receipt::SigningKey::from_seed(&[0; 32]).verifying_key();
            assert!(master.covers(&identity, major));
            let certificate = thief.certify(&identity, major, key).unwrap();
            (
                delegated.covers(&identity, major),
                certificate.is_from(manufacturer.certifying_key),
                tree.decapsulate(params, None, leaf.index, &sealed).is_ok(),
            )
        };
        assert_eq!(opens(ours, 2, Major(5)), (true, true, true));
        for (provider, level, major) in [(theirs, 2, 5), (ours, 1, 5), (ours, 2, 4), (ours, 2, 6)] {
            assert_eq!(opens(provider, level, Major(major)), (false, false, false));
        }
    }
}
