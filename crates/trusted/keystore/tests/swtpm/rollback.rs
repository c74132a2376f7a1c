//! A host that tries to bring erased keys back.

use std::cell::{Cell, RefCell};

use bellerophon_keystore::{INDEXES, Writer};
use protocol::enclave::{Call, File, Host};
use protocol::{Major, Refusal};

use crate::faults::{Relay, Write, deliver, hold};
use crate::issuer::{authenticator, decrypts, due, tree, us};
use crate::machine::{Disk, Machine, index_read, is_write, majors, rotate_via, seal};

/// Neither a reader nor a writer finds a horizon before `horizon`, whichever files it is shown.
fn assert_not_before(machine: &Machine, horizon: u64, disks: &[Disk]) {
    let writer = || Writer::open(machine, &seal()).map(|writer| writer.status().horizon.0);
    for disk in disks {
        machine.restore(disk.clone());
        for found in [machine.horizon(), writer(), machine.horizon()].into_iter().flatten() {
            assert!(found >= horizon, "went back from {horizon} to {found}");
        }
    }
}

#[test]
fn a_write_that_is_held_back_never_brings_an_old_epoch_back() {
    for write in [Write::Record, Write::Zeros] {
        // The write lands on the live index in one case, and on the spare in the other.
        for rotations in [&[100][..], &[90, 100]] {
            let machine = Machine::provisioned();
            let first = machine.disk();
            let held = hold(&machine, write, 10).unwrap();
            let second = machine.disk();
            rotations.iter().for_each(|horizon| machine.rotate(*horizon));
            assert!(deliver(&machine, held));
            assert_not_before(&machine, 100, &[second, first, machine.disk()]);
        }
    }
}

#[test]
fn a_held_record_beside_a_newer_one_does_not_turn_the_horizon_back() {
    let machine = Machine::provisioned();
    let held = hold(&machine, Write::Record, 10).unwrap();
    let old = machine.disk();
    machine.rotate(90);
    machine.rotate(100);
    assert!(deliver(&machine, held));
    machine.restore(old);
    assert_eq!(machine.prepare(0).status().horizon.0, 100);
}

#[test]
fn no_file_is_released_until_the_tpm_confirms_its_record() {
    let machine = Machine::provisioned();
    machine.take_calls();
    hold(&machine, Write::Record, 10).unwrap();
    assert!(!machine.take_calls().iter().any(|call| matches!(call, Call::Store(..))));
}

#[test]
fn a_writer_does_not_take_a_failed_read_for_zeros() {
    const NV_UNAVAILABLE: [u8; 10] = [0x80, 0x01, 0, 0, 0, 10, 0, 0, 0x09, 0x23];
    let machine = Machine::provisioned();
    hold(&machine, Write::Zeros, 100).unwrap();
    let host = Relay(|call| match index_read(&call) {
        Some(index) if index == INDEXES[0] => Ok(NV_UNAVAILABLE.into()),
        _ => (&machine).call(call),
    });
    assert!(matches!(Writer::open(host, &seal()), Err(Refusal::Tpm(_))));
}

#[test]
fn a_stale_writer_cannot_commit() {
    for rotations in [&[100][..], &[90, 100]] {
        let machine = Machine::provisioned();
        let stale = machine.writer();
        rotations.iter().for_each(|horizon| machine.rotate(*horizon));
        machine.take_calls();
        assert_eq!(stale.rotate(due(10)).err(), Some(Refusal::Unsettled));
        assert!(!machine.take_calls().iter().any(|call| matches!(call, Call::Store(..))));
        assert_not_before(&machine, 100, &[machine.disk()]);
    }
}

#[test]
fn a_writer_that_is_overtaken_just_before_its_write_cannot_commit() {
    let machine = Machine::provisioned();
    let rival = RefCell::new(Some(machine.writer()));
    let host = Relay(|call| {
        if is_write(&call)
            && let Some(rival) = rival.take()
        {
            rival.rotate(due(100)).unwrap();
        }
        (&machine).call(call)
    });
    let overtaken = Writer::open(host, &seal()).unwrap();
    assert_eq!(overtaken.rotate(due(10)).err(), Some(Refusal::Unsettled));
    assert_not_before(&machine, 100, &[machine.disk()]);
}

#[test]
fn a_writer_whose_record_a_rival_replaces_reports_no_erasure() {
    let machine = Machine::provisioned();
    let (rival, writes) = (RefCell::new(Some(machine.writer())), Cell::new(0));
    let host = Relay(|call| {
        if is_write(&call) && writes.replace(writes.get() + 1) == Write::Zeros as u32 {
            rival.take().unwrap().rotate(due(10)).unwrap();
        }
        (&machine).call(call)
    });
    assert_eq!((rotate_via(host, 100), machine.horizon()), (Err(Refusal::Unsettled), Ok(10)));
}

#[test]
fn rotations_between_a_writer_s_reads_do_not_hide_the_old_record() {
    let machine = Machine::provisioned();
    machine.rotate(10);
    let reads = Cell::new(0);
    let host = Relay(|call| {
        if index_read(&call).is_some() && reads.replace(reads.get() + 1) == 1 {
            machine.rotate(20);
            hold(&machine, Write::Zeros, 100).unwrap();
        }
        (&machine).call(call)
    });
    assert_eq!(rotate_via(host, 100), Err(Refusal::Unsettled));
}

#[test]
fn a_parked_writer_cannot_install_its_key_after_a_rotation() {
    let machine = Machine::new();
    let parked = machine.prepare(0);
    machine.rotate(100);
    assert_eq!(parked.install(Major(0), tree(&us(), 0)).err(), Some(Refusal::Unsettled));
    assert_not_before(&machine, 100, &[machine.disk()]);
}

#[test]
fn a_parked_writer_cannot_install_its_key_after_the_indexes_are_made_anew() {
    // Without the install, the new record has the parked one's index and count of writes.
    for install in [false, true] {
        let machine = Machine::new();
        let parked = machine.prepare(0);
        machine.remove_indexes();
        let fresh = machine.prepare(400);
        if install {
            fresh.install(Major(1), tree(&us(), 1)).unwrap();
        }
        assert_eq!(parked.install(Major(0), tree(&us(), 0)).err(), Some(Refusal::Unsettled));
        assert_not_before(&machine, 400, &[machine.disk()]);
    }
}

#[test]
fn an_old_disk_is_refused() {
    let machine = Machine::provisioned();
    let mut old = machine.disk();
    *old.file(File::Keys(true)) = old.file(File::Keys(false)).clone();
    for horizon in [10, 20] {
        machine.rotate(horizon);
        let present = machine.disk();
        machine.restore(old.clone());
        assert_eq!(machine.horizon(), Err(Refusal::NotProvisioned));
        assert_eq!(Writer::open(&machine, &seal()).err(), Some(Refusal::NotProvisioned));
        machine.restore(present);
        assert_eq!(machine.horizon(), Ok(horizon));
    }
}

#[test]
fn provisioning_over_an_old_disk_does_not_turn_the_horizon_back() {
    let machine = Machine::provisioned();
    let old = machine.disk();
    machine.rotate(100);
    machine.restore(old);
    machine.provision(0, 0);
    let keys = machine.keys().unwrap();
    assert_eq!(keys.horizon().0, 100);
    assert!(!decrypts(&keys, &authenticator(&us(), 0, 100)));
}

/// From here only the server's clock keeps old keys away.
#[test]
fn removing_the_indexes_forgets_the_horizon_and_every_key() {
    let machine = Machine::provisioned();
    machine.rotate(100);
    machine.remove_indexes();
    machine.prepare(0);
    let keys = machine.keys().unwrap();
    assert_eq!((keys.horizon().0, majors(&keys)), (0, vec![]));
}
