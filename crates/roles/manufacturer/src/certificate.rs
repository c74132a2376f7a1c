//! Endorsement certificates: a TPM vendor's word that a key lies in one of its chips.

use std::path::{Path, PathBuf};
use std::time::Duration;

use protocol::Timestamp;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, TrustAnchor, UnixTime};
use tpm::EndorsementKey;
use webpki::{ALL_VERIFICATION_ALGS, EndEntityCert, KeyUsage};

use crate::{Error, Result};

/// tcg-kp-EKCertificate, 2.23.133.8.1.
const EK_USAGE: &[u8] = &[0x67, 0x81, 0x05, 0x08, 0x01];

/// The vendors that a manufacturer trusts.
pub struct Roots {
    anchors: Vec<TrustAnchor<'static>>,
    intermediates: Vec<CertificateDer<'static>>,
}

/// Why no vendor vouches for an enrolment file's TPM.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence says what it is")]
pub enum Uncertified {
    #[error("it has no endorsement certificate")]
    NoCertificate,
    #[error("its endorsement certificate is not from one of the roots ({0})")]
    Untrusted(String),
    #[error("its endorsement certificate is for another key")]
    OtherKey,
}

impl Roots {
    /// Reads certificates in PEM or DER. Intermediates are trusted only through a root.
    pub fn read(roots: &[PathBuf], intermediates: &[PathBuf]) -> Result<Self> {
        let mut anchors = Vec::new();
        for path in roots {
            for root in certificates(path)? {
                let anchor = webpki::anchor_from_trusted_cert(&root)
                    .map_err(|_| Error::NotACertificate(path.into()))?;
                anchors.push(anchor.to_owned());
            }
        }
        let intermediates =
            intermediates.iter().map(|path| certificates(path)).collect::<Result<Vec<_>>>()?;
        Ok(Self { anchors, intermediates: intermediates.concat() })
    }

    /// Checks that one of the vendors certifies `key`.
    pub(crate) fn check(
        &self,
        certificate: &[u8],
        key: &EndorsementKey,
        now: Timestamp,
    ) -> Result<(), Uncertified> {
        if certificate.is_empty() {
            return Err(Uncertified::NoCertificate);
        }
        let certificate = CertificateDer::from(certificate);
        let untrusted = |error: webpki::Error| Uncertified::Untrusted(error.to_string());
        let certificate = EndEntityCert::try_from(&certificate).map_err(untrusted)?;
        let now = UnixTime::since_unix_epoch(Duration::from_secs(now.0));
        let usage = KeyUsage::required_if_present(EK_USAGE);
        let Self { anchors, intermediates } = self;
        certificate
            .verify_for_usage(ALL_VERIFICATION_ALGS, anchors, intermediates, now, usage, None, None)
            .map_err(untrusted)?;
        // The point is the last field of a SubjectPublicKeyInfo.
        let certified = certificate.subject_public_key_info().ends_with(&key.to_bytes());
        certified.then_some(()).ok_or(Uncertified::OtherKey)
    }
}

/// The DER of the first certificate in a file.
pub fn read_certificate(path: &Path) -> Result<Vec<u8>> {
    let first =
        certificates(path)?.into_iter().next().filter(|der| EndEntityCert::try_from(der).is_ok());
    first.map(|der| der.to_vec()).ok_or_else(|| Error::NotACertificate(path.into()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let bytes = disk::read(path, 1 << 20)?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    match CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>() {
        Ok(pem) if !pem.is_empty() => Ok(pem),
        _ if bytes.starts_with(b"\x30\x82") => Ok(vec![bytes.into()]),
        _ => Err(Error::NotACertificate(path.into())),
    }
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
        assert_eq!(roots.check(&genuine, &key, NOW), Ok(()));
        assert_eq!(roots.check(&[], &key, NOW), Err(Uncertified::NoCertificate));
        let other = EndorsementKey::P256(p256::SecretKey::generate().public_key());
        assert_eq!(roots.check(&genuine, &other, NOW), Err(Uncertified::OtherKey));

        let other_vendor = [certificate("other-root.pem")];
        let chain = [certificate("intermediate.pem"), certificate("root.pem")];
        for checked in [
            Roots::read(&other_vendor, &chain).unwrap().check(&genuine, &key, NOW),
            roots.check(&der("web-server.der"), &key, NOW),
            roots.check(&genuine[1..], &key, NOW),
            roots.check(&genuine, &key, Timestamp(NOW.0 / 2)),
            roots.check(&genuine, &key, Timestamp(NOW.0 * 4)),
        ] {
            assert!(matches!(checked, Err(Uncertified::Untrusted(_))), "{checked:?}");
        }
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
