//! The path from a chip's certificate to a trusted root (RFC 5280, section 6.1).
//!
//! Any policy is accepted, and no revocation list is consulted. Of a root, only the name and key count.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    BasicConstraints, CertificatePolicies, ExtendedKeyUsage, KeyUsage, NameConstraints,
    PolicyConstraints, SubjectAltName,
};

use crate::signature::is_signed;
use crate::{Certificate, Key};

/// The TCG's key purposes, and the one of them that is an endorsement key's.
const TCG_USAGES: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.23.133.8");
const EK_USAGE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.23.133.8.1");
const TPM_MANUFACTURER: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.23.133.2.1");
const UNDERSTOOD: [ObjectIdentifier; 5] = [
    BasicConstraints::OID,
    CertificatePolicies::OID,
    ExtendedKeyUsage::OID,
    KeyUsage::OID,
    SubjectAltName::OID,
];
/// These would narrow what is trusted, so they are refused even where they are not critical.
const NOT_ENFORCED: [ObjectIdentifier; 2] = [NameConstraints::OID, PolicyConstraints::OID];
/// For one certificate. The longest real path, Intel's, takes six.
const MAX_SIGNATURES: u32 = 64;

/// The vendors that a manufacturer trusts.
pub struct Vendors(Authorities);

/// Why no vendor vouches for a certificate.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence says what it is")]
pub enum Untrusted {
    #[error("no root or intermediate is named {0:?}; add that one of the vendor's")]
    NoIssuer(String),
    #[error("{0} is not signed by the authority that has its issuer's name")]
    BadSignature(String),
    #[error("{0} is signed with an algorithm that is weak or unknown")]
    UnknownAlgorithm(String),
    #[error("{name} is valid only from {from} to {to}")]
    OutOfDate { name: String, from: String, to: String },
    #[error("{0} may not sign certificates")]
    NotAuthority(String),
    #[error("{0} may not have so many authorities below it")]
    TooDeep(String),
    #[error("{0} is not for a TPM")]
    NotForTpm(String),
    #[error("{0} has the extension {1}, which is unsupported or repeated")]
    Extension(String, String),
    #[error("{0} has a damaged extension")]
    Damaged(String),
    #[error("the chip's RSA key can be factored (CVE-2017-15361); use its P-256 certificate")]
    Factorable,
    #[error("it would take over {MAX_SIGNATURES} signatures to find a root")]
    TooManySignatures,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rank {
    Root,
    Intermediate,
}

/// By subject. As text, names do not differ in string type; nor, in lower case, in that.
type Authorities = HashMap<String, Vec<(Rank, Certificate)>>;

struct Search<'a> {
    authorities: [&'a Authorities; 2],
    now: Duration,
    signatures: u32,
}

impl Vendors {
    /// `intermediates` are trusted only through one of `roots`.
    pub fn new(roots: Vec<Certificate>, intermediates: Vec<Certificate>) -> Self {
        let roots = roots.into_iter().map(|it| (Rank::Root, it));
        Self(by_name(roots.chain(intermediates.into_iter().map(|it| (Rank::Intermediate, it)))))
    }

    /// The path from `certificate` to a root, both included, as of `now`.
    ///
    /// `own` are further intermediates, from the chip. `certificate` may be an authority's itself.
    pub fn path(
        &self,
        certificate: &Certificate,
        own: &[Certificate],
        now: Duration,
    ) -> Result<Vec<Certificate>, Untrusted> {
        match certificate.is_authority() {
            true => check_authority(certificate, 0)?,
            false => check_chip(certificate)?,
        }
        check_form(certificate, now)?;
        let own = by_name(own.iter().map(|it| (Rank::Intermediate, it.clone())));
        let mut search = Search { authorities: [&own, &self.0], now, signatures: 0 };
        Ok(search.above(vec![certificate])?.into_iter().cloned().collect())
    }
}

impl<'a> Search<'a> {
    /// Completes `path`, or gives the reason why its likeliest issuer does not.
    fn above(&mut self, path: Vec<&'a Certificate>) -> Result<Vec<&'a Certificate>, Untrusted> {
        let child = *path.last().expect("a path starts with its certificate");
        let (issuer, mut first_failure) = (child.issuer(), None);
        let named = self.authorities.into_iter().filter_map(|it| it.get(&issuer.to_lowercase()));
        let mut candidates = Vec::from_iter(named.flatten().filter(|(rank, candidate)| {
            *rank == Rank::Root || path.iter().all(|it| it.der() != candidate.der())
        }));
        // Intel gives each machine authorities of its own, with the same names everywhere.
        candidates.sort_by_cached_key(|(rank, it)| (!child.points_to(it), *rank != Rank::Root));
        for (rank, candidate) in candidates {
            match self.through(*rank, candidate, &path) {
                Err(why) if why != Untrusted::TooManySignatures => {
                    first_failure.get_or_insert(why);
                }
                outcome => return outcome,
            }
        }
        Err(first_failure.unwrap_or(Untrusted::NoIssuer(issuer)))
    }

    fn through(
        &mut self,
        rank: Rank,
        issuer: &'a Certificate,
        path: &[&'a Certificate],
    ) -> Result<Vec<&'a Certificate>, Untrusted> {
        let child = path.last().expect("a path starts with its certificate");
        self.signatures += 1;
        require(self.signatures <= MAX_SIGNATURES, || Untrusted::TooManySignatures)?;
        let signed =
            is_signed(child, issuer).ok_or_else(|| Untrusted::UnknownAlgorithm(name(child)))?;
        require(signed, || Untrusted::BadSignature(name(child)))?;
        check_constraints(issuer)?;
        let longer = [path, &[issuer]].concat();
        if rank == Rank::Root {
            return Ok(longer);
        }
        check_form(issuer, self.now)?;
        check_authority(issuer, path.iter().filter(|it| it.is_authority()).count())?;
        self.above(longer)
    }
}

fn by_name(all: impl Iterator<Item = (Rank, Certificate)>) -> Authorities {
    let mut authorities = Authorities::new();
    for (rank, certificate) in all {
        let name = certificate.subject().to_lowercase();
        authorities.entry(name).or_default().push((rank, certificate));
    }
    authorities
}

fn check_form(certificate: &Certificate, now: Duration) -> Result<(), Untrusted> {
    let validity = &certificate.body.validity;
    let (from, to) = (validity.not_before, validity.not_after);
    require((from.to_unix_duration()..=to.to_unix_duration()).contains(&now), || {
        Untrusted::OutOfDate { name: name(certificate), from: from.to_string(), to: to.to_string() }
    })?;
    let mut seen = BTreeSet::new();
    certificate.extensions().iter().try_for_each(|it| {
        let is_known = !it.critical || UNDERSTOOD.contains(&it.extn_id);
        require(is_known && seen.insert(it.extn_id), || unsupported(certificate, it.extn_id))
    })
}

fn check_constraints(authority: &Certificate) -> Result<(), Untrusted> {
    let found = authority.extensions().iter().find(|it| NOT_ENFORCED.contains(&it.extn_id));
    found.map_or(Ok(()), |it| Err(unsupported(authority, it.extn_id)))
}

/// `below` counts the authorities between it and the chip.
fn check_authority(authority: &Certificate, below: usize) -> Result<(), Untrusted> {
    let damaged = |_| Untrusted::Damaged(name(authority));
    let usage = authority.extension::<KeyUsage>().map_err(damaged)?;
    let may_sign = authority.is_authority() && usage.is_none_or(|it| it.key_cert_sign());
    require(may_sign, || Untrusted::NotAuthority(name(authority)))?;
    let constraints = authority.extension::<BasicConstraints>().map_err(damaged)?;
    let most = constraints.and_then(|it| it.path_len_constraint);
    require(most.is_none_or(|most| below <= most.into()), || Untrusted::TooDeep(name(authority)))?;
    let purposes = authority.extension::<ExtendedKeyUsage>().map_err(damaged)?;
    let fits = purposes.is_none_or(|all| all.0.iter().any(|it| it.parent() == Some(TCG_USAGES)));
    require(fits, || Untrusted::NotForTpm(name(authority)))
}

/// A vendor's root may also certify keys that are in no chip, so this one must say what it is.
fn check_chip(chip: &Certificate) -> Result<(), Untrusted> {
    let damaged = |_| Untrusted::Damaged(name(chip));
    let names_a_tpm = |name: &GeneralName| match name {
        GeneralName::DirectoryName(name) => name.iter().any(|it| it.oid == TPM_MANUFACTURER),
        _ => false,
    };
    let says_so = match chip.extension::<ExtendedKeyUsage>().map_err(damaged)? {
        Some(purposes) => purposes.0.contains(&EK_USAGE),
        None => {
            let names = chip.extension::<SubjectAltName>().map_err(damaged)?;
            names.is_some_and(|names| names.0.iter().any(names_a_tpm))
        }
    };
    let usage = chip.extension::<KeyUsage>().map_err(damaged)?;
    let decrypts = usage.is_none_or(|it| it.key_encipherment() || it.key_agreement());
    require(says_so && decrypts, || Untrusted::NotForTpm(name(chip)))?;
    let is_weak = matches!(chip.key(), Some(Key::Rsa(key)) if is_factorable(key.as_bytes()));
    require(!is_weak, || Untrusted::Factorable)
}

/// ROCA's fingerprint: modulo each small prime, the modulus is a power of 65537.
fn is_factorable(modulus: &[u8]) -> bool {
    (3..=167u32).filter(|prime| (2..*prime).all(|it| prime % it != 0)).all(|prime| {
        let rest = modulus.iter().fold(0, |rest, byte| (rest << 8 | u32::from(*byte)) % prime);
        let powers = std::iter::successors(Some(1), |power| Some(power * 65_537 % prime));
        powers.take(prime as usize).any(|power| power == rest)
    })
}

fn unsupported(certificate: &Certificate, extension: ObjectIdentifier) -> Untrusted {
    Untrusted::Extension(name(certificate), extension.to_string())
}

fn name(certificate: &Certificate) -> String {
    match certificate.subject() {
        subject if subject.is_empty() => "the chip's certificate".into(),
        subject => format!("{subject:?}"),
    }
}

fn require(holds: bool, otherwise: impl FnOnce() -> Untrusted) -> Result<(), Untrusted> {
    holds.then_some(()).ok_or_else(otherwise)
}
