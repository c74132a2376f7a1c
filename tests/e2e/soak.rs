//! Many launches and rotations, under a daemon that is killed at random. `cargo xtask soak` runs it.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use documents::time::show;
use protocol::Timestamp;
use rustix::process::{Signal, kill_process};

use crate::support::*;

const CALLERS: usize = 16;
/// Each phase has at least this many launches and rotations.
const WITH_KILLS: (u64, u64) = (10_000, 100);
/// A kill would hide a leak, so a phase without any follows.
const CALM: (u64, u64) = (10_000, 100);

#[test]
#[ignore = "it takes minutes"]
fn soak_with_kills() {
    let sandbox = Sandbox::up("--major 2h --minor 1s");
    sandbox.pack_hello("machine-1/card.toml", "live.pkg", "--expires 90m").ok();
    sandbox.pack_hello("machine-1/card.toml", "expired.pkg", "--expires 2s").ok();
    sandbox.until_refused("expired.pkg", "machine-1").fails(3, "too late");
    // So that a lost key stays lost.
    sandbox.run("sandbox stop . server").ok();

    let (mut rng, mut kills) = (fastrand::Rng::with_seed(1), 0);
    phase(&sandbox, WITH_KILLS, true, || {
        thread::sleep(Duration::from_millis(rng.u64(..4000)));
        kill_process(sandbox.pid("machine-1"), Signal::KILL).unwrap();
        let threads = format!("/proc/{}/task", sandbox.pid("machine-1").as_raw_nonzero());
        wait_for("it is gone", || fs::read_dir(&threads).map_or(0, Iterator::count) <= 1);
        wait_for("it is back", || sandbox.run("sandbox start . machine-1").status == 0);
        kills += 1;
    });
    println!("{kills} kills");

    let process = format!("/proc/{}", sandbox.pid("machine-1").as_raw_nonzero());
    let mut samples = Vec::new();
    phase(&sandbox, CALM, false, || {
        thread::sleep(Duration::from_millis(300));
        let pages = fs::read_to_string(format!("{process}/statm")).unwrap();
        let kib = 4 * pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap();
        samples.push([kib, fs::read_dir(format!("{process}/fd")).unwrap().count()]);
    });
    // The first quarter touches each thread's stack for the first time.
    let quarters: Vec<_> = samples.chunks(samples.len() / 4).collect();
    let least =
        |quarter: usize, of: usize| quarters[quarter].iter().map(|it| it[of]).min().unwrap();
    let [memory, descriptors] = [0, 1].map(|of| [1, 2, 3].map(|quarter| least(quarter, of)));
    println!("memory in KiB: {memory:?}; descriptors: {descriptors:?}");
    assert!(memory[2] <= memory[0] + 2048 && descriptors[2] <= descriptors[0] + CALLERS);
    sandbox.restart("machine-1", || {}).ok();
    sandbox.greets("live.pkg", "machine-1");
}

fn phase(sandbox: &Sandbox, wanted: (u64, u64), may_be_down: bool, mut meanwhile: impl FnMut()) {
    let rotations = || sandbox.status("machine-1")["tpm_writes"].as_u64().unwrap() / 2;
    let (first, [launched, refused, missed]) = (rotations(), [0; 3].map(AtomicU64::new));
    // Callers stop when this is dropped, as it also is by a panic.
    let running = std::sync::Arc::new(());
    let watch = std::sync::Arc::downgrade(&running);
    let call = || {
        for turn in (0..).take_while(|_| watch.strong_count() > 0) {
            let package = if turn % 20 == 0 { "expired.pkg" } else { "live.pkg" };
            let outcome = sandbox.run(&format!("run {package} --host machine-1"));
            let count = match (package, outcome.status, &outcome.stdout[..]) {
                ("live.pkg", 0, printed) if printed == Sandbox::GREETING.as_bytes() => &launched,
                ("expired.pkg", 3, []) => &refused,
                (_, 4, []) if may_be_down && outcome.stderr.contains("daemon") => &missed,
                _ => panic!("{package}: {outcome:?}"),
            };
            count.fetch_add(1, Relaxed);
        }
    };
    thread::scope(|scope| {
        let (callers, _running) = ([(); CALLERS].map(|()| scope.spawn(call)), running);
        while launched.load(Relaxed) < wanted.0 || rotations() < first + wanted.1 {
            assert!(!callers.iter().any(|caller| caller.is_finished()));
            meanwhile();
        }
    });
    let rotations = rotations() - first;
    println!(
        "{launched:?} launches, {refused:?} refusals, {missed:?} with no daemon, {rotations} rotations"
    );
}

#[test]
#[ignore = "it takes minutes"]
fn soak_with_stored_packages_outages_and_skews() {
    const STORED: usize = 20;
    const HOUR: u64 = 60 * MINUTE;
    let sandbox = Sandbox::with_clock("--major 1h");
    let stored = |number: usize| format!("machine-1/packages/{}.pkg", number % STORED);
    sandbox.pack_hello("machine-1/card.toml", "expired.pkg", "--expires 1m").ok();
    for number in 0..STORED {
        sandbox.pack_hello("machine-1/card.toml", &stored(number), "--expires 3000d").ok();
    }
    sandbox.pass(30 * MINUTE);
    sandbox.set_server_clock(sandbox.now());
    let run = |package: &str| sandbox.run(&format!("run {package} --host machine-1"));

    let running = std::sync::Arc::new(());
    let (watch, [launched, failed]) =
        (std::sync::Arc::downgrade(&running), [0; 2].map(AtomicU64::new));
    let call = || {
        for turn in (0..).take_while(|_| watch.strong_count() > 0) {
            let package = if turn % 7 == 0 { "expired.pkg".into() } else { stored(turn) };
            let outcome = run(&package);
            match (outcome.status, &outcome.stdout[..]) {
                (0, printed) if turn % 7 != 0 && printed == Sandbox::GREETING.as_bytes() => {
                    &launched
                }
                (3 | 4, []) => &failed,
                _ => panic!("{package}: {outcome:?}"),
            }
            .fetch_add(1, Relaxed);
        }
    };
    let (mut rng, start) = (fastrand::Rng::with_seed(2), sandbox.now());
    let mut faults = [0; 5];
    thread::scope(|scope| {
        let (callers, _running) = ([(); 3].map(|()| scope.spawn(call)), running);
        for _ in 0..60 {
            assert!(!callers.iter().any(|caller| caller.is_finished()));
            let (began, skew) = (sandbox.now(), rng.u64(20 * MINUTE..3 * HOUR));
            let [no_server, no_tpm, kills] = [2, 3, 3].map(|of| rng.u8(..of) == 0);
            let [host_skew, server_skew] =
                rng.choice([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]]).unwrap();
            let now = [no_server, no_tpm, kills, host_skew != 0, server_skew != 0];
            faults.iter_mut().zip(now).for_each(|(count, is_on)| *count += u32::from(is_on));
            let frozen = [("server", no_server), ("machine-1-tpm", no_tpm)];
            let signal = |signal| {
                for (part, _) in frozen.iter().filter(|(_, is_frozen)| *is_frozen) {
                    kill_process(sandbox.pid(part), signal).unwrap();
                }
            };
            let set_host = |sign: i64| {
                if sign > 0 {
                    sandbox.jump(skew)
                } else {
                    sandbox.jump_back(skew * sign.unsigned_abs())
                }
            };

            signal(Signal::STOP);
            set_host(host_skew);
            let mut time = began;
            for _ in 0..rng.u32(1..24) {
                time = time.plus(10 * MINUTE);
                sandbox.pass(10 * MINUTE);
                sandbox.set_server_clock(Timestamp(
                    time.0.saturating_add_signed(server_skew * skew as i64),
                ));
                thread::sleep(Duration::from_millis(rng.u64(..200)));
            }
            if kills {
                kill_process(sandbox.pid("machine-1"), Signal::KILL).unwrap();
            }
            signal(Signal::CONT);
            set_host(-host_skew);
            sandbox.set_server_clock(time);

            // No live key is gone, and every package opens, with no command but a restart.
            if kills {
                wait_for("it is back", || sandbox.run("sandbox start . machine-1").status == 0);
            }
            for number in 0..STORED {
                wait_for("it opens", || run(&stored(number)).status == 0);
            }
            sandbox.wait_until_current("machine-1");
            let erased_until = sandbox.status("machine-1")["erased_until"].take();
            assert!(erased_until.as_str() <= Some(&show(time)));
        }
    });
    let epochs = sandbox.now().since(start) / HOUR;
    println!("{epochs} epochs, {launched:?} launches, {failed:?} refused or failed");
    println!("frozen servers, frozen TPMs, kills, host skews and server skews: {faults:?}");
}

#[test]
#[ignore = "it measures time"]
fn soak_status_and_rotation_while_a_thousand_packages_are_re_encrypted() {
    let sandbox = Sandbox::with_clock("");
    sandbox.pack_hello("machine-1/card.toml", "hello.pkg", "--expires 30d").ok();
    let (package, path) =
        (sandbox.read("hello.pkg"), |it: u32| format!("machine-1/packages/{it:03}"));
    (0..1000).for_each(|number| sandbox.write(&path(number), &package));
    let is_renewed = |number| sandbox.read(&path(number)) != package;
    let time = |words: &str| {
        let started = Instant::now();
        sandbox.run(&format!("host {words} --host machine-1")).ok();
        started.elapsed()
    };

    sandbox.pass(DAY - 80 * MINUTE);
    wait_for("it has begun", || is_renewed(0));
    let started = Instant::now();
    sandbox.pass(10 * MINUTE);
    let rotation = time("rotate");
    let statuses =
        Vec::from_iter(std::iter::from_fn(|| (!is_renewed(999)).then(|| time("status"))));
    let (slowest, count) =
        (*statuses.iter().max().expect("renewal outlasts a rotation"), statuses.len());
    println!(
        "renewal: {:?}; a rotation: {rotation:?}; the slowest of {count} statuses: {slowest:?}",
        started.elapsed()
    );
    assert!(slowest < Duration::from_secs(1));
}
