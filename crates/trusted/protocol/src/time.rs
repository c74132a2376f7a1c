//! Time, as major epochs that the manufacturer sets and minor ones that the provider sets.
//!
//! A major epoch's keys form a tree with a leaf per minor epoch, and one more: the carry leaf,
//! for packages that outlive the major epoch. A machine erases each leaf once its *horizon*,
//! which trails the clock, has passed it. The carry leaf alone is kept for a *grace* after the
//! major epoch ends, so that there is time to re-encrypt those packages for the next one.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

/// Seconds since 1970, UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub u64);

/// The length of an epoch, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Period(pub NonZeroU32);

/// A major epoch, counted from the manufacturer's origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Major(pub u32);

/// The manufacturer's major epochs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    /// When epoch 0 starts.
    pub origin: Timestamp,
    /// How long each lasts.
    pub major: Period,
}

/// A schedule, divided into a provider's minor epochs. The last of each major may be short.
#[derive(Clone, Copy, Debug)]
pub struct Calendar {
    /// The manufacturer's major epochs, which the minor ones divide.
    pub schedule: Schedule,
    /// How long a minor epoch lasts.
    pub minor: Period,
}

impl Timestamp {
    /// This much later.
    pub fn plus(self, seconds: u64) -> Self {
        Self(self.0.saturating_add(seconds))
    }

    /// This much earlier.
    pub fn minus(self, seconds: u64) -> Self {
        Self(self.0.saturating_sub(seconds))
    }

    /// The seconds since `earlier`, or zero.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl Period {
    /// The length in seconds.
    pub fn seconds(self) -> u64 {
        self.0.get().into()
    }
}

impl Major {
    /// The epoch after this one.
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl Schedule {
    /// The epoch that `time` lies in.
    pub fn major_at(&self, time: Timestamp) -> Major {
        Major((time.since(self.origin) / self.major.seconds()).try_into().unwrap_or(u32::MAX))
    }

    /// The first second of `major`.
    pub fn start(&self, major: Major) -> Timestamp {
        self.origin.plus(u64::from(major.0) * self.major.seconds())
    }

    /// The first second after `major`.
    pub fn end(&self, major: Major) -> Timestamp {
        self.start(major).plus(self.major.seconds())
    }

    /// How many seconds ahead the server issues an epoch's keys: an eighth of a period.
    pub fn lead(&self) -> u64 {
        self.major.seconds().div_ceil(8)
    }

    /// When the server starts to issue keys for `major`.
    pub fn issued_from(&self, major: Major) -> Timestamp {
        self.start(major).minus(self.lead())
    }

    /// When the carry leaf of `major` goes: a sixteenth of a period after its end.
    pub fn grace_end(&self, major: Major) -> Timestamp {
        self.end(major).plus(self.major.seconds().div_ceil(16))
    }
}

impl Calendar {
    /// The deepest tree, under an identity's five slots.
    const MAX_HEIGHT: u8 = hibe::MAX_DEPTH as u8 - 5;

    /// Whether a minor epoch fits in a major one, and their tree in an identity.
    pub fn is_valid(&self) -> bool {
        self.minor <= self.schedule.major && self.height() <= Self::MAX_HEIGHT
    }

    /// The height of a major epoch's tree.
    pub fn height(&self) -> u8 {
        (u32::BITS - self.carry_leaf().leading_zeros()) as u8
    }

    /// The minor epoch that `time` lies in, counted within its major epoch.
    pub fn minor_at(&self, time: Timestamp) -> u32 {
        self.leaf_at(self.schedule.major_at(time), time)
    }

    /// The first second after the minor epoch that `time` lies in.
    pub fn minor_end(&self, time: Timestamp) -> Timestamp {
        let end = self.minor_start(time).plus(self.minor.seconds());
        end.min(self.schedule.end(self.schedule.major_at(time)))
    }

    /// The time up to which a machine erases keys at `now`: the start of the previous minor
    /// epoch. The lag allows for clocks that differ.
    pub fn horizon(&self, now: Timestamp) -> Timestamp {
        self.minor_start(now.minus(self.minor.seconds()))
    }

    /// When the horizon moves on from `horizon`.
    pub fn next_rotation(&self, horizon: Timestamp) -> Timestamp {
        self.minor_end(horizon).plus(self.minor.seconds())
    }

    /// The first leaf of `major` that is kept at `horizon`, if any is.
    pub fn position(&self, major: Major, horizon: Timestamp) -> Option<u32> {
        (horizon < self.schedule.grace_end(major)).then(|| self.leaf_at(major, horizon))
    }

    /// The leaf of `major` for something that opens until just before `expires`.
    pub fn leaf(&self, major: Major, expires: Timestamp) -> hibe::Leaf {
        hibe::Leaf { height: self.height(), index: self.leaf_at(major, expires.minus(1)) }
    }

    fn minor_start(&self, time: Timestamp) -> Timestamp {
        let start = self.schedule.start(self.schedule.major_at(time));
        start.plus(u64::from(self.minor_at(time)) * self.minor.seconds())
    }

    fn leaf_at(&self, major: Major, time: Timestamp) -> u32 {
        if time >= self.schedule.end(major) {
            return self.carry_leaf();
        }
        (time.since(self.schedule.start(major)) / self.minor.seconds()) as u32
    }

    fn carry_leaf(&self) -> u32 {
        self.schedule.major.0.div_ceil(self.minor.0).get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn calendar(major: u32, minor: u32) -> Calendar {
        let period = |seconds| Period(NonZeroU32::new(seconds).unwrap());
        Calendar {
            schedule: Schedule { origin: Timestamp(1000), major: period(major) },
            minor: period(minor),
        }
    }

    #[test]
    fn the_defaults_give_depth_13_and_the_limit_is_30() {
        assert_eq!(calendar(86_400, 600).height(), 8);
        assert_eq!(calendar(256, 1).height(), 9);
        assert!(calendar((1 << 25) - 1, 1).is_valid());
        assert!(!calendar(1 << 25, 1).is_valid());
        assert!(!calendar(10, 11).is_valid());
    }

    #[test]
    fn a_leaf_is_erased_exactly_when_the_horizon_reaches_its_expiry() {
        for calendar in [calendar(40, 10), calendar(47, 10), calendar(5, 5), calendar(9, 1)] {
            let major = Major(1);
            let (start, end) = (calendar.schedule.start(major), calendar.schedule.end(major));
            for expires in (start.0..end.0).map(|time| calendar.minor_end(Timestamp(time))) {
                for horizon in (900..1300).map(|now| calendar.horizon(Timestamp(now))) {
                    let leaf = calendar.leaf(major, expires).index;
                    let kept = calendar.position(major, horizon).is_some_and(|first| first <= leaf);
                    assert_eq!(kept, horizon < expires, "{calendar:?} {expires:?} {horizon:?}");
                }
            }
        }
    }

    #[test]
    fn only_what_outlives_a_major_epoch_opens_in_its_grace() {
        let calendar = calendar(320, 10);
        let carry = calendar.leaf(Major(0), Timestamp(1321)).index;
        assert_eq!(calendar.leaf(Major(0), Timestamp(1320)).index, carry - 1);
        assert_eq!(calendar.position(Major(0), Timestamp(1330)), Some(carry));
        assert_eq!(calendar.position(Major(0), Timestamp(1340)), None);
    }

    #[test]
    fn the_horizon_moves_at_the_next_rotation_and_not_before() {
        let calendar = calendar(47, 10);
        for horizon in (1000..1200).map(|now| calendar.horizon(Timestamp(now))) {
            let due = calendar.next_rotation(horizon);
            assert_eq!(calendar.horizon(due.minus(1)), horizon);
            assert!(calendar.horizon(due) > horizon);
        }
    }
}
