use std::io::{Read, Write};

use image::{Claims, SigningKey};
use protocol::function::{MAX_STREAM, WIRE};
use sealed::{Binding, Envelope, PackageKey};
use sgx_isa::AttributesFlags;
use unlock::PayloadKey;

use crate::*;

fn signing_key() -> SigningKey {
    SigningKey::from_pem(str::from_utf8(&read("developer.pem")).unwrap()).unwrap()
}

fn derive(label: &str, from: &[u8]) -> [u8; 32] {
    unlock::hash(label, &[signing_key().to_pem().as_bytes(), from])
}

/// The key that the enclave finds inside the sample `name`.
fn package_key(name: &str) -> PackageKey {
    let id = package(name).contents().unwrap().package.header.package;
    PackageKey::new(derive("bellerophon package key", &id.0))
}

/// What the enclave of the sample `name` reads from `sealed`.
fn as_the_enclave_reads(name: &str, mut sealed: &[u8]) -> Vec<u8> {
    let (envelope, mut plain) = (Envelope::read(&mut sealed).unwrap(), Vec::new());
    let key = PayloadKey::new(derive("bellerophon input kappa", &envelope.salt));
    envelope.open(&key, &package_key(name), sealed).read_to_end(&mut plain).unwrap();
    plain
}

fn result_for_monday(name: &str, plain: &[u8]) -> Vec<u8> {
    let mut result = package_key(name).seal_result(&Binding::nonce(b"monday"), Vec::new()).unwrap();
    result.write_all(plain).unwrap();
    result.finish().unwrap()
}

fn seal(package: &PackageFile, recipient: &Recipient) -> Result<Vec<u8>> {
    let mut sealed = Vec::new();
    let outcome = developer().seal(package, recipient, &b"question"[..], &mut sealed);
    assert_eq!(outcome.is_err(), sealed.is_empty(), "a refusal writes nothing");
    outcome.map(|()| sealed)
}

fn seal_call(package: &PackageFile, stdin: usize) -> Result<Vec<u8>> {
    let call = Call { stdin: vec![7; stdin], ..Call::default() };
    developer().seal_call(package, &recipient(), &call)
}

#[test]
fn an_input_or_a_call_opens_under_its_package_s_keys() {
    let [first, second] = [(); 2].map(|()| seal(&package("hello.pkg"), &recipient()).unwrap());
    assert_eq!(as_the_enclave_reads("hello.pkg", &first), b"question");
    let salt = |mut sealed: &[u8]| Envelope::read(&mut sealed).unwrap().salt;
    assert_ne!(salt(&first), salt(&second));

    let call = as_the_enclave_reads("add.pkg", &seal_call(&package("add.pkg"), 3).unwrap());
    assert_eq!(WIRE.decode::<Call>(&call).unwrap().1.stdin, [7; 3]);
    refused!(seal_call(&package("add.pkg"), MAX_STREAM + 1), Error::CallTooLarge);
}

#[test]
fn an_input_is_for_the_developer_s_own_package_of_that_kind_and_manufacturer() {
    refused!(seal(&package("hash.pkg"), &recipient()), Error::WrongKey);
    let foreign = recipient_under(|file| file.manufacturer.mrsigner.0[0] ^= 1);
    refused!(seal(&package("hello.pkg"), &foreign), Error::OtherManufacturer);
    for outcome in [
        seal(&package("add.pkg"), &recipient()),
        seal(&package("call"), &recipient()),
        seal_call(&package("hello.pkg"), 0),
    ] {
        refused!(outcome, Error::Package(PackageError::OtherPayload { .. }));
    }
}

#[test]
fn an_input_s_key_goes_to_no_enclave_that_a_host_could_have_signed_or_debug() {
    let stranger = package("hash.pkg");
    let stranger = stranger.program().unwrap().1;
    let mut debug = Claims::default();
    debug.attributes.flags |= AttributesFlags::DEBUG;
    for changed in [
        hello_with(|it| (it.sigstruct, it.token) = (stranger.sigstruct, stranger.token)),
        hello_with(|it| it.sigstruct.enclavehash[0] ^= 1),
        hello_with(|it| *it = signing_key().sign(it.image.clone(), debug)),
    ] {
        refused!(seal(&changed, &recipient()), Error::ResignedImage);
    }
}

#[test]
fn a_call_s_key_goes_only_to_the_published_function_enclave() {
    let (mut bytes, enclave) = (read("add.pkg"), package("add.pkg").function().unwrap().1);
    let at = bytes.windows(32).position(|window| window == enclave).unwrap();
    bytes[at] ^= 1;
    refused!(seal_call(&PackageFile::new("changed.pkg", bytes), 0), Error::OtherFunctionEnclave);
}

#[test]
fn the_stored_result_answers_the_stored_call_and_nothing_else() {
    let (add, result) = (package("add.pkg"), read("result"));
    let to = |call: &[u8]| Answers::input(call).unwrap();
    let open = |answers, result: &[u8]| developer().open_call(&add, answers, result);
    assert_eq!(open(to(&read("call")), &result).unwrap().outcome.stdout, b"42\n");

    refused!(open(to(&seal_call(&add, 0).unwrap()), &result), Error::ForgedResult);
    refused!(open(Answers::nonce(""), &result), Error::ForgedResult);
    refused!(open(to(&read("call")), &result[..result.len() - 1]), Error::ForgedResult);
    let dir = tempfile::tempdir().unwrap();
    let stranger = hash_developer(dir.path());
    refused!(stranger.open_call(&add, to(&read("call")), &result[..]), Error::WrongKey);
}

#[test]
fn a_program_s_result_opens_for_its_nonce_alone() {
    let result = result_for_monday("hello.pkg", b"answer");
    let open = |name, nonce: &str| -> Result<String> {
        let opened = developer().open(&package(name), Answers::nonce(nonce), &result[..])?;
        Ok(std::io::read_to_string(opened)?)
    };
    assert_eq!(open("hello.pkg", "monday").unwrap(), "answer");
    refused!(open("hello.pkg", "tuesday"), Error::ForgedResult);
    refused!(open("hash.pkg", "monday"), Error::WrongKey);
    refused!(open("add.pkg", "monday"), Error::Package(PackageError::OtherPayload { .. }));
}

#[test]
fn another_kind_of_file_is_told_from_a_newer_one() {
    let newer = |name| [&read(name)[..8], &[200, 0, 0, 0]].concat();
    refused!(Answers::input(&read("result")[..]), Error::NotAnInput(_));
    refused!(Answers::input(&newer("call")[..]), Error::Newer(_));
    let open = |result: Vec<u8>| {
        developer().open_call(&package("add.pkg"), Answers::nonce("monday"), &result[..])
    };
    refused!(open(read("call")), Error::NotAResult(_));
    refused!(open(newer("result")), Error::Newer(_));
    refused!(open(result_for_monday("add.pkg", &[200])), Error::Newer(_));
}
