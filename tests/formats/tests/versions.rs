//! Each reader says which version it read, and tells a newer file from a damaged one.

use std::io::{self, ErrorKind};

use bellerophon_formats::{PACKAGE_KEY, PLAINTEXT, VECTORS};
use format::{Format, Newer, Unreadable, Version};
use protocol::authenticator::Authenticator;
use protocol::enclave::Description;
use protocol::scram::Verifier;
use protocol::{Bytes, CpuId, Svn, enrolment};
use receipt::Receipt;
use sealed::{Binding, Envelope, PackageKey, head};

#[test]
fn an_authenticator_has_its_own_version() {
    let read = |bytes: &[u8]| Authenticator::read(bytes).map(|(version, _)| version);
    let bytes = &VECTORS["authenticator"]["opens--machine"];
    assert_eq!(read(bytes), Ok(Version(1)));
    assert_eq!(read(&bytes[..50]), Err(Unreadable::Damaged));
    refuses_other_versions(format::AUTHENTICATOR, bytes, 0, read);
}

#[test]
fn a_receipt_has_its_own_version() {
    let read = |bytes: &[u8]| Receipt::read(bytes).map(|(version, ..)| version);
    let bytes = &VECTORS["receipt"]["holds--machine"];
    assert_eq!(read(bytes), Ok(Version(1)));
    assert_eq!(read(&with(bytes, 0, b'X')), Err(Unreadable::Damaged));
    refuses_other_versions(format::RECEIPT, bytes, Receipt::MAGIC.len(), read);
}

#[test]
fn an_enrolment_record_has_its_own_version() {
    let (format, key) = (format::ENROLMENT_RECORD, p256::SecretKey::from_slice(&[1; 32]).unwrap());
    let svn = Svn { cpu: Bytes([2; 16]), enclave: 3 };
    let cpu = Description { cpu: CpuId(Bytes([4; 16])), svn };
    let verifier = Verifier::new(b"password", b"salt", 1);
    let record = enrolment::seal(&key.public_key().to_sec1_bytes(), &cpu, &verifier).unwrap();
    assert_eq!(enrolment::version(&record), Ok(format.latest));
    refuses_other_versions(format, &record, 0, enrolment::version);
    assert!(enrolment::open(&key, &cpu, &record).is_some());
    assert!(enrolment::open(&key, &cpu, &with(&record, 0, format.latest.0 + 1)).is_none());
}

#[test]
fn a_package_and_each_payload_have_their_own_versions() {
    let [input, function, result] =
        ["opens--input", "opens--function", "opens--result"].map(|name| &VECTORS["package"][name]);
    let version = head::read_version(&mut &input[..], head::MAGIC, format::PACKAGE);
    assert_eq!(version.unwrap(), Version(1));

    let envelope = |mut bytes: &[u8]| Envelope::read(&mut bytes).map(drop).map_err(unreadable);
    refuses_other_versions(format::PACKAGE, input, 8, envelope);
    refuses_other_versions(format::INPUT, input, input.len() - payload(input).len() + 8, envelope);
    refuses_other_versions(format::WORKLOAD, payload(function), 8, |bytes| {
        sealed::split_workload(bytes).map(drop).map_err(unreadable)
    });
    refuses_other_versions(format::RESULT, result, 8, |bytes| {
        let opener = PackageKey::new(PACKAGE_KEY).open_result(&Binding::nonce(PLAINTEXT), bytes);
        opener.map(drop).map_err(unreadable)
    });
}

#[test]
fn a_mark_without_a_format_is_of_version_one() {
    let mark = head::mark(sealed::RESULT);
    assert_eq!(mark, b"BLRPHRES\x01\0\0\0");
    let expect = |mut bytes: &[u8]| head::expect(&mut bytes, sealed::RESULT).map_err(unreadable);
    assert_eq!(expect(&mark), Ok(()));
    assert!(matches!(expect(&with(&mark, 8, 2)), Err(Unreadable::Newer(_))));
}

/// `read` takes `bytes`, whose version is at `at`, but not with version zero or a newer one.
#[track_caller]
fn refuses_other_versions<T>(
    format: Format,
    bytes: &[u8],
    at: usize,
    read: impl Fn(&[u8]) -> Result<T, Unreadable>,
) {
    let next = format.latest.0 + 1;
    let newer = Unreadable::Newer(Newer { format, found: next.into() });
    let errors = [bytes[at], 0, next].map(|version| read(&with(bytes, at, version)).err());
    assert_eq!(errors, [None, Some(Unreadable::Damaged), Some(newer)]);
}

fn unreadable(error: io::Error) -> Unreadable {
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    error.downcast().unwrap()
}

fn payload(mut package: &[u8]) -> &[u8] {
    head::read(&mut package).unwrap();
    package
}

fn with(bytes: &[u8], at: usize, byte: u8) -> Vec<u8> {
    [&bytes[..at], &[byte], &bytes[at + 1..]].concat()
}
