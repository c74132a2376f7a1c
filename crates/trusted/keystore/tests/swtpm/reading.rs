//! Readers, which serve only what the TPM vouches for after a request has arrived.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, OnceLock};
use std::time::{Duration, Instant};
use std::{fs, path::PathBuf, thread};

use bellerophon_keystore::{INDEXES, Reader};
use protocol::Refusal;
use protocol::enclave::{Call, File, Host};

use crate::faults::{Relay, Write, hold};
use crate::issuer::{authenticator, decrypts, due, us};
use crate::machine::{Machine, index_read, rotate_via, seal, served};

#[test]
fn a_reader_kept_alive_through_rotations_serves_only_the_new_keys() {
    let machine = Machine::provisioned();
    let reader = Reader::new(&machine, seal());
    assert_eq!(served(&reader), Ok(0));
    // After two rotations the reader's index is live again, with another record.
    for rotations in [&[10][..], &[20, 30]] {
        rotations.iter().for_each(|horizon| machine.rotate(*horizon));
        let expired = authenticator(&us(), 0, *rotations.last().unwrap());
        assert!(!decrypts(&reader.current().unwrap(), &expired));
    }
}

#[test]
fn a_reader_that_is_cut_off_from_the_tpm_serves_nothing() {
    let machine = Machine::provisioned();
    let connected = Cell::new(true);
    let host = Relay(|call| match call {
        Call::Tpm(_) if !connected.get() => Err(Refusal::Host),
        call => (&machine).call(call),
    });
    let reader = Reader::new(host, seal());
    assert_eq!(served(&reader), Ok(0));
    connected.set(false);
    assert!(matches!(served(&reader), Err(Refusal::Tpm(_))));
    connected.set(true);
    assert_eq!(served(&reader), Ok(0));
}

#[test]
fn a_warm_read_is_one_tpm_command_and_no_read_writes() {
    let machine = Machine::provisioned();
    let reader = Reader::new(&machine, seal());
    machine.take_calls();
    reader.current().unwrap();
    assert_eq!(machine.take_writes(), 0);
    for _ in 0..3 {
        reader.current().unwrap();
        let calls: Vec<_> = machine.take_calls().iter().map(index_read).collect();
        assert_eq!(calls, [Some(INDEXES[0])]);
    }
}

#[test]
fn a_replayed_tpm_reply_is_refused() {
    let machine = Machine::provisioned();
    let (recorded, replaying) = (RefCell::new(Vec::new()), Cell::new(false));
    let host = Relay(|call| match index_read(&call) {
        Some(_) if replaying.get() => Ok(recorded.borrow().clone()),
        Some(_) => (&machine).call(call).inspect(|reply| *recorded.borrow_mut() = reply.clone()),
        None => (&machine).call(call),
    });
    let reader = Reader::new(host, seal());
    assert_eq!([served(&reader), served(&reader)], [Ok(0), Ok(0)]);
    machine.rotate(50);
    replaying.set(true);
    assert_eq!(served(&reader), Err(Refusal::Tpm(tpm::Error::Forged.to_string())));
}

#[test]
fn a_reader_recovers_after_the_tpm_restarts() {
    let machine = Machine::provisioned();
    let reader = Reader::new(&machine, seal());
    assert_eq!(served(&reader), Ok(0));
    machine.restart_tpm();
    assert_eq!(served(&reader), Ok(0));
    machine.restart_tpm();
    machine.rotate(50);
    assert_eq!(served(&reader), Ok(50));
}

#[test]
fn new_keys_do_not_serve_while_the_old_record_stands() {
    let machine = Machine::provisioned();
    let warm = Reader::new(&machine, seal());
    assert_eq!(served(&warm), Ok(0));
    hold(&machine, Write::Zeros, 50).unwrap();
    assert_eq!(machine.horizon(), Err(Refusal::Unsettled));
    assert_eq!(served(&warm), Ok(0));
    machine.writer();
    assert_eq!(served(&warm), Ok(50));
}

#[test]
fn a_forged_error_does_not_pass_for_an_erased_record() {
    const NO_SUCH_INDEX: [u8; 10] = [0x80, 0x01, 0, 0, 0, 10, 0, 0, 0x01, 0x8b];
    let machine = Machine::provisioned();
    for (old, horizon) in INDEXES.into_iter().zip([10, 20]) {
        hold(&machine, Write::Zeros, horizon).unwrap();
        let host = Relay(|call| match index_read(&call) {
            Some(index) if index == old => Ok(NO_SUCH_INDEX.into()),
            _ => (&machine).call(call),
        });
        assert_eq!(served(&Reader::new(host, seal())), Err(Refusal::NotProvisioned));
        machine.writer();
    }
}

/// What a new reader serves if `meddle` runs between its first two reads.
fn served_despite(machine: &Machine, meddle: impl FnOnce()) -> Result<u64, Refusal> {
    let (reads, meddle) = (Cell::new(0), Cell::new(Some(meddle)));
    let host = Relay(|call| {
        if index_read(&call).is_some() && reads.replace(reads.get() + 1) == 1 {
            meddle.take().unwrap()();
        }
        machine.call(call)
    });
    served(&Reader::new(host, seal()))
}

#[test]
fn rotations_between_two_reads_do_not_hide_the_old_record() {
    let machine = Machine::provisioned();
    machine.rotate(10);
    let result = served_despite(&machine, || {
        machine.rotate(20);
        hold(&machine, Write::Zeros, 100).unwrap();
    });
    assert_eq!(result, Err(Refusal::Unsettled));
}

#[test]
fn a_record_that_a_rival_writer_replaces_with_an_older_one_never_serves() {
    let machine = Machine::provisioned();
    machine.rotate(10);
    let rival = machine.writer();
    hold(&machine, Write::Zeros, 100).unwrap();
    let (newer, mut older) = (machine.disk(), None);
    let result = served_despite(&machine, || {
        rival.rotate(due(20)).unwrap();
        older = Some(machine.disk());
        machine.restore(newer);
    });
    machine.restore(older.unwrap());
    assert_eq!((result, machine.horizon()), (Err(Refusal::Unsettled), Ok(20)));
}

#[test]
fn waiting_calls_share_a_read_but_never_one_that_started_before_them() {
    let machine = Machine::provisioned();
    let (delay_next_reply, turn) = (AtomicBool::new(false), Barrier::new(2));
    let host = Relay(|call| {
        let reply = (&machine).call(call);
        if delay_next_reply.swap(false, Ordering::SeqCst) {
            turn.wait();
            turn.wait();
        }
        reply
    });
    let reader = Reader::new(host, seal());
    assert_eq!(served(&reader), Ok(0));
    delay_next_reply.store(true, Ordering::SeqCst);

    let tasks: [OnceLock<PathBuf>; 4] = Default::default();
    thread::scope(|scope| {
        let early = scope.spawn(|| served(&reader));
        eventually(|| early.is_finished() || !delay_next_reply.load(Ordering::SeqCst));
        assert!(!delay_next_reply.swap(false, Ordering::SeqCst), "no read started");
        turn.wait();
        let rotated = rotate_via(&machine, 50);
        machine.take_calls();
        let late = tasks.each_ref().map(|task| {
            scope.spawn(|| {
                task.set(fs::canonicalize("/proc/thread-self").unwrap()).unwrap();
                served(&reader)
            })
        });
        let all_waiting = eventually(|| tasks.iter().all(is_blocked));
        turn.wait();

        assert_eq!((rotated, all_waiting), (Ok(()), true));
        assert_eq!(early.join().unwrap(), Ok(0));
        late.into_iter().for_each(|call| assert_eq!(call.join().unwrap(), Ok(50)));
    });
    let calls = machine.take_calls();
    assert!(matches!(calls.last(), Some(Call::Load(File::Keys(_)))), "a call read again");
}

/// Nothing else shows from outside that a call has arrived and waits for the reader's lock.
fn is_blocked(task: &OnceLock<PathBuf>) -> bool {
    let stat = task.get().and_then(|task| fs::read_to_string(task.join("stat")).ok());
    stat.is_some_and(|stat| stat.contains(") S "))
}

fn eventually(condition: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(10);
    while Instant::now() < deadline {
        if condition() {
            return true;
        }
        thread::yield_now();
    }
    false
}
