//! When each job of upkeep runs.

use std::time::{Duration, Instant};

use documents::time::show;
use failure::{Coded, Kind};
use launch::request::keys_until;
use protocol::{Major, Timestamp};

use super::{Fetch, Seen, Upkeep};
use crate::{Result, stored};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const OUTAGE_RETRY: Duration = Duration::from_secs(60);
const REFUSAL_RETRY: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Job {
    Erase,
    Fetch,
    Renew,
}

/// Does one job whenever it is due.
pub struct Worker<'a> {
    upkeep: &'a Upkeep,
    job: Job,
    rng: fastrand::Rng,
    /// This machine's place in the spread of a fleet's calls, from 0 to 1.
    spread: f64,
    last: Option<Round>,
    backoff: Duration,
}

/// The last time that a job ran.
struct Round {
    started: Timestamp,
    /// The keys that it went by.
    keys: Option<(Vec<Major>, Timestamp)>,
    /// If it failed, when and for how long it pauses.
    retry: Option<(Timestamp, Duration)>,
}

impl Job {
    pub const ALL: [Self; 3] = [Self::Erase, Self::Fetch, Self::Renew];
}

impl<'a> Worker<'a> {
    pub fn new(upkeep: &'a Upkeep, job: Job, mut rng: fastrand::Rng) -> Self {
        Self { upkeep, job, spread: rng.f64(), rng, last: None, backoff: FIRST_RETRY }
    }

    /// Works for ever, and calls `tidy` after each round.
    pub fn run(mut self, tidy: impl Fn()) -> ! {
        let Upkeep { time, seen, changed, .. } = self.upkeep;
        loop {
            // A pause also ends by real time, which goes on when a test's clock does not.
            let retry = self.last.as_ref().and_then(|last| Some(Instant::now() + last.retry?.1));
            let mut seen = seen.lock().unwrap();
            loop {
                let paused = retry.map(|at| at.saturating_duration_since(Instant::now()));
                let limits = [self.due(&seen).map(|due| time.until(due)), paused];
                match limits.into_iter().flatten().fold(time.longest_sleep(), Duration::min) {
                    Duration::ZERO => break,
                    left => seen = changed.wait_timeout(seen, left).unwrap().0,
                }
            }
            drop(seen);
            self.work();
            tidy();
        }
    }

    /// When the job is next due, unless the keys change first.
    pub fn due(&self, seen: &Seen) -> Option<Timestamp> {
        const NOW: Option<Timestamp> = Some(Timestamp(0));
        let Upkeep { schedule, time, .. } = self.upkeep;
        let Some(last) = &self.last else {
            // The others go by what the first erasure finds.
            let has_looked = seen.keys.is_some() || seen.absence.is_some();
            return NOW.filter(|_| self.job == Job::Erase || has_looked);
        };
        if self.job != Job::Erase && last.keys != summary(seen) {
            return NOW;
        }
        if let Some((failed, pause)) = last.retry {
            return Some(failed.plus(pause.as_secs() + 1));
        }
        match self.job {
            Job::Erase => seen.keys.as_ref().map(|keys| {
                let calendar = keys.identity.calendar();
                let jitter = calendar.minor.seconds() as f64 * self.spread / 20.0;
                calendar.next_rotation(keys.horizon).plus(jitter as u64)
            }),
            Job::Fetch => {
                let Ok(reading) = time.check() else { return NOW };
                let until = seen.keys.as_ref().and_then(|keys| keys_until(keys, reading.time));
                until.map(|until| until.minus(schedule.lead()).plus(self.delay())).or(NOW)
            }
            Job::Renew => {
                let newest = seen.keys.as_ref()?.majors.last()?;
                Some(stored::late_from(*schedule, *newest)).filter(|late| *late > last.started)
            }
        }
    }

    pub fn work(&mut self) {
        let upkeep = self.upkeep;
        let (started, before) = (upkeep.time.now(), summary(&upkeep.seen()));
        let outcome = self.once();
        let (now, seen) = (upkeep.time.now(), upkeep.seen());
        let retry = outcome.err().map(|error| {
            let (pause, code) = (self.backoff.mul_f64(0.5 + self.rng.f64() / 2.0), error.code());
            let keys_run_out = seen.keys.as_ref().and_then(|keys| keys_until(keys, now)).map(show);
            tracing::warn!(%code, retry_in = ?pause, keys_run_out, "{error}");
            // An outage ends by itself. Anything else waits for a person, and a try can cost TPM writes.
            let longest =
                if code.kind() == Kind::Environment { OUTAGE_RETRY } else { REFUSAL_RETRY };
            // Several tries must fit in the lead, however short the epochs are.
            let lead = Duration::from_secs(upkeep.schedule.lead());
            self.backoff = (self.backoff * 2).min(longest).min(lead / 2);
            (now, pause)
        });
        if retry.is_none() {
            self.backoff = FIRST_RETRY;
        }
        // A fetch changes the keys itself. A renewal must run again for any change while it ran.
        let keys = if self.job == Job::Renew { before } else { summary(&seen) };
        self.last = Some(Round { started, keys, retry });
    }

    fn once(&self) -> Result<()> {
        let upkeep = self.upkeep;
        match self.job {
            Job::Erase => upkeep.erase().map(drop),
            Job::Renew => upkeep.renew(),
            Job::Fetch => {
                upkeep.confirm_clock();
                let fetched = upkeep.top_up(Fetch::Missing { delay: self.delay() });
                let jump =
                    upkeep.time.check().inspect_err(|_| upkeep.update(|it| it.failures += 1));
                Ok(jump.map(drop)?).and(fetched.map(drop))
            }
        }
    }

    /// Into the lead, within its first half.
    fn delay(&self) -> u64 {
        (self.upkeep.schedule.lead() as f64 * self.spread / 2.0) as u64
    }
}

fn summary(seen: &Seen) -> Option<(Vec<Major>, Timestamp)> {
    seen.keys.as_ref().map(|keys| (keys.majors.clone(), keys.horizon))
}
