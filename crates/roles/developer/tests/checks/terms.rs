//! What a developer sets inside a package, which only a machine can show.

use bellerophon_developer::*;
use launch::request::Invoke;
use launch::steps::{self, Stub};
use launch::{Host, Refusal};

use crate::{card, developer, published};

#[test]
fn a_machine_holds_a_package_to_the_terms_that_it_was_packed_with() {
    let machine = testbed::Machine::start();
    let (host, now) = (Host::open(&machine.dir()).unwrap(), machine.now());
    let recipient =
        Recipient::new(&published(), &card(), &Terms::until(now.plus(60)), now).unwrap();
    let path = host.join("new.pkg");

    let refusal = |function: Function| {
        developer().pack_function(&function, &recipient, &path).unwrap();
        let (package, order) = (std::fs::read(&path).unwrap(), Order::Plain(Call::default()));
        match host.connect().unwrap().ask(Invoke { package, order, tenant: None }) {
            Err(launch::Error::Refused(refusal, _)) => Some(refusal),
            outcome => outcome.map(|_| None).unwrap(),
        }
    };
    let function = || Function::from_text(r#"(module (func (export "_start")))"#).unwrap();
    assert_eq!(refusal(function()), None);
    assert_eq!(refusal(function().sealed_only(true)), Some(Refusal::SealedOnly));
    assert_eq!(refusal(function().fuel(u64::MAX)), Some(Refusal::TooMuchFuel));

    let opens_while_writable = |program: Program| {
        developer().pack(&program, &recipient, &path).unwrap();
        let file = PackageFile::load(&path).unwrap();
        let (package, signed) = file.program().unwrap();
        let enclave = steps::load(&*host.cpu().unwrap(), &signed).unwrap();
        Stub(&enclave).fetch_key(&mut host.connect().unwrap(), package.authenticator).unwrap();
        Stub(&enclave).open().is_ok()
    };
    let program = || Program::new(images::HELLO).unwrap();
    assert!(!opens_while_writable(program()));
    assert!(opens_while_writable(program().allow_writable_code(true)));
}
