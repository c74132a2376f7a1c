//! A TPM, firmware, index or file that is not the one that the keystore left.

use bellerophon_keystore::{INDEXES, Reader, SealKey, Writer};
use protocol::enclave::{Call, File};
use protocol::{Major, Refusal, Svn};
use tpm::{Auth, Index, Session};

use crate::faults::{Write, hold};
use crate::issuer::{due, manufacturer, tree, us};
use crate::machine::{Machine, SVN, index_read, majors, seal, served};

fn assert_refused(machine: &Machine, seal: fn() -> SealKey, refusal: Refusal) {
    assert_eq!(served(&Reader::new(machine, seal())).as_ref(), Err(&refusal));
    assert_eq!(Writer::open(machine, &seal()).err(), Some(refusal));
}

fn wrong_tpm() -> Refusal {
    Refusal::Tpm(tpm::Error::WrongTpm.to_string())
}

#[test]
fn another_tpm_is_refused() {
    let (enrolled, other) = (Machine::provisioned(), Machine::new());
    assert_eq!(enrolled.prepare_via(&other, &us(), 0).err(), Some(wrong_tpm()));
    assert!(other.disk().file(File::Anchor).is_empty());
    other.restore(enrolled.disk());
    assert_refused(&other, seal, wrong_tpm());
    assert_eq!(other.take_writes(), 0);
}

#[test]
fn another_cpu_cannot_open_the_keystore() {
    let machine = Machine::provisioned();
    assert_refused(&machine, || SealKey::new([8; 16], SVN), Refusal::NotProvisioned);
    assert_eq!(machine.horizon(), Ok(0));
}

#[test]
fn another_cpu_cannot_name_the_tpm_to_trust() {
    let (machine, other) = (Machine::provisioned(), Machine::new());
    let owner = (manufacturer().clone(), us());
    let their_seal = SealKey::new([8; 16], SVN);
    Writer::prepare(&other, &their_seal, &other.endorsement_key, owner, due(0)).unwrap();
    machine.restore(other.disk());
    machine.take_calls();
    assert_refused(&machine, seal, Refusal::NotProvisioned);
    assert!(machine.take_calls().iter().all(|call| matches!(call, Call::Load(File::Anchor))));
}

#[test]
fn the_host_cannot_use_the_indexes_without_their_auth_value() {
    let machine = Machine::provisioned();
    let mut session = Session::open(&machine, &machine.endorsement_key).unwrap();
    for handle in INDEXES {
        let read = session.read(Index { handle, size: 77 }, &Auth::new([0; 32]));
        assert!(matches!(read, Err(tpm::Error::Unusable)));
    }
}

#[test]
fn another_program_s_index_is_named_and_neither_tried_nor_replaced() {
    let machine = Machine::new();
    let mut session = Session::open(&machine, &machine.endorsement_key).unwrap();
    for handle in INDEXES {
        let (theirs, auth) = (Index { handle, size: 5 }, Auth::new([1; 32]));
        session.create(theirs, &auth, b"other").unwrap();
        let Err(Refusal::Tpm(why)) = machine.provision_via(&machine, 0, 0) else { panic!() };
        assert!(why.starts_with(&format!("index {handle:#010x}: another program's")), "{why}");
        assert!(machine.take_calls().iter().all(|call| index_read(call).is_none()));
        assert_eq!(*session.read(theirs, &auth).unwrap(), b"other");
        machine.remove_index(handle);
    }
}

#[test]
fn new_firmware_starts_afresh_and_erases_the_old_keys() {
    let updated = || SealKey::new([8; 16], Svn { enclave: 2, ..SVN });
    let machine = Machine::provisioned();
    let old = machine.disk();
    assert_refused(&machine, updated, Refusal::FirmwareChanged);

    let owner = (manufacturer().clone(), us());
    let writer = Writer::prepare(&machine, &updated(), &machine.endorsement_key, owner, due(280));
    writer.unwrap().install(Major(1), tree(&us(), 1)).unwrap();
    assert_eq!(majors(&Reader::new(&machine, updated()).current().unwrap()), [1]);

    assert_refused(&machine, seal, Refusal::FirmwareChanged);
    machine.restore(old);
    assert_refused(&machine, seal, Refusal::NotProvisioned);
}

#[test]
fn losing_the_live_index_loses_the_keys_until_the_next_provisioning() {
    let machine = Machine::provisioned();
    let warm = Reader::new(&machine, seal());
    assert_eq!(served(&warm), Ok(0));
    machine.remove_index(INDEXES[0]);
    assert_eq!(served(&warm), Err(Refusal::NotProvisioned));
    assert_refused(&machine, seal, Refusal::NotProvisioned);
    machine.provision(0, 50);
    assert_eq!(served(&warm), Ok(50));
}

#[test]
fn a_power_cut_that_destroys_the_index_being_written_loses_nothing() {
    for (write, index, horizon) in [(Write::Record, INDEXES[1], 0), (Write::Zeros, INDEXES[0], 50)]
    {
        let machine = Machine::provisioned();
        hold(&machine, write, 50).unwrap();
        machine.remove_index(index);
        machine.restart_tpm();
        assert_eq!(machine.writer().status().majors, [Major(0)]);
        assert_eq!(machine.horizon(), Ok(horizon));
    }
}

#[test]
fn a_changed_or_cut_file_is_refused_and_harms_nothing() {
    let changes: [fn(&mut Vec<u8>); 7] = [
        |bytes| bytes[0] ^= 1,
        |bytes| bytes[50] ^= 1,
        |bytes| *bytes.last_mut().unwrap() ^= 1,
        |bytes| bytes.push(0),
        |bytes| bytes.truncate(bytes.len() - 1),
        |bytes| bytes.truncate(5),
        Vec::clear,
    ];
    let machine = Machine::provisioned();
    let sound = machine.disk();
    for file in [File::Anchor, File::Keys(false)] {
        for change in changes {
            let mut disk = sound.clone();
            change(disk.file(file));
            machine.restore(disk);
            assert_refused(&machine, seal, Refusal::NotProvisioned);
        }
    }
    machine.restore(sound);
    assert_eq!(machine.horizon(), Ok(0));
}
