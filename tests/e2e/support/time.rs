//! A sandbox's clock, which stands still until its test moves it.

use std::path::{Path, PathBuf};
use std::process::Command;

use clock::{Clock, Reading, SystemClock};
use disk::Document;
use encryptor::Package;
use launch::request::GetReport;
use protocol::Timestamp;
use protocol::enclave::Status;

use super::{Sandbox, wait_for};

pub const MINUTE: u64 = 60;
pub const DAY: u64 = 86_400;

/// Beside the sandbox's folder, which must be empty when it is made.
fn clock_file(dir: &Path) -> PathBuf {
    dir.with_file_name("clock of the sandbox.toml")
}

/// Has `command` go by the clock of the sandbox in `dir`, or by the system's if it has none.
pub fn share_clock(command: &mut Command, dir: &Path) {
    match clock_file(dir) {
        file if file.exists() => command.env(clock::VARIABLE, file),
        _ => command.env_remove(clock::VARIABLE),
    };
}

impl Sandbox {
    /// As [`Self::up`], on a clock that stands at the first second of major epoch 0.
    pub fn with_clock(options: &str) -> Self {
        let sandbox = Self::empty();
        SystemClock.reading().save(&clock_file(&sandbox.dir)).unwrap();
        sandbox.start(options)
    }

    pub fn clock_file(&self) -> PathBuf {
        clock_file(&self.dir)
    }

    /// The time that this sandbox's processes go by.
    pub fn now(&self) -> Timestamp {
        let file = clock_file(&self.dir);
        if file.exists() { Reading::load(&file).unwrap().time } else { SystemClock.now() }
    }

    pub fn pass(&self, seconds: u64) {
        self.set_clock(|it| (it.time, it.uptime) = (it.time.plus(seconds), it.uptime + seconds));
    }

    pub fn pass_to(&self, time: Timestamp) {
        assert!(time >= self.now(), "time passes only forward");
        self.pass(time.since(self.now()));
    }

    /// Sets the clock forward, while no time passes.
    pub fn jump(&self, seconds: u64) {
        self.set_clock(|it| it.time = it.time.plus(seconds));
    }

    /// Sets the clock back, while no time passes.
    pub fn jump_back(&self, seconds: u64) {
        self.set_clock(|it| it.time = it.time.minus(seconds));
    }

    /// Gives the server a clock of its own, at `time`. The first call takes a restart of the server.
    pub fn set_server_clock(&self, time: Timestamp) {
        let file = self.dir.join("server's clock.toml");
        let is_first = !file.exists();
        Reading { time, boot: String::new(), uptime: 0 }.save(&file).unwrap();
        if is_first {
            self.run("sandbox stop . server").ok();
            let mut start = super::bellerophon(&self.dir, "sandbox start . server");
            super::finish(start.env(clock::VARIABLE, file), b"").ok();
        }
    }

    /// Starts a new boot, after `seconds` without power.
    pub fn reboot_after(&self, seconds: u64) {
        self.set_clock(|it| {
            *it = Reading {
                time: it.time.plus(seconds),
                boot: format!("after {}", it.boot),
                uptime: 0,
            }
        });
    }

    /// Waits until the daemon of `host` has, unasked, erased and fetched all that is surely due.
    pub fn wait_until_current(&self, host: &str) {
        let is_current = |Status { identity, horizon, majors, .. }| {
            let (calendar, now) = (identity.calendar(), self.now());
            // The daemon delays each at random, by at most this much.
            let (rotation, fetch) =
                (calendar.minor.seconds().div_ceil(20), calendar.schedule.lead() / 2);
            horizon >= calendar.horizon(now.minus(rotation))
                && majors.contains(&calendar.schedule.major_at(now.plus(fetch)))
        };
        let mut daemon = self.host(host).connect().unwrap();
        wait_for("the host has caught up", || {
            daemon.ask(GetReport).unwrap().keys.is_some_and(is_current)
        });
    }

    pub fn expiry(&self, package: &str) -> Timestamp {
        Package::parse(&self.read(package)).unwrap().header.expires
    }

    fn set_clock(&self, change: impl FnOnce(&mut Reading)) {
        let file = clock_file(&self.dir);
        let mut reading = Reading::load(&file).expect("the sandbox has a clock of its own");
        change(&mut reading);
        reading.save(&file).unwrap();
    }
}
