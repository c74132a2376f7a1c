use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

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
    refused!(Developer::load(file.path()), Error::BadKey(_, KeyFlaw::Damaged));
    refused!(
        Developer::load(&sample("manufacturer.toml")),
        Error::File(disk::Error::WrongKind { .. })
    );
}

/// What OpenSSL prints for these words, given the samples' key.
fn openssl(words: &str) -> Vec<u8> {
    let key = fs::File::open(sample("developer.pem")).unwrap();
    let output = Command::new("openssl").args(words.split(' ')).stdin(key).output().unwrap();
    assert!(output.status.success(), "{words}");
    output.stdout
}

#[test]
fn every_form_of_a_key_opens_the_same_packages() {
    let pem = String::from_utf8(read("developer.pem")).unwrap();
    let public = String::from_utf8(openssl("pkey -pubout")).unwrap();
    let retyped = [
        pem.replace('\n', "  \r\n\t"),
        pem.replace('\n', " "),
        pem.replace('\n', "\\n"),
        format!("My key:\n{public}{pem}\nKeep it safe."),
    ];
    let converted = [
        "rsa -traditional",
        "rsa -traditional -outform DER",
        "pkey -text",
        "pkcs8 -topk8 -nocrypt -outform DER",
        "pkcs8 -topk8 -passout pass:fish",
        "pkcs8 -topk8 -passout pass:fish -outform DER",
        "pkcs8 -topk8 -passout pass:fish -scrypt",
        "pkey -des3 -passout pass:fish",
    ];
    for form in retyped.map(Vec::from).into_iter().chain(converted.map(openssl)) {
        assert!(disk::is_key(&form));
        let key = StoredKey::new("key", &form).unwrap();
        let passphrase = key.is_encrypted().then_some(&b"fish"[..]);
        key.open(passphrase).unwrap().check_own(&package("hello.pkg")).unwrap();
    }
}

#[test]
fn a_key_that_cannot_be_used_says_why() {
    let flaw = |form: &[u8], passphrase: Option<&[u8]>| match StoredKey::new("key", form)
        .and_then(|key| key.open(passphrase))
    {
        Err(Error::BadKey(_, flaw)) => flaw,
        other => panic!("{:?}", other.err()),
    };
    for (words, expected) in [
        ("genrsa -3 1023", KeyFlaw::Size(1023)),
        ("genrsa 3072", KeyFlaw::Exponent(65537)),
        ("genpkey -algorithm ed25519 -outform DER", KeyFlaw::NotRsa),
        ("ecparam -genkey -name prime256v1", KeyFlaw::NotRsa),
        ("pkey -pubout", KeyFlaw::NotPrivate),
        ("rsa -traditional -aes256 -passout pass:fish", KeyFlaw::Encryption),
        ("pkcs8 -topk8 -v1 PBE-SHA1-3DES -passout pass:fish", KeyFlaw::Encryption),
        ("pkcs8 -topk8 -v2prf hmacWithSHA1 -passout pass:fish", KeyFlaw::Encryption),
        ("pkcs8 -topk8 -passout pass:fowl", KeyFlaw::WrongPassphrase),
    ] {
        assert_eq!(flaw(&openssl(words), Some(b"fish")), expected, "{words}");
    }
    assert_eq!(flaw(&openssl("pkey -aes256 -passout pass:fish"), None), KeyFlaw::NeedsPassphrase);
    assert_eq!(flaw(&read("developer.pem").repeat(2), None), KeyFlaw::Several);
    assert_eq!(flaw(&openssl("pkey -outform DER")[..900], None), KeyFlaw::Damaged);
    refused!(StoredKey::new("key", &read("hash.key")), Error::Signing(surname::Error::NotAFile));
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
