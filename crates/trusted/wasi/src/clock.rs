//! The four clocks. The host supplies the time, but can turn back only the first.

use crate::errno::{Answer, Errno, require};
use crate::{Call, Host};

const REALTIME: u64 = 0;
const MONOTONIC: u64 = 1;
/// After the process's CPU time, which is the same.
const THREAD_TIME: u64 = 3;
/// Where the monotonic clock starts. Go takes a reading of 0 for a broken clock.
const ORIGIN: u64 = 1_000_000_000;

#[derive(Clone, Copy, Default)]
pub struct Clock {
    /// What the host last said, and any sleep since.
    real: Option<u64>,
    /// The sum of the host's steps forward, sleep aside. It stands for CPU time.
    awake: u64,
    asleep: u64,
}

impl Clock {
    /// Asks the host.
    pub fn update(&mut self, host: &mut dyn Host) -> u64 {
        let now = host.now();
        let step = self.real.replace(now).map_or(0, |last| now.saturating_sub(last));
        self.awake = self.awake.saturating_add(step);
        now
    }

    /// What a clock showed at the last update.
    pub fn reading(&self, id: u64) -> Answer<u64> {
        check(id)?;
        Ok(match id {
            REALTIME => self.real.unwrap_or(0),
            MONOTONIC => ORIGIN.saturating_add(self.awake).saturating_add(self.asleep),
            _ => self.awake,
        })
    }

    /// The time counts as passed whatever the host does, so no timer ever seems to fire early.
    pub fn sleep(&mut self, host: &mut dyn Host, time: u64) {
        host.sleep(time);
        self.asleep = self.asleep.saturating_add(time);
        self.real = self.real.map(|real| real.saturating_add(time));
    }
}

pub fn check(id: u64) -> Answer {
    require(id <= THREAD_TIME, Errno::Inval)
}

impl Call<'_, '_> {
    pub fn clock_res_get(&mut self, [id, at]: [u64; 2]) -> Answer {
        check(id)?;
        self.memory.put_words(at, [1])
    }

    pub fn clock_time_get(&mut self, [id, _precision, at]: [u64; 3]) -> Answer {
        self.now();
        self.memory.put_words(at, [self.clock.reading(id)?])
    }

    /// Asks the host for the time. Changes to files bear it until it is next asked.
    pub fn now(&mut self) -> u64 {
        let now = self.clock.update(self.host);
        self.tree.set_clock(now);
        now
    }
}
