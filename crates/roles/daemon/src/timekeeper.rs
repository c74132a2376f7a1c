//! Telling the passing of time from a jump of the clock, since erased keys do not come back.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clock::{Clock, Reading};
use disk::Document;
use documents::time::{show, show_seconds};
use launch::Host;
use protocol::{Period, Timestamp};

/// How far the clock may stray from the uptime between two rotations.
const TOLERANCE: u64 = 300;

/// The last reading that was believed, or why its file cannot be read. A new machine has none.
type Believed = Option<Result<Reading, String>>;

/// Goes by the clock while it keeps pace with the uptime, and by the uptime when it does not.
pub struct Timekeeper {
    clock: Arc<dyn Clock>,
    path: PathBuf,
    major: Period,
    believed: Mutex<Believed>,
}

/// A clock that has moved otherwise than the uptime.
#[derive(Debug, thiserror::Error)]
#[error("the clock says {}, which {}", show(said.time), match unreadable {
    Some(why) => format!("cannot be checked ({why}), so no key was erased on its word"),
    None if said.time < *certain => format!(
        "is {} earlier than this machine knows it to be, so keys expire by its uptime",
        show_seconds(certain.since(said.time))
    ),
    None => format!(
        "is {} later than this machine can account for, so no key was erased on its word",
        show_seconds(said.time.since(*certain))
    ),
})]
pub struct Jump {
    /// The time that it must at least be.
    pub certain: Timestamp,
    said: Reading,
    unreadable: Option<String>,
    /// The machine may just have been off for that long.
    is_plausible: bool,
}

impl Timekeeper {
    pub fn new(host: &Host, major: Period, clock: Arc<dyn Clock>) -> Self {
        Self { clock, path: host.join(Host::CLOCK), major, believed: load(host).into() }
    }

    /// The time to go by.
    pub fn now(&self) -> Timestamp {
        self.check().map_or_else(|jump| jump.certain, |reading| reading.time)
    }

    /// The clock, unless it has jumped.
    pub fn check(&self) -> Result<Reading, Jump> {
        let believed = self.believed.lock().unwrap();
        let reading = self.clock.reading();
        Jump::between(&believed, &reading, self.major).map_or(Ok(reading), Err)
    }

    /// How long it is until `due`, or zero.
    pub fn until(&self, due: Timestamp) -> Duration {
        match self.check() {
            Ok(_) => self.clock.until(due),
            Err(jump) => Duration::from_secs(due.since(jump.certain)),
        }
    }

    pub fn longest_sleep(&self) -> Duration {
        self.clock.longest_sleep()
    }

    /// Measures from the present on, so that a reboot loses none of the time that is known to have passed.
    pub fn record(&self) {
        match self.check() {
            Ok(reading) => self.believe(reading),
            // A server, or the operator, has yet to say what the time is.
            Err(Jump { is_plausible: true, .. } | Jump { unreadable: Some(_), .. }) => {}
            Err(jump) => self.believe(Reading { time: jump.certain, ..jump.said }),
        }
    }

    /// Takes the clock's word, whatever it says.
    pub fn accept(&self) {
        self.believe(self.clock.reading());
    }

    /// If the clock has jumped, takes its word where a server's bears it out.
    pub fn confirm(&self, server_time: impl FnOnce() -> Option<Timestamp>) {
        if self.check().is_ok() {
            return;
        }
        let theirs = server_time();
        let (believed, reading) = (self.believed.lock().unwrap().clone(), self.clock.reading());
        if Jump::between(&believed, &reading, self.major).is_some_and(|it| it.is_borne_out(theirs))
        {
            self.believe(reading);
        }
    }

    fn believe(&self, reading: Reading) {
        *self.believed.lock().unwrap() = Some(Ok(reading.clone()));
        // The file matters only after a restart, so no erasure waits for it.
        if let Err(error) = reading.save(&self.path) {
            tracing::warn!("{error}");
        }
    }
}

impl Jump {
    /// Compares `now` with the last reading that `host` believed.
    pub fn find(host: &Host, now: &Reading, major: Period) -> Option<Self> {
        Self::between(&load(host), now, major).filter(|jump| !jump.is_plausible)
    }

    fn between(last: &Believed, now: &Reading, major: Period) -> Option<Self> {
        let last = last.as_ref()?;
        let (certain, was_off) = match last {
            Ok(last) if last.boot == now.boot && last.uptime <= now.uptime => {
                (last.time.plus(now.uptime - last.uptime), false)
            }
            // Nothing here knows how long the machine was off.
            Ok(last) => (last.time.plus(now.uptime), true),
            Err(_) => (Timestamp(0), false),
        };
        let is_plausible = was_off && (certain..=certain.plus(major.seconds())).contains(&now.time);
        let jump =
            Self { certain, said: now.clone(), unreadable: last.clone().err(), is_plausible };
        (now.time.0.abs_diff(certain.0) > TOLERANCE).then_some(jump)
    }

    /// The clock moved toward the server's and not past it; or there is no server, and no cause for doubt.
    fn is_borne_out(&self, server: Option<Timestamp>) -> bool {
        server.map_or(self.is_plausible, |theirs| {
            let [first, last] = [theirs.min(self.certain), theirs.max(self.certain)];
            (first.minus(TOLERANCE)..=last.plus(TOLERANCE)).contains(&self.said.time)
        })
    }
}

fn load(host: &Host) -> Believed {
    let path = host.join(Host::CLOCK);
    path.exists().then(|| Reading::load(&path).map_err(|error| error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Against a reading of time 10,000, at uptime 50 of boot `a`.
    fn jump(time: u64, boot: &str, uptime: u64) -> Option<Jump> {
        let reading =
            |time, boot: &str, uptime| Reading { time: Timestamp(time), boot: boot.into(), uptime };
        let (last, major) = (reading(10_000, "a", 50), Period(3600.try_into().unwrap()));
        Jump::between(&Some(Ok(last)), &reading(time, boot, uptime), major)
    }

    #[test]
    fn the_clock_may_stray_from_the_uptime_by_five_minutes_either_way() {
        let certain = |time, boot, uptime| jump(time, boot, uptime).map(|it| it.certain.0);
        let within_one_boot = [9709, 9710, 10_310, 10_311].map(|time| certain(time, "a", 60));
        assert_eq!(within_one_boot, [Some(10_010), None, None, Some(10_010)]);
        assert_eq!([certain(0, "b", 60), certain(0, "a", 10)], [Some(10_060), Some(10_010)]);
    }

    #[test]
    fn with_no_server_only_a_reboot_of_up_to_a_major_period_explains_a_jump() {
        let stands = |time, boot| jump(time, boot, 60).unwrap().is_borne_out(None);
        let cases = [(13_660, "b"), (13_661, "b"), (9000, "b"), (11_000, "a")];
        assert_eq!(cases.map(|(time, boot)| stands(time, boot)), [true, false, false, false]);
    }

    #[test]
    fn a_server_bears_out_a_jump_toward_its_own_time_and_no_further() {
        let stands =
            |time, theirs| jump(time, "b", 0).unwrap().is_borne_out(Some(Timestamp(theirs)));
        assert!(stands(12_300, 12_000) && stands(11_000, 99_000) && stands(4700, 5000));
        assert!(!stands(12_301, 12_000) && !stands(4699, 5000) && !stands(5000, 12_000));
    }

    #[test]
    fn a_reboot_during_a_jump_loses_none_of_the_time_that_has_passed() {
        let dir = tempfile::tempdir().unwrap();
        let (host, file) =
            (Host { dir: dir.path().into(), config: Default::default() }, dir.path().join("now"));
        let start = |time, boot: &str, uptime| {
            Reading { time: Timestamp(time), boot: boot.into(), uptime }.save(&file).unwrap();
            let clock = Arc::new(clock::FileClock::open(&file).unwrap());
            Timekeeper::new(&host, Period(3600.try_into().unwrap()), clock)
        };
        start(10_000, "a", 0).record();
        start(900_000, "a", 500_000).record();
        assert_eq!(start(900_010, "b", 10).now(), Timestamp(510_010));
    }
}
