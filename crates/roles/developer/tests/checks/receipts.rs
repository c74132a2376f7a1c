use hex::FromHex;
use protocol::{Bytes, CpuId, Firmware};

use crate::*;

fn origin() -> Origin {
    Origin::mrenclave(FromHex::from_hex(read("receipt.mrenclave")).unwrap())
}

/// Verifies the stored receipt, and says whether that trusted every machine.
fn verify(change: impl FnOnce(&mut Origin)) -> Result<bool> {
    let (receipt, mut origin) = (ReceiptFile::load(&sample("receipt"))?, origin());
    change(&mut origin);
    let verified = receipt.verify(&published(), &origin, b"Pegasus", now()..=now())?;
    assert_eq!((verified.result, &verified.machine.target), (&b"42"[..], &card().target()));
    Ok(verified.trusts_every_machine)
}

fn other_machine() -> Card {
    Card { cpu: CpuId(Bytes([0; 16])), ..card() }
}

#[test]
fn a_receipt_is_for_one_program_nonce_and_epoch() {
    refused!(verify(|it| it.mrenclave[0] ^= 1), Error::ReceiptRejected(Rejection::OtherProgram));
    let receipt = ReceiptFile::load(&sample("receipt")).unwrap();
    let at = |nonce: &[u8], time| receipt.verify(&published(), &origin(), nonce, time..=time);
    refused!(at(b"Chimera", now()), Error::ReceiptRejected(Rejection::Forged));
    refused!(at(b"Pegasus", now().plus(1 << 32)), Error::OtherEpoch { .. });
}

#[test]
fn every_machine_is_trusted_until_a_provider_is_named() {
    assert!(verify(|_| {}).unwrap());
    assert!(verify(|it| it.pins.min_firmware = 1).unwrap());
    assert!(!verify(|it| it.pins.provider = Some(card().provider().fingerprint().0)).unwrap());
    assert!(!verify(|it| it.card = Some(card())).unwrap());
    refused!(verify(|it| it.pins.provider = Some([0; 32])), Error::OtherProvider { .. });
    refused!(verify(|it| it.pins.min_firmware = 2), Error::OldFirmware { .. });
}

#[test]
fn a_pool_s_card_accepts_any_machine_of_its_provider_and_level() {
    let pool = Card { pool: Some("pool".to_string().try_into().unwrap()), ..other_machine() };
    verify(|it| it.card = Some(pool.clone())).unwrap();
    let provider_key = published().manufacturer.server_key;
    for card in [
        other_machine(),
        Card { firmware: Firmware(2), ..pool.clone() },
        Card { provider_key, ..pool },
    ] {
        let outcome = verify(|it| it.card = Some(card));
        refused!(outcome, Error::OtherMachine { named_by: NamedBy::Card, .. });
    }
}

#[test]
fn a_package_accepts_the_machines_that_it_was_packed_for() {
    let dir = tempfile::tempdir().unwrap();
    let packed_for = |card: Card, any_machine| {
        let (path, mut terms) = (dir.path().join("p"), Terms::until(now().plus(1)));
        terms.any_machine = any_machine;
        let recipient = Recipient::new(&published(), &card, &terms, now())?;
        let packed = developer().pack(&Program::new(images::HELLO)?, &recipient, &path)?;
        let mut from_package = Origin::package(&PackageFile::load(&path)?)?;
        assert_eq!(from_package.mrenclave, packed.mrenclave);
        // The samples lack the package that made their receipt.
        from_package.mrenclave = origin().mrenclave;
        verify(|it| *it = from_package)
    };
    assert!(!packed_for(card(), false).unwrap());
    assert!(!packed_for(other_machine(), true).unwrap());
    refused!(
        packed_for(other_machine(), false),
        Error::OtherMachine { named_by: NamedBy::Package, .. }
    );
}

#[test]
fn a_damaged_receipt_is_told_from_a_newer_one_and_from_another_file() {
    let parse = |bytes: &[u8]| ReceiptFile::new("receipt", bytes.to_vec());
    refused!(parse(&read("receipt")[..100]), Error::DamagedReceipt(_));
    refused!(parse(b"BLRPHRCT\xc8"), Error::File(disk::Error::Newer { .. }));
    refused!(parse(&read("result")), Error::File(disk::Error::WrongKind { .. }));
}
