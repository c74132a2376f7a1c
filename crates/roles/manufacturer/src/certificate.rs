//! Which TPMs a manufacturer takes for chips.

use std::path::{Path, PathBuf};
use std::time::Duration;

use certificates::{Certificate, Key, Untrusted, Vendors};
use protocol::Timestamp;
use tpm::{Curve, EndorsementKey, RsaKey};

use crate::{Error, Result};

/// The vendors that a manufacturer trusts.
pub struct Roots {
    vendors: Vendors,
    /// The roots and the intermediates, each in joined DER.
    pub(crate) stored: [Vec<u8>; 2],
}

/// Why no vendor vouches for a TPM.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence says what it is")]
pub enum Uncertified {
    #[error("it has no endorsement certificate")]
    NoCertificate,
    #[error("its endorsement certificate is damaged")]
    Damaged,
    #[error("its endorsement certificate is not from one of the roots: {0}")]
    Untrusted(#[from] Untrusted),
    #[error("its endorsement certificate is for another key")]
    OtherKey,
    #[error(
        "it is a virtual TPM, which its provider can copy and roll back, so nothing would expire. Use a machine with a chip"
    )]
    Virtual,
}

impl Roots {
    /// Reads certificates in PEM or DER. Intermediates are trusted only through a root.
    pub fn read(roots: &[PathBuf], intermediates: &[PathBuf]) -> Result<Self> {
        let read = |paths: &[PathBuf]| {
            let files = paths.iter().map(|path| read_certificates(path));
            files.collect::<Result<Vec<_>>>().map(|files| files.concat())
        };
        Ok(Self::from_stored([read(roots)?, read(intermediates)?].map(|it| Certificate::join(&it))))
    }

    pub(crate) fn from_stored(stored: [Vec<u8>; 2]) -> Self {
        let [roots, intermediates] =
            stored.each_ref().map(|der| Certificate::all_in(der).unwrap_or_default());
        Self { vendors: Vendors::new(roots, intermediates), stored }
    }

    /// The path from the first of `chain` to a root. The others may serve as intermediates.
    /// A virtual TPM has none.
    pub fn path(
        &self,
        chain: &[Certificate],
        now: Timestamp,
    ) -> Result<Vec<Certificate>, Uncertified> {
        let (first, own) = chain.split_first().ok_or(Uncertified::NoCertificate)?;
        if chain.iter().any(Certificate::is_of_virtual_tpm) {
            return Err(Uncertified::Virtual);
        }
        Ok(self.vendors.path(first, own, Duration::from_secs(now.0))?)
    }

    /// Checks that one of the vendors certifies `key`, or else an RSA key that must vouch for it.
    pub(crate) fn check(
        &self,
        chain: &[u8],
        key: &EndorsementKey,
        now: Timestamp,
    ) -> Result<Option<RsaKey>, Uncertified> {
        if chain.is_empty() {
            return Err(Uncertified::NoCertificate);
        }
        let chain = Certificate::all_in(chain).ok_or(Uncertified::Damaged)?;
        let path = self.path(&chain, now)?;
        match path.first().filter(|it| !it.is_authority()).and_then(Certificate::key) {
            Some(Key::Curve(certified)) if certified == *key => Ok(None),
            Some(Key::Rsa(certified)) if key.curve() == Curve::P256 => Ok(Some(certified)),
            _ => Err(Uncertified::OtherKey),
        }
    }
}

/// The DER of the first certificate in a file.
pub fn read_certificate(path: &Path) -> Result<Vec<u8>> {
    Ok(read_certificates(path)?[0].der().into())
}

/// The certificates in a file of PEM or DER. There is at least one.
pub fn read_certificates(path: &Path) -> Result<Vec<Certificate>> {
    let all = Certificate::all_in(&disk::read(path, 1 << 20)?);
    all.ok_or_else(|| Error::NotACertificate(path.into()))
}

#[cfg(test)]
mod tests {
    use p256::elliptic_curve::Generate;

    use super::*;
    use crate::sample::{self, NOW, certificate, der};

    #[test]
    fn a_certificate_must_lead_to_a_root_be_in_date_and_name_this_key_as_a_tpm_s() {
        let key = EndorsementKey::from_bytes(&sample::enrolment().endorsement_key).unwrap();
        let (roots, genuine) = (sample::roots(), der("tpm.der"));
        assert_eq!(roots.check(&genuine, &key, NOW), Ok(None));
        assert_eq!(roots.check(&genuine[1..], &key, NOW), Err(Uncertified::Damaged));
        assert_eq!(roots.check(&[], &key, NOW), Err(Uncertified::NoCertificate));
        let other = EndorsementKey::P256(p256::SecretKey::generate().public_key());
        assert_eq!(roots.check(&genuine, &other, NOW), Err(Uncertified::OtherKey));

        let other_vendor = [certificate("other-root.pem")];
        let chain = [certificate("intermediate.pem"), certificate("root.pem")];
        for checked in [
            Roots::read(&other_vendor, &chain).unwrap().check(&genuine, &key, NOW),
            roots.check(&der("web-server.der"), &key, NOW),
            roots.check(&genuine, &key, Timestamp(NOW.0 / 2)),
            roots.check(&genuine, &key, Timestamp(NOW.0 * 4)),
        ] {
            assert!(matches!(checked, Err(Uncertified::Untrusted(_))), "{checked:?}");
        }
    }

    #[test]
    fn a_chip_may_bring_its_intermediates_and_an_authority_s_key_is_no_chip_s() {
        let key = EndorsementKey::from_bytes(&sample::enrolment().endorsement_key).unwrap();
        let roots = Roots::read(&[certificate("root.pem")], &[]).unwrap();
        let authority = der("intermediate.pem");
        assert_eq!(roots.check(&[der("tpm.der"), authority.clone()].concat(), &key, NOW), Ok(None));
        let Some(Key::Curve(its)) = Certificate::all_in(&authority).unwrap()[0].key() else {
            panic!("it is on P-256");
        };
        assert_eq!(roots.check(&authority, &its, NOW), Err(Uncertified::OtherKey));
    }

    #[test]
    fn a_file_that_is_neither_pem_nor_der_is_named() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = [file.path().to_owned()];
        let refused = |error| matches!(error, Some(Error::NotACertificate(_)));
        std::fs::write(&file, "text").unwrap();
        assert!(refused(Roots::read(&[], &path).err()));
        std::fs::write(&file, b"\x30\x82 starts like DER").unwrap();
        assert!(refused(Roots::read(&path, &[]).err()));
        assert!(refused(read_certificate(file.path()).err()));
    }
}
