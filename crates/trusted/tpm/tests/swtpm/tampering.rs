//! A relay that changes, replays or withholds messages.

use std::cell::Cell;

use bellerophon_tpm::{Error, Result, remove};
use tpm2_protocol::data::{TpmCc, TpmRcBase as Rc};

use crate::bench::*;

/// Reads `INDEX` in a new session, with the reply passed through `change`.
fn read_changed(bench: &Bench, change: impl Fn(&mut Vec<u8>)) -> Result<()> {
    let session = bench.open_via(|command| {
        let mut reply = bench.send(command);
        if is(command, TpmCc::NvRead) {
            change(&mut reply);
        }
        Ok(reply)
    });
    session.unwrap().read(INDEX, &auth()).map(drop)
}

fn resize(reply: &mut Vec<u8>, size: usize) {
    reply.resize(size, 0);
    if let Some(field) = reply.get_mut(2..6) {
        field.copy_from_slice(&(size as u32).to_be_bytes());
    }
}

#[test]
fn every_changed_cut_or_extended_read_reply_is_refused() {
    let bench = Bench::filled();
    read_changed(&bench, |_| {}).unwrap();
    let size = bench.logged(TpmCc::NvRead)[0].1.len();
    for at in 0..size {
        assert_fails!(read_changed(&bench, |reply| reply[at] ^= 1), Error::Forged);
        assert_fails!(read_changed(&bench, |reply| resize(reply, at)), Error::Forged);
    }
    assert_fails!(read_changed(&bench, |reply| reply[1] = 1), Error::Forged);
    assert_fails!(read_changed(&bench, |reply| resize(reply, size + 1)), Error::Forged);
    let drop_hmac = |reply: &mut Vec<u8>| {
        resize(reply, size - 32);
        reply[size - 33] = 0;
    };
    assert_fails!(read_changed(&bench, drop_hmac), Error::Forged);
    assert_eq!(bench.loaded(), (0, 0));
}

#[test]
fn a_reply_of_the_wrong_kind_is_refused() {
    let mut relay = Relay(|_: &[u8]| Ok(message(0x8001, 0, &[])));
    assert_fails!(remove(&mut relay, INDEX.handle), Error::Forged);
}

#[test]
fn a_replayed_reply_is_refused_and_ends_the_session() {
    let bench = Bench::filled();
    for code in [TpmCc::NvRead, TpmCc::NvWrite] {
        bench.log.take();
        let relay = |command: &[u8]| match bench.logged(code).pop() {
            Some((_, earlier)) if is(command, code) => Ok(earlier),
            _ => Ok(bench.send(command)),
        };
        let mut session = bench.open_via(relay).unwrap();
        let mut run = || match code {
            TpmCc::NvRead => session.read(INDEX, &auth()).map(drop),
            _ => session.write(INDEX, &auth(), DATA),
        };
        run().unwrap();
        assert_fails!(run(), Error::Forged);
        assert_fails!(run(), Error::Invalid(_));
    }
}

#[test]
fn a_replayed_write_is_refused_by_the_tpm() {
    let bench = Bench::filled();
    let mut session = bench.open();
    session.write(INDEX, &auth(), &[1; 32]).unwrap();
    let (old_write, _) = bench.logged(TpmCc::NvWrite).pop().unwrap();
    session.write(INDEX, &auth(), &[2; 32]).unwrap();
    assert_ne!(word(&bench.send(&old_write), 6), 0);
    assert_eq!(*session.read(INDEX, &auth()).unwrap(), [2; 32]);
}

#[test]
fn a_cipher_changed_in_the_handshake_is_noticed() {
    const AES_128_CFB: [u8; 6] = [0, 0x06, 0, 128, 0, 0x43];
    const AES_256_CFB: &[u8] = &[0, 0x06, 1, 0, 0, 0x43];
    const XOR_SHA_256: &[u8] = &[0, 0x0a, 0, 0x0b];
    let bench = Bench::new();
    for cipher in [AES_256_CFB, XOR_SHA_256] {
        let result = bench.open_via(|command| {
            let mut command = command.to_vec();
            if is(&command, TpmCc::StartAuthSession) {
                let at = find(&command, &AES_128_CFB).unwrap();
                command.splice(at..at + 6, cipher.iter().copied());
                command = message(0x8001, word(&command, 6), &command[10..]);
            }
            Ok(bench.send(&command))
        });
        assert_fails!(result, Error::Forged);
        assert_eq!(bench.loaded(), (0, 0));
    }
}

#[test]
fn a_session_changed_into_a_policy_session_is_noticed() {
    const HMAC_WITH_AES_128_CFB: [u8; 7] = [0, 0, 0x06, 0, 128, 0, 0x43];
    const POLICY: u8 = 1;
    let bench = Bench::new();
    let started = std::cell::Cell::new(0);
    let result = bench.open_via(|command| {
        let mut command = command.to_vec();
        // The second session is the one that carries secrets.
        if is(&command, TpmCc::StartAuthSession) && started.replace(started.get() + 1) == 1 {
            let at = find(&command, &HMAC_WITH_AES_128_CFB).unwrap();
            command[at] = POLICY;
        }
        Ok(bench.send(&command))
    });
    assert_fails!(result, Error::Refused { .. });
}

#[test]
fn a_false_error_after_a_write_leaves_the_session_unable_to_delete() {
    let bench = Bench::filled();
    let relay = |command: &[u8]| {
        let reply = bench.send(command);
        Ok(if is(command, TpmCc::NvWrite) { refusal(0x18b) } else { reply })
    };
    let mut session = bench.open_via(relay).unwrap();
    assert_fails!(session.write(INDEX, &auth(), &[1; 32]), Error::Unusable);
    assert_fails!(session.create(INDEX, &auth(), DATA), Error::Refused { .. });
    assert_eq!(*bench.open().read(INDEX, &auth()).unwrap(), [1; 32]);
}

#[test]
fn a_busy_tpm_is_asked_again_but_not_forever() {
    let bench = Bench::filled();
    for code in [Rc::Retry, Rc::Yielded, Rc::Testing] {
        let (sends, period) = (Cell::new(0), Cell::new(3));
        let relay = |command: &[u8]| {
            sends.set(sends.get() + 1);
            let busy = sends.get() % period.get() != 0;
            Ok(if busy { refusal(code.value()) } else { bench.send(command) })
        };
        let mut session = bench.open_via(relay).unwrap();
        assert_eq!(*session.read(INDEX, &auth()).unwrap(), DATA);

        sends.set(0);
        period.set(1000);
        let message = session.read(INDEX, &auth()).unwrap_err().to_string();
        assert!(message.contains("busy"), "{message}");
        assert_eq!(sends.get(), 16);
        period.set(1);
    }
}

#[test]
fn no_changed_reply_in_the_handshake_leads_to_wrong_data() {
    let bench = Bench::filled();
    bench.log.take();
    drop(bench.open());
    let sizes: Vec<usize> = bench.log.take().iter().map(|(_, reply)| reply.len()).collect();
    for (step, size) in sizes.into_iter().enumerate() {
        // The structure is at the front: sizes, handles and algorithms.
        for at in (0..size).filter(|at| *at < 32 || at % 16 == 0) {
            let mut steps = 0..;
            let session = bench.open_via(|command| {
                let mut reply = bench.send(command);
                if steps.next() == Some(step) && at < reply.len() {
                    reply[at] ^= 0xff;
                }
                Ok(reply)
            });
            if let Ok(data) = session.and_then(|mut session| session.read(INDEX, &auth())) {
                assert_eq!(*data, DATA);
            }
        }
    }
    assert_eq!(*bench.open().read(INDEX, &auth()).unwrap(), DATA);
}
