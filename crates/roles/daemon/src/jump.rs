//! Telling the passing of time from a jump of the clock, since erased keys do not come back.

use clock::Reading;
use disk::Document;
use documents::time::{show, show_seconds};
use launch::Host;
use protocol::{Period, Timestamp};

/// How far the clock may run ahead of the uptime between two rotations.
pub const TOLERANCE: u64 = 300;

/// A clock that is too far ahead to erase keys by.
#[derive(Debug, thiserror::Error)]
#[error("the clock says {}, which {}, so no key was erased on its word", show(*said), match unreadable {
    None => format!("is {} later than this machine can account for", show_seconds(said.since(*certain))),
    Some(why) => format!("cannot be checked ({why})"),
})]
pub struct Jump {
    /// The time that it must at least be.
    pub certain: Timestamp,
    said: Timestamp,
    /// Why the last reading cannot be had, if so.
    unreadable: Option<disk::Error>,
}

impl Jump {
    /// Compares `now` with the last reading that `host` believed. A machine that has none has no keys yet.
    pub fn find(host: &Host, now: &Reading, major: Period) -> Option<Self> {
        let path = host.join(Host::CLOCK);
        path.exists().then(|| Self::between(Reading::load(&path), now, major))?
    }

    fn between(last: disk::Result<Reading>, now: &Reading, major: Period) -> Option<Self> {
        let (certain, unexplained) = match &last {
            Ok(last) if last.boot == now.boot && last.uptime <= now.uptime => {
                (last.time.plus(now.uptime - last.uptime), TOLERANCE)
            }
            // Nothing here knows how long the machine was off.
            Ok(last) => (last.time.plus(now.uptime), TOLERANCE.max(major.seconds())),
            Err(_) => (Timestamp(0), 0),
        };
        let jump = Self { certain, said: now.time, unreadable: last.err() };
        (now.time.since(certain) > unexplained).then_some(jump)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_may_outrun_the_uptime_by_minutes_or_over_a_reboot_by_a_major_period() {
        let reading =
            |time, boot: &str, uptime| Reading { time: Timestamp(time), boot: boot.into(), uptime };
        let jump = |time, boot, uptime| {
            let (last, major) = (reading(1000, "a", 50), Period(3600.try_into().unwrap()));
            Jump::between(Ok(last), &reading(time, boot, uptime), major).map(|it| it.certain.0)
        };
        assert_eq!([jump(1310, "a", 60), jump(1311, "a", 60)], [None, Some(1010)]);
        assert_eq!([jump(4660, "b", 60), jump(4661, "b", 60)], [None, Some(1060)]);
        assert_eq!([jump(4610, "a", 10), jump(4611, "a", 10)], [None, Some(1010)]);
    }
}
