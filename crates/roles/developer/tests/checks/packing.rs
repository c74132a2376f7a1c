use std::fs;

use protocol::function::MAX_MODULE;

use crate::*;

fn hello() -> Program<'static> {
    Program::new(images::HELLO).unwrap()
}

#[test]
fn a_packed_program_is_signed_and_shows_no_secret() {
    let (dir, developer) = (tempfile::tempdir().unwrap(), developer());
    let (path, program) = (dir.path().join("p"), hello().secret("token", b"swordfish").unwrap());
    let packed = developer.pack(&program, &recipient(), &path).unwrap();

    let file = PackageFile::load(&path).unwrap();
    let (package, signed) = file.program().unwrap();
    let signature = Signature::of_image(&signed);
    assert!(signature.is_valid && signature.mrenclave == packed.mrenclave);
    assert_eq!(package.header, packed.header);
    developer.prepare_input(&file, &recipient()).unwrap();
    assert!(!file.into_bytes().windows(9).any(|window| window == b"swordfish"));
}

#[test]
fn a_hash_key_signs_for_emulated_cpus_alone_and_a_refusal_spends_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let (hash, path) = (hash_developer(dir.path()), dir.path().join("p"));
    let left = hash.signatures_left().unwrap().unwrap();
    let hardware = recipient_under(|file| file.manufacturer.silicon = Silicon::Hardware);
    developer().check_scheme(&hardware).unwrap();
    refused!(hash.pack(&hello(), &hardware, &path), Error::HashKeyOnHardware);
    assert!(!path.exists());
    hash.pack(&hello(), &recipient(), &path).unwrap();
    assert_eq!(hash.signatures_left().unwrap(), Some(left - 1));
}

#[test]
fn only_an_sgx_elf_is_a_program() {
    refused!(Program::new(b"text"), Error::Program(ProgramError::NotElf));
    let linux = fs::read(std::env::current_exe().unwrap()).unwrap();
    refused!(Program::new(&linux), Error::Program(ProgramError::NotForSgx));
}

#[test]
fn each_secret_has_a_short_name_of_its_own() {
    let two = |name: &str| hello().secret("a", "1")?.secret(name, "2");
    two(&"n".repeat(255)).unwrap();
    refused!(two(&"n".repeat(256)), Error::BadSecretName);
    refused!(two(""), Error::BadSecretName);
    refused!(two("a"), Error::DuplicateSecret(_));
    let file = |name: &str| (name.into(), sample("call"));
    hello().secret_files(&[file("a"), file("b")]).unwrap();
    refused!(hello().secret_files(&[file("a"), file("a")]), Error::DuplicateSecret(_));
}

#[test]
fn secrets_are_limited_in_number_and_in_bytes() {
    let many =
        |count| (0..count).try_fold(hello(), |it, name: u32| it.secret(&name.to_string(), ""));
    many(1024).unwrap();
    refused!(many(1025), Error::TooManySecrets(_));

    let sparse = tempfile::NamedTempFile::new().unwrap();
    sparse.as_file().set_len(encryptor::MAX_SECRET_BYTES).unwrap();
    let rest = [("rest".into(), sparse.path().into())];
    refused!(hello().secret("one", "1").unwrap().secret_files(&rest), Error::TooManySecrets(_));
}

/// It exports one function, which does nothing.
const LEAST_MODULE: &[u8] =
    b"\0asm\x01\0\0\0\x01\x04\x01\x60\0\0\x03\x02\x01\0\x07\x05\x01\x01f\0\0\x0a\x04\x01\x02\0\x0b";

#[test]
fn a_function_is_a_valid_module_in_text_or_in_binary() {
    let dir = tempfile::tempdir().unwrap();
    let load = |name: &str, bytes: &[u8]| {
        fs::write(dir.path().join(name), bytes).unwrap();
        Function::load(&dir.path().join(name))
    };
    load("a.WAT", "\u{feff}(module (func (export \"f\")))".as_bytes()).unwrap();
    load("a.wasm", LEAST_MODULE).unwrap();
    refused!(load("a.wasm", b"(module)"), Error::File(disk::Error::WrongKind { .. }));
    refused!(load("a.wasm", b"\0asm\x01"), Error::Module(_));
    refused!(load("a.wat", b"\xff"), Error::Module(_));
    refused!(load("a.wat", b"(module (func (result i32)))"), Error::Module(_));
}

#[test]
fn a_module_s_limit_is_exact() {
    let of_length = |length: usize| {
        // One nameless custom section, after its size in four bytes of LEB128.
        let rest = length - LEAST_MODULE.len() - 5;
        let size = [0, 7, 14, 21].map(|shift| (rest >> shift) as u8 & 0x7f);
        let size = [size[0] | 0x80, size[1] | 0x80, size[2] | 0x80, size[3]];
        let mut module = [LEAST_MODULE, &[0], &size].concat();
        module.resize(length, 0);
        Function::new(module)
    };
    of_length(MAX_MODULE).unwrap();
    refused!(of_length(MAX_MODULE + 1), Error::Module(_));
}
