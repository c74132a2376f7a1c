//! Packages live until they expire, and then stay dead.

use std::thread;

use documents::time::show;
use encryptor::Package;
use protocol::enclave::Request;
use protocol::{Major, Refusal};

use crate::support::*;

const CARD: &str = "machine-1/card.toml";
const STORED: &str = "machine-1/packages/hello.pkg";

/// The one test of epochs on the system's clock. The others set theirs.
#[test]
fn a_package_lives_and_expires_by_the_real_clock() {
    let sandbox = Sandbox::up("--major 9s --minor 3s");
    // The first `pack` may have to make a signing key, which is slow.
    sandbox.pack_hello(CARD, "unused.pkg", "").ok();
    let schedule = sandbox.manufacturer().schedule;
    let first = schedule.major_at(sandbox.now()).next();
    wait_for("an epoch begins", || sandbox.now() >= schedule.start(first));
    let expires = schedule.end(first).plus(6);
    sandbox.pack_hello(CARD, STORED, &format!("--expires {}", show(expires))).ok();

    let (run, mut last_launch) = (format!("run {STORED} --host machine-1"), None);
    wait_for("the package is refused", || {
        let (outcome, now) = (sandbox.run(&run), sandbox.now());
        assert!(outcome.status == 0 || now >= expires, "{outcome:?}");
        if outcome.status == 0 {
            last_launch = Some(now);
        }
        outcome.status != 0
    });
    assert!(last_launch >= Some(schedule.end(first)));
    sandbox.run(&run).fails(3, "too late: the package expired");
    assert_eq!(Package::parse(&sandbox.read(STORED)).unwrap().header.major, first.next());
}

#[test]
fn an_expired_package_stays_refused_whatever_the_host_restores() {
    let sandbox = Sandbox::with_clock("--major 1h --minor 1m");
    let packed = sandbox.pack_hello(CARD, "short.pkg", "--expires 5m --json").ok().json();
    let expires = sandbox.expiry("short.pkg");
    assert_eq!(packed["expires"], show(expires));
    sandbox.pass_to(expires.minus(1));
    sandbox.wait_until_current("machine-1");
    sandbox.greets("short.pkg", "machine-1");
    let old_disk = sandbox.files("machine-1");

    sandbox.pass(2 * MINUTE);
    sandbox.wait_until_current("machine-1");
    let still_refused = || sandbox.run("run short.pkg --host machine-1").fails(3, "too late");
    let (refusal, clock) = (still_refused(), format!("clock says {}", show(sandbox.now())));
    assert!(refusal.contains(&show(expires)) && refusal.contains(&clock), "{refusal}");

    sandbox.run("host provision --host machine-1").ok();
    still_refused();

    // With the old disk and no server the machine has no keys at all. Then it recovers by itself.
    sandbox.run("sandbox stop . server").ok();
    sandbox
        .restart("machine-1", || sandbox.restore("machine-1", &old_disk))
        .fails(4, "not provisioned");
    sandbox.run("run short.pkg --host machine-1").fails(4, "has no keys");
    sandbox.run("sandbox start . server").ok();
    wait_for("the daemon has provisioned", || sandbox.status("machine-1")["provisioned"] == true);
    still_refused();
    sandbox.pack_hello(CARD, "new.pkg", "").ok();
    sandbox.greets("new.pkg", "machine-1");

    // With the TPM's records gone too, and no rotation run, only the server's clock is in the way.
    let rig = Rig::take_over(&sandbox, "machine-1");
    for index in keystore::INDEXES {
        rig.carrier.with_tpm(|tpm| tpm::remove(tpm, index)).unwrap();
    }
    let provisioning = rig.start("provisioning", Tamper::not(rig.connected()));
    provisioning.ask(&rig.provision_request(&sandbox)).unwrap().unwrap();
    let decryption = rig.start("decryption", rig.honest());
    assert!(matches!(
        rig.unlock(&decryption, &sandbox.read("short.pkg")),
        Err(Refusal::Expired { .. })
    ));
    rig.unlock(&decryption, &sandbox.read("new.pkg")).unwrap();
}

#[test]
fn an_enclave_that_was_kept_alive_refuses_what_has_since_expired() {
    let sandbox = Sandbox::with_clock("--major 1h --minor 1m");
    sandbox.pack_hello(CARD, "short.pkg", "--expires 1m").ok();
    sandbox.pack_hello(CARD, "long.pkg", "--expires 2h").ok();
    let rig = Rig::take_over(&sandbox, "machine-1");
    let (old, short) = (rig.start("decryption", rig.honest()), sandbox.read("short.pkg"));
    rig.unlock(&old, &short).unwrap();
    rig.rotate(rig.honest(), sandbox.now().plus(5 * MINUTE)).unwrap();
    assert!(matches!(rig.unlock(&old, &short), Err(Refusal::Expired { .. })));
    rig.unlock(&old, &sandbox.read("long.pkg")).unwrap();
}

/// Launches the stored package, two at a time, for as long as `work` takes.
fn launching_meanwhile(sandbox: &Sandbox, work: impl FnOnce() + Send) {
    thread::scope(|scope| {
        let working = scope.spawn(work);
        while !working.is_finished() {
            let other = scope.spawn(|| sandbox.greets(STORED, "machine-1"));
            sandbox.greets(STORED, "machine-1");
            other.join().unwrap();
        }
    });
}

#[test]
fn a_stored_package_launches_through_every_rotation_until_it_expires() {
    let sandbox = Sandbox::with_clock("--major 1h --minor 15m");
    let expires = sandbox.manufacturer().schedule.start(Major(3)).plus(45 * MINUTE);
    sandbox.pack_hello(CARD, "first.pkg", &format!("--expires {}", show(expires))).ok();
    sandbox.write(STORED, sandbox.read("first.pkg"));
    sandbox.write("machine-1/packages/notes.txt", "not a package");

    // The steps fall after each rotation is due, and late in each lead.
    sandbox.pass(2 * MINUTE);
    while sandbox.now().plus(5 * MINUTE) < expires {
        launching_meanwhile(&sandbox, || {
            sandbox.pass(5 * MINUTE);
            sandbox.wait_until_current("machine-1");
        });
    }
    sandbox.greets(STORED, "machine-1");
    sandbox.run("run first.pkg --host machine-1").fails(3, "too late");
    sandbox.pass_to(expires.plus(17 * MINUTE));
    sandbox.wait_until_current("machine-1");
    sandbox
        .run(&format!("run {STORED} --host machine-1"))
        .fails(3, "too late: the package expired");
    sandbox
        .run(&format!("host reencrypt {STORED} --host machine-1 -o later.pkg"))
        .fails(3, "too late");

    let (before, after) = (sandbox.read("first.pkg"), sandbox.read(STORED));
    let (before, after) = (Package::parse(&before).unwrap(), Package::parse(&after).unwrap());
    assert_eq!((after.header.major.0, after.header.expires), (3, expires));
    assert!(before.payload == after.payload);
    assert_eq!(sandbox.files("machine-1/packages").len(), 2);
    assert_eq!(sandbox.read("machine-1/packages/notes.txt"), b"not a package");
}

#[test]
fn re_encryption_goes_forward_only_and_never_past_the_expiry() {
    let sandbox = Sandbox::with_clock("--machines 2 --major 1h");
    sandbox.pack_hello(CARD, "now.pkg", "--expires 90m").ok();
    let moved =
        sandbox.run("host reencrypt now.pkg --host machine-1 -o next.pkg --json").ok().json();
    assert_eq!(moved["major_epoch"], 1);
    let opens = show(sandbox.manufacturer().schedule.start(Major(1)));
    let early = sandbox.run("run next.pkg --host machine-1").fails(3, "not yet");
    assert!(early.contains(&opens) && early.contains("clock says 20"), "{early}");
    sandbox.run("host reencrypt now.pkg --host machine-2 -o other.pkg").fails(3, "another machine");

    sandbox.pack_hello(CARD, "short.pkg", "--expires 20m").ok();
    let before = sandbox.read("next.pkg");
    sandbox
        .run("host reencrypt short.pkg --host machine-1 -o next.pkg")
        .fails(3, "before the next major epoch");
    assert!(sandbox.read("next.pkg") == before);
    sandbox.pack_hello(CARD, "past.pkg", "--expires 2020-01-31").fails(2, "has passed");

    let rig = Rig::take_over(&sandbox, "machine-1");
    let enclave = rig.start("reencryption", rig.honest());
    let authenticator = Package::parse(&sandbox.read("now.pkg")).unwrap().authenticator.to_vec();
    let to = |to| {
        enclave
            .ask(&Request::Reencrypt { authenticator: authenticator.clone(), to: Major(to) })
            .unwrap()
    };
    assert!(to(1).is_ok());
    assert_eq!(to(0), Err(Refusal::Malformed));
    assert!(matches!(to(2), Err(Refusal::BeyondExpiry { .. })));
}

#[test]
fn a_machine_that_was_off_for_many_major_epochs_provisions_and_keeps_its_packages() {
    let sandbox = Sandbox::with_clock("--major 1h");
    sandbox.run("sandbox stop . machine-1").ok();
    sandbox.pack_hello(CARD, "machine-1/packages/kept.pkg", "--expires 30d").ok();
    // Only the server can vouch for the machine's clock after this.
    sandbox.reboot_after(10 * DAY);
    sandbox.run("sandbox start . machine-1").ok();
    sandbox.greets("machine-1/packages/kept.pkg", "machine-1");
    sandbox.pack_hello(CARD, "machine-1/packages/new.pkg", "").ok();
    sandbox.greets("machine-1/packages/new.pkg", "machine-1");
    assert!(sandbox.status("machine-1")["problem"].is_null());
}

#[test]
fn a_clock_that_jumps_erases_nothing_without_consent() {
    let sandbox = Sandbox::with_clock("--major 1h --minor 1m");
    sandbox.run("sandbox down .").ok();
    sandbox.pack_hello(CARD, "short.pkg", "--expires 3m").ok();
    sandbox.jump(20 * MINUTE);
    sandbox.run("sandbox start . machine-1").ok();

    sandbox.run("host rotate --host machine-1").fails(3, "--accept-clock");
    let status = sandbox.status("machine-1");
    assert!(status["problem"].as_str().unwrap().contains("no key was erased"));
    assert_eq!(status["problem_code"], "clock-jump");
    sandbox.greets("short.pkg", "machine-1");
    sandbox.run("host rotate --host machine-1 --accept-clock").ok();
    sandbox.run("run short.pkg --host machine-1").fails(3, "too late");
}

#[test]
fn a_machine_that_rotated_into_the_future_can_start_over() {
    let sandbox = Sandbox::with_clock("");
    sandbox.pack_hello(CARD, "hello.pkg", "").ok();
    let rig = Rig::take_over(&sandbox, "machine-1");
    rig.rotate(rig.honest(), sandbox.now().plus(365 * DAY)).unwrap();
    drop(rig);
    sandbox.run("sandbox start . machine-1").fails(3, "--start-over");
    let status = sandbox.run("host provision --host machine-1 --start-over --json").ok().json();
    assert_eq!(status["seconds_left"], DAY);
    assert_eq!((&status["major_epoch"], &status["tpm_writes"]), (&0.into(), &6.into()));
    sandbox.greets("hello.pkg", "machine-1");
}
