use protocol::{Bytes, CpuId, Major, PoolName};

use crate::*;

fn under(change: impl FnOnce(&mut Terms)) -> Result<Recipient> {
    let mut terms = Terms::until(now().plus(1));
    change(&mut terms);
    Recipient::new(&published(), &card(), &terms, now())
}

fn pack_for(recipient: &Recipient) -> Result<Packed> {
    let function = Function::from_text(r#"(module (func (export "f")))"#)?;
    let dir = tempfile::tempdir().unwrap();
    developer().pack_function(&function, recipient, dir.path().join("f.pkg"))
}

#[test]
fn a_card_must_be_the_manufacturer_s_and_meet_the_pins() {
    let foreign = Card { manufacturer: Bytes([0; 32]), ..card() };
    refused!(
        Recipient::new(&published(), &foreign, &Terms::until(now().plus(1)), now()),
        Error::Document(documents::Error::OtherManufacturer { .. })
    );
    under(|terms| terms.pins.provider = Some(card().provider().fingerprint().0)).unwrap();
    refused!(under(|terms| terms.pins.provider = Some([0; 32])), Error::OtherProvider { .. });
    under(|terms| terms.pins.min_firmware = 1).unwrap();
    refused!(under(|terms| terms.pins.min_firmware = 2), Error::OldFirmware { minimum: 2, .. });
}

#[test]
fn a_pool_needs_consent_and_a_pin_takes_no_other_card() {
    let name = |name: &str| PoolName::try_from(name.to_owned()).unwrap();
    let end = published().manufacturer.schedule.end(Major(0));
    let pooled = |change: &dyn Fn(&mut Terms)| {
        let (card, mut terms) = (Card { pool: Some(name("web")), ..card() }, Terms::until(end));
        change(&mut terms);
        Recipient::new(&published(), &card, &terms, now()).map(|it| it.cautions().to_vec())
    };
    assert_eq!(pooled(&|_| {}).unwrap(), [Caution::Pool(name("web")), Caution::OneKey]);
    assert_eq!(pooled(&|terms| terms.any_machine = true).unwrap(), [Caution::OneKey]);
    assert_eq!(
        pooled(&|terms| terms.target = Some(Target::Pool(name("web")))).unwrap(),
        [Caution::OneKey]
    );
    for pin in [Target::Pool(name("other")), Target::Machine(card().cpu)] {
        refused!(pooled(&|terms| terms.target = Some(pin.clone())), Error::OtherTarget { .. });
    }
    under(|terms| terms.target = Some(Target::Machine(card().cpu))).unwrap();
    for pin in [Target::Pool(name("web")), Target::Machine(CpuId(Bytes([0; 16])))] {
        refused!(under(|terms| terms.target = Some(pin)), Error::OtherTarget { .. });
    }
}

#[test]
fn rounding_is_notable_past_ten_minutes_and_a_tenth_of_the_term() {
    let end = published().manufacturer.schedule.origin.plus(card().minor.seconds());
    for (term, added, is_notable) in
        [(60, 600, false), (60, 601, true), (9000, 900, false), (9000, 901, true)]
    {
        let asked = end.minus(added);
        let recipient =
            Recipient::new(&published(), &card(), &Terms::until(asked), asked.minus(term)).unwrap();
        let late = is_notable.then_some(Caution::LateExpiry(added));
        assert_eq!(recipient.cautions(), [late.as_slice(), &[Caution::OneKey]].concat());
        assert_eq!(recipient.expires(), end);
    }
}

#[test]
fn only_what_outlives_its_major_epoch_must_be_reencrypted() {
    let end = published().manufacturer.schedule.end(Major(0));
    let by = |expires| under(|terms| terms.expires = expires).unwrap().reencrypt_by();
    assert_eq!([by(end), by(end.plus(1))], [None, Some(end)]);
}

#[test]
fn only_the_terms_widen_a_card_to_any_machine() {
    let target = |any| under(|terms| terms.any_machine = any).unwrap().identity().target.clone();
    assert_eq!([false, true].map(target), [Target::Machine(card().cpu), Target::AnyMachine]);
}

#[test]
fn an_expiry_lies_ahead_and_is_rounded_up_to_the_end_of_a_minor_epoch() {
    refused!(under(|terms| terms.expires = now()), Error::ExpiryPassed { .. });
    let minor = card().minor.seconds();
    let end = published().manufacturer.schedule.origin.plus(minor);
    for (asked, given) in [(now().plus(1), end), (end, end), (end.plus(1), end.plus(minor))] {
        let header = pack_for(&under(|terms| terms.expires = asked).unwrap()).unwrap().header;
        assert_eq!((header.major, header.expires), (Major(0), given));
    }
}

#[test]
fn a_function_goes_only_to_an_enclave_that_the_manufacturer_signed() {
    let with = |sigstruct| pack_for(&recipient_under(|file| file.function_enclave = sigstruct));
    refused!(with(Vec::new()), Error::NoFunctionEnclave);
    let foreign = package("hello.pkg").program().unwrap().1.sigstruct;
    refused!(with(AsRef::<[u8]>::as_ref(&*foreign).to_vec()), Error::ForeignFunctionEnclave);
}
