//! A rotation that is cut off, or whose writes arrive late.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};

use launch::Config;
use protocol::Refusal;
use protocol::enclave::{Call, Host};
use tpm::Transport;
use tpm_device::swtpm::Swtpm;

use crate::support::*;

fn is_nv_write(command: &[u8]) -> bool {
    command[6..10] == [0, 0, 0x01, 0x37]
}

/// Runs the daemon, and kills it at its `cut`th TPM command: before the TPM gets that, or after.
/// Says whether the rotation had finished by then.
fn kill_daemon_at(sandbox: &Sandbox, cut: usize, lands: bool) -> bool {
    let swtpm = Swtpm::start(&sandbox.dir.join("hardware/machine-1/tpm")).unwrap();
    let (mut tpm, scratch) = (swtpm.device(), tempfile::tempdir().unwrap());
    let relay = UnixListener::bind(scratch.path().join("tpm")).unwrap();
    let config = sandbox.read("machine-1/host.toml");
    sandbox.edit("machine-1/host.toml", "machine-1/host.toml", |config: &mut Config| {
        config.tpm = scratch.path().join("tpm")
    });
    let daemon = Background::start(&mut bellerophon(&sandbox.dir, "host serve --host machine-1"));
    let (mut link, _) = relay.accept().unwrap();
    let mut writes = 0;
    for number in 0..=cut {
        // No command need follow the last write.
        if writes == 2 {
            break;
        }
        let mut command = vec![0; 4096];
        let length = link.read(&mut command).unwrap();
        if number < cut || lands {
            let reply = tpm.exchange(&command[..length]).unwrap();
            if number < cut {
                writes += usize::from(is_nv_write(&command) && reply[6..10] == [0; 4]);
                link.write_all(&reply).unwrap();
            }
        }
    }
    drop(daemon);
    sandbox.write("machine-1/host.toml", config);
    writes == 2
}

/// The keystore's file is written between two TPM commands, so this cuts on both sides of it too.
#[test]
fn a_daemon_killed_at_any_step_of_a_rotation_serves_after_a_restart() {
    let sandbox = Sandbox::with_clock("--major 1h --minor 1m");
    sandbox.pack_hello("machine-1/card.toml", "hello.pkg", "").ok();
    // So that it cannot recover by provisioning again.
    sandbox.run("sandbox down .").ok();
    let mut parts = ["machine-1", "hardware/machine-1"].map(|name| (name, sandbox.files(name)));
    // The stop may itself have cut a write off.
    parts[0].1.retain(|(path, _)| !path.to_string_lossy().contains(".partial-"));
    sandbox.pass(3 * MINUTE);

    for (cut, lands) in (0..).flat_map(|cut| [(cut, false), (cut, true)]) {
        parts.iter().for_each(|(name, files)| sandbox.restore(name, files));
        let finished = kill_daemon_at(&sandbox, cut, lands);
        // What a cut within the write of a file leaves beside it.
        sandbox.write("machine-1/keystore/.partial-CutOff", "half of a fi");
        sandbox.run("sandbox start . machine-1").ok();
        sandbox.greets("hello.pkg", "machine-1");
        assert_eq!(sandbox.files("machine-1/keystore").len(), 5, "nothing is left over");
        sandbox.run("sandbox stop . machine-1").ok();
        if finished {
            assert!(cut > 12, "only {cut} commands");
            break;
        }
    }
}

/// With no daemon, as in the moment after one starts, nothing else settles the keystore.
#[test]
fn the_first_request_after_a_cut_rotation_is_served() {
    let sandbox = Sandbox::with_clock("--major 1h --minor 1m");
    sandbox.pack_hello("machine-1/card.toml", "hello.pkg", "--expires 90m").ok();
    let (rig, writes) = (Rig::take_over(&sandbox, "machine-1"), Mutex::new(0));
    let cutting = Tamper::new(rig.carrier.share(), move |call, honest| {
        let mut writes = writes.lock().unwrap();
        *writes += usize::from(matches!(&call, Call::Tpm(command) if is_nv_write(command)));
        if *writes < 2 { honest.call(call) } else { Err(Refusal::Host) }
    });
    rig.rotate(cutting, sandbox.now().plus(3 * MINUTE)).unwrap_err();
    let unlocked = rig.unlock(&rig.start("decryption", rig.honest()), &sandbox.read("hello.pkg"));
    assert!(matches!(unlocked, Err(Refusal::Unsettled)), "{unlocked:?}");
    drop(rig);
    let _tpm = Swtpm::start(&sandbox.dir.join("hardware/machine-1/tpm")).unwrap();
    sandbox.run("host reencrypt hello.pkg --host machine-1 -o next.pkg").ok();
}

#[test]
fn a_tpm_write_that_is_held_and_delivered_later_rolls_nothing_back() {
    // The write of the new record, then the zeroing of the old.
    for held_write in 0..2 {
        let sandbox = Sandbox::with_clock("--major 1h --minor 1m");
        sandbox.pack_hello("machine-1/card.toml", "hello.pkg", "--expires 10m").ok();
        let rig = Rig::take_over(&sandbox, "machine-1");
        let (writes, held) = (Mutex::new(0), Arc::new(Mutex::new(None)));
        let holder = Arc::clone(&held);
        // Nothing after the held write arrives either, so its session stays open.
        let holding = Tamper::new(rig.carrier.share(), move |call, honest| {
            let (mut writes, mut held) = (writes.lock().unwrap(), holder.lock().unwrap());
            if let Call::Tpm(command) = &call {
                *writes += usize::from(is_nv_write(command));
                if *writes > held_write {
                    held.get_or_insert(command.clone());
                    return Err(Refusal::Host);
                }
            }
            honest.call(call)
        });
        rig.rotate(holding, sandbox.now().plus(3 * MINUTE)).unwrap_err();
        let mut disks = vec![sandbox.files("machine-1")];
        for minutes in [5, 20, 21] {
            rig.rotate(rig.honest(), sandbox.now().plus(minutes * MINUTE)).unwrap();
            disks.push(sandbox.files("machine-1"));
        }

        let late = held.lock().unwrap().take().unwrap();
        assert_eq!(
            rig.carrier.with_tpm(|tpm| tpm.exchange(&late)).unwrap()[6..10],
            [0; 4],
            "it must land"
        );
        for disk in &disks {
            sandbox.restore("machine-1", disk);
            let _ = rig.rotate(rig.honest(), sandbox.now());
            let outcome =
                rig.unlock(&rig.start("decryption", rig.honest()), &sandbox.read("hello.pkg"));
            assert!(
                matches!(outcome, Err(Refusal::Expired { .. } | Refusal::NotProvisioned)),
                "{outcome:?}"
            );
        }
    }
}
