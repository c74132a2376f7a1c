//! The real schedule, upkeep and files, through seeded histories of outages, restarts and skews.
//!
//! The three jobs take turns in a random order. They do not overlap here; in the soak they do.

mod world;

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use encryptor::Package;
use launch::{Config, Host};
use protocol::authenticator::Header;
use protocol::{Bytes, Period, Schedule, Timestamp, wire};
use tempfile::TempDir;

use super::Upkeep;
use super::schedule::{Job, Worker};
use world::{Faults, Killed, State, World};

const MAJOR: u64 = 7200;
const MINOR: u64 = 1200;
/// Longer than any pause between two tries.
const SETTLED: u64 = 700;

#[test]
fn no_history_loses_a_stored_package_or_a_live_key_or_starves_erasure() {
    simulate(4, 250);
}

#[test]
#[ignore = "`cargo xtask search` runs it"]
fn search_of_the_schedule() {
    simulate(40, 2500);
}

fn simulate(histories: u64, epochs: u64) {
    let mut counts = Counts::default();
    for seed in 0..histories {
        println!("seed {seed}");
        let mut history = History::new(seed, &mut counts);
        let end = history.now().plus(epochs * MAJOR);
        while history.now() < end {
            history.episode();
        }
    }
    println!("{histories} histories of {epochs} epochs: {counts:?}");
    assert!(counts.kills > 0 && counts.reboots > 0 && counts.revived > 0, "the faults fall short");
}

#[derive(Debug, Default)]
struct Counts {
    episodes: u64,
    reboots: u64,
    kills: u64,
    rounds: u64,
    packages: u64,
    /// Times that a package opened after more than three epochs of faults.
    revived: u64,
}

struct History<'a> {
    world: Arc<World>,
    host: Host,
    sample: Vec<u8>,
    stored: Vec<Stored>,
    counts: &'a mut Counts,
    _scratch: TempDir,
}

struct Stored {
    path: PathBuf,
    expires: Timestamp,
    last_opened: Timestamp,
}

impl<'a> History<'a> {
    fn new(seed: u64, counts: &'a mut Counts) -> Self {
        // In memory, since every write is synced.
        let scratch = tempfile::tempdir_in("/dev/shm").unwrap();
        let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/samples/1");
        let config = Config { servers: vec!["server".into()], ..Config::default() };
        let host = Host { dir: scratch.path().into(), config };
        fs::create_dir(host.join(Host::PACKAGES)).unwrap();
        let membership = fs::read_to_string(samples.join("machine-1/membership.toml")).unwrap();
        fs::write(host.join(Host::MEMBERSHIP), membership.replace("3650d", "20m")).unwrap();

        let sample = fs::read(samples.join("add.pkg")).unwrap();
        let mut identity = Package::parse(&sample).unwrap().header.identity;
        let period = |seconds: u64| Period((seconds as u32).try_into().unwrap());
        let now = identity.manufacturer.schedule.origin;
        identity.manufacturer.schedule = Schedule { origin: now, major: period(MAJOR) };
        identity.provider.minor = period(MINOR);
        let (rng, faults) = (fastrand::Rng::with_seed(seed), Faults::default());
        let world =
            World::new(State { rng, identity, now, booted: now, faults, keys: None }).into();
        let mut history =
            Self { world, host, sample, stored: Vec::new(), counts, _scratch: scratch };
        history.serve(SETTLED, |_, _| ());
        history
    }

    /// Some faults at once, and then a calm in which all must come right.
    fn episode(&mut self) {
        let mut rng = self.world.state().rng.fork();
        self.store(rng.u64(MINOR..60 * MAJOR));
        let length = |rng: &mut fastrand::Rng| {
            let longest = rng.choice([MINOR, MAJOR, 3 * MAJOR, 3 * MAJOR, 12 * MAJOR]).unwrap();
            rng.u64(..longest)
        };
        let skew = length(&mut rng) as i64 * if rng.bool() { 1 } else { -1 };
        // With two wrong clocks that agree, nothing can know the time.
        let (host_skew, server_skew) = rng.choice([(0, 0), (0, 0), (skew, 0), (0, skew)]).unwrap();
        let [no_server, no_tpm, flaky, kills, stalls, reboots] =
            [3, 8, 3, 3, 5, 3].map(|of| rng.u8(..of) == 0);
        // Nor can it after a reboot with a clock that is ahead, and no server to say so.
        let reboots = reboots && !(host_skew > 0 && (no_server || flaky));
        let faults = Faults { no_server, no_tpm, flaky, kills, stalls, host_skew, server_skew };
        self.world.state().faults = faults;
        self.counts.episodes += 1;

        if reboots {
            self.serve(length(&mut rng) * u64::from(rng.bool()), |_, _| ());
            let mut state = self.world.state();
            state.now = state.now.plus(length(&mut rng));
            state.booted = state.now;
            self.counts.reboots += 1;
        }
        let began = self.now();
        self.serve(length(&mut rng), |history, now| {
            if !(no_tpm || flaky || kills || stalls || reboots) && now.since(began) > SETTLED {
                history.check_erasure(faults);
            }
        });

        self.world.state().faults = Faults::default();
        let calm = self.now();
        self.serve(2 * SETTLED + rng.u64(..2 * MAJOR), |history, now| {
            if now.since(calm) > SETTLED {
                history.check_erasure(faults);
                history.check_packages(calm, faults);
            }
        });
    }

    /// Starts the daemon, and again whenever it is killed. Calls `check` each time that it is idle.
    fn serve(&mut self, seconds: u64, mut check: impl FnMut(&mut Self, Timestamp)) {
        let end = self.now().plus(seconds);
        while let Err(panic) = catch_unwind(AssertUnwindSafe(|| self.serve_until(end, &mut check)))
        {
            if !panic.is::<Killed>() {
                resume_unwind(panic);
            }
            self.counts.kills += 1;
        }
    }

    fn serve_until(&mut self, end: Timestamp, check: &mut impl FnMut(&mut Self, Timestamp)) {
        let (world, schedule) =
            (&self.world.clone(), self.world.state().identity.manufacturer.schedule);
        let upkeep = Upkeep::new(self.host.clone(), schedule, world.clone(), world.clone());
        let mut rng = world.state().rng.fork();
        let mut workers = Job::ALL.map(|job| Worker::new(&upkeep, job, rng.fork()));
        while self.now() < end {
            rng.shuffle(&mut workers);
            let seen = upkeep.seen();
            let wait = |it: &Worker| {
                it.due(&seen).map_or(u64::MAX, |due| upkeep.time.until(due).as_secs())
            };
            let (wait, worker) =
                workers.iter_mut().map(|it| (wait(it), it)).min_by_key(|it| it.0).unwrap();
            if wait == 0 {
                worker.work();
                self.counts.rounds += 1;
                let state = world.state();
                assert!(
                    state.keys.iter().all(|it| it.horizon <= state.now),
                    "a live key is erased"
                );
            } else {
                check(self, self.now());
                let later = self.now().plus(wait).min(end);
                world.state().now = later;
            }
        }
    }

    fn check_erasure(&self, faults: Faults) {
        let State { identity, now, keys, .. } = &*self.world.state();
        let due = identity.calendar().horizon(now.minus(SETTLED));
        assert!(keys.as_ref().unwrap().horizon >= due, "erasure is late, after {faults:?}");
    }

    /// After a short outage every package opens at once. After a long one, within as long again.
    fn check_packages(&mut self, calm: Timestamp, faults: Faults) {
        let state = self.world.state();
        for stored in self.stored.iter_mut().filter(|stored| state.now < stored.expires) {
            let outage = calm.since(stored.last_opened);
            if state.opens(&Package::parse(&fs::read(&stored.path).unwrap()).unwrap().header) {
                self.counts.revived += u64::from(outage > 3 * MAJOR);
                stored.last_opened = state.now;
            } else {
                let by = calm.plus(outage + MAJOR).min(stored.expires.minus(1));
                let schedule = state.identity.manufacturer.schedule;
                let may_wait =
                    outage > 7 * MAJOR && schedule.major_at(state.now) < schedule.major_at(by);
                assert!(
                    may_wait,
                    "a package is lost, {outage} s after it last opened, in {faults:?}"
                );
            }
        }
    }

    /// Stores a package that lives so long, and takes out those that have expired.
    fn store(&mut self, seconds: u64) {
        let (now, identity) = (self.now(), self.world.state().identity.clone());
        for expired in self.stored.extract_if(.., |stored| stored.expires <= now) {
            fs::remove_file(expired.path).unwrap();
        }
        let (major, expires) = (
            identity.manufacturer.schedule.major_at(now),
            identity.calendar().minor_end(now.plus(seconds)),
        );
        let header = Header { identity, major, expires, package: Bytes([0; 32]) };
        let sample = Package::parse(&self.sample).unwrap();
        let (_, rest): (Header, _) = wire::decode_prefix(sample.authenticator).unwrap();
        let mut package = Vec::new();
        Package::write_head(&mut package, &[&wire::encode(&header), rest].concat()).unwrap();
        self.counts.packages += 1;
        let path = self.host.join(Host::PACKAGES).join(self.counts.packages.to_string());
        fs::write(&path, [&package, sample.payload].concat()).unwrap();
        self.stored.push(Stored { path, expires, last_opened: now });
    }

    fn now(&self) -> Timestamp {
        self.world.state().now
    }
}
