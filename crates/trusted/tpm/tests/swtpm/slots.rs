//! Sharing the TPM's three object slots and three session slots.

use std::io::ErrorKind;
use std::sync::mpsc;

use bellerophon_tpm::{Error, Index, Session};
use tpm2_protocol::data::{TpmCc, TpmRcBase as Rc};

use crate::bench::*;

#[test]
fn at_most_one_object_and_one_session_are_loaded_and_none_stay() {
    let bench = Bench::new();
    let relay = |command: &[u8]| {
        let reply = bench.send(command);
        assert!(matches!(bench.loaded(), (0..=1, 0..=1)));
        Ok(reply)
    };
    let mut session = bench.open_via(relay).unwrap();
    assert_eq!(bench.loaded(), (0, 1));
    assert_fails!(session.read(INDEX, &auth()), Error::Unusable);
    drop(session);
    assert_eq!(bench.loaded(), (0, 0));
}

#[test]
fn nothing_stays_loaded_whichever_command_fails() {
    for refuse in [true, false] {
        let bench = Bench::filled();
        for step in 0.. {
            let mut steps = 0..;
            let session = bench.open_via(|command| {
                if is(command, TpmCc::FlushContext) || steps.next() != Some(step) {
                    Ok(bench.send(command))
                } else if refuse {
                    Ok(refusal(Rc::Failure.value()))
                } else {
                    Err(ErrorKind::BrokenPipe.into())
                }
            });
            let Ok(mut session) = session else {
                assert_eq!(bench.loaded(), (0, 0), "step {step}");
                continue;
            };
            if session.create(INDEX, &auth(), DATA).is_ok() {
                // The fault would now strike the closing command itself.
                break;
            }
            drop(session);
            assert_eq!(bench.loaded(), (0, 0), "step {step}");
        }
    }
}

#[test]
fn leaked_sessions_and_objects_are_reclaimed() {
    let bench = Bench::filled();
    let (create_key, _) = bench.logged(TpmCc::CreatePrimary).swap_remove(0);
    for _ in 0..3 {
        std::mem::forget(bench.open());
    }
    for _ in 0..3 {
        bench.send(&create_key);
    }
    assert_eq!(bench.loaded(), (3, 3));
    assert_eq!(*bench.open().read(INDEX, &auth()).unwrap(), DATA);
    assert_eq!(bench.loaded(), (0, 0));
}

#[test]
fn reclaiming_is_tried_once() {
    let bench = Bench::new();
    let result = bench.open_via(|command| match is(command, TpmCc::CreatePrimary) {
        true => Ok(refusal(Rc::ObjectMemory.value())),
        false => Ok(bench.send(command)),
    });
    assert!(result.err().unwrap().to_string().contains("slots are taken"));
    assert_eq!(bench.logged(TpmCc::GetCapability).len(), 1);
}

#[test]
fn an_evicted_session_harms_neither_its_successor_nor_the_index() {
    let bench = Bench::filled();
    let mut evicted = [bench.open(), bench.open(), bench.open()];
    let mut successor = bench.open();
    for session in &mut evicted {
        session.read(INDEX, &auth()).unwrap_err();
        assert_fails!(session.create(INDEX, &auth(), &[0; 32]), Error::Refused { .. });
    }
    drop(evicted);
    assert_eq!(*successor.read(INDEX, &auth()).unwrap(), DATA);
}

#[test]
fn three_clients_can_take_turns_command_by_command() {
    let bench = Bench::new();
    std::thread::scope(|scope| {
        let mut clients = Vec::new();
        for client in 0..3 {
            let (to_tpm, commands) = mpsc::channel::<Vec<u8>>();
            let (replies, from_tpm) = mpsc::channel();
            clients.push((commands, replies));
            let key = &bench.key;
            scope.spawn(move || {
                let mut relay = Relay(|command: &[u8]| {
                    to_tpm.send(command.to_vec()).unwrap();
                    Ok(from_tpm.recv().unwrap())
                });
                let index = Index { handle: INDEX.handle + u32::from(client), ..INDEX };
                // Unequal numbers of reads move the clients out of phase.
                for _ in 0..4 {
                    let mut session = Session::open(&mut relay, key).unwrap();
                    session.create(index, &auth(), &[client; 32]).unwrap();
                    for _ in 0..=client {
                        assert_eq!(*session.read(index, &auth()).unwrap(), [client; 32]);
                    }
                }
            });
        }
        while !clients.is_empty() {
            clients.retain(|(commands, replies)| {
                commands.recv().is_ok_and(|command| replies.send(bench.send(&command)).is_ok())
            });
        }
    });
    assert!(bench.logged(TpmCc::GetCapability).is_empty(), "the slots never ran out");
    assert_eq!(bench.loaded(), (0, 0));
}
