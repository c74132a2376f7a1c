//! Telling the passing of time from a jump of the clock, since erased keys do not come back.

use std::fs;

use files::time::{self, now, show, show_seconds};
use files::{Document, Failure};
use protocol::{Period, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Folder;

/// How far the clock may run ahead of the uptime between two rotations.
pub const TOLERANCE: u64 = 300;

/// What a rotation goes by when the clock has jumped forward.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trust {
    /// The time that has measurably passed.
    Uptime,
    /// The clock, on the operator's word.
    Clock,
}

/// A reading of the clock that was believed, and the uptime at that moment.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClockRecord {
    /// The clock.
    #[serde(with = "time::timestamp")]
    pub time: Timestamp,
    /// The kernel's name for that boot.
    pub boot: String,
    /// Seconds since that boot, sleep included.
    pub uptime: u64,
}

impl Document for ClockRecord {
    const KIND: &str = "clock";
    const ABOUT: &str =
        "When this machine last rotated its keys. It shows whether the clock has jumped since.";
}

/// A clock that is too far ahead to erase keys by.
pub struct Jump {
    /// The time that it must at least be.
    pub certain: Timestamp,
    /// What to tell the operator.
    pub failure: Failure,
}

impl ClockRecord {
    /// The present.
    pub fn take() -> Self {
        let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
        let uptime =
            read("/proc/uptime").split('.').next().and_then(|seconds| seconds.parse().ok());
        let boot = read("/proc/sys/kernel/random/boot_id").trim().into();
        Self { time: now(), boot, uptime: uptime.unwrap_or(0) }
    }

    /// Compares this reading with the folder's last. A machine that has none has no keys yet.
    pub fn jump(&self, folder: &Folder, major: Period) -> Option<Jump> {
        let path = folder.join(Folder::CLOCK);
        if !path.exists() {
            return None;
        }
        let last = Self::load(&path);
        let (certain, unexplained) = match &last {
            Ok(last) if last.boot == self.boot && last.uptime <= self.uptime => {
                (last.time.plus(self.uptime - last.uptime), TOLERANCE)
            }
            // Nothing here knows how long the machine was off.
            Ok(last) => (last.time.plus(self.uptime), TOLERANCE.max(major.seconds())),
            Err(_) => (Timestamp(0), 0),
        };
        let ahead = self.time.since(certain);
        let cause = match last {
            Ok(_) => format!("is {} later than this machine can account for", show_seconds(ahead)),
            Err(damaged) => format!("cannot be checked ({damaged})"),
        };
        let failure = Failure::refused(format!(
            "the clock says {}, which {cause}, so no key was erased on its word. Correct it or, if it \
             is right, run `bellerophon host rotate --accept-clock`",
            show(self.time)
        ));
        (ahead > unexplained).then_some(Jump { certain, failure })
    }
}
