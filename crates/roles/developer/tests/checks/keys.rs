use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::*;

#[test]
fn a_new_key_is_private_loads_again_and_is_never_replaced() {
    let dir = tempfile::tempdir().unwrap();
    for (scheme, left) in
        [(Scheme::Rsa, None), (Scheme::Hash, Some(1024)), (Scheme::HashPq, Some(1024))]
    {
        let path = dir.path().join(scheme.name());
        let made = Developer::create(&path, scheme).unwrap();
        refused!(Developer::create(&path, scheme), Error::File(disk::Error::Exists(_)));
        let loaded = Developer::load(&path).unwrap();
        assert_eq!((loaded.mrsigner(), loaded.scheme()), (made.mrsigner(), scheme));
        assert_eq!(loaded.signatures_left().unwrap(), left);
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_key_is_known_by_its_value_and_not_by_its_text() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let pem = String::from_utf8(read("developer.pem")).unwrap();
    fs::write(&file, format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
    Developer::load(file.path()).unwrap().check_own(&package("hello.pkg")).unwrap();

    fs::write(&file, &pem[..200]).unwrap();
    refused!(Developer::load(file.path()), Error::BadKey(_));
    refused!(
        Developer::load(&sample("manufacturer.toml")),
        Error::File(disk::Error::WrongKind { .. })
    );
}

#[test]
fn a_key_knows_its_own_packages_and_no_others() {
    let dir = tempfile::tempdir().unwrap();
    let (rsa, hash) = (developer(), hash_developer(dir.path()));
    rsa.check_own(&package("hello.pkg")).unwrap();
    hash.check_own(&package("hash.pkg")).unwrap();
    refused!(rsa.check_own(&package("hash.pkg")), Error::WrongKey);
    refused!(hash.check_own(&package("hello.pkg")), Error::WrongKey);
}

#[test]
fn a_signature_is_valid_only_if_it_verifies_and_is_for_these_pages() {
    let signature = |file: PackageFile| Signature::of_image(&file.program().unwrap().1);
    let hello = signature(package("hello.pkg"));
    assert!(hello.is_valid && !hello.debug && hello.mrsigner == developer().mrsigner());
    let hash = signature(package("hash.pkg"));
    assert!(hash.is_valid && hash.scheme == Scheme::Hash);

    assert!(!signature(hello_with(|signed| signed.sigstruct.isvsvn += 1)).is_valid);
    let mut other_pages = read("hello.pkg");
    let in_the_program = other_pages.len() / 8;
    other_pages[in_the_program] ^= 1;
    assert!(!signature(PackageFile::new("changed.pkg", other_pages)).is_valid);

    assert!(Signature::of_sigstruct(&published().function_enclave).unwrap().is_valid);
    assert!(Signature::of_sigstruct(&read("call")).is_none());
}
