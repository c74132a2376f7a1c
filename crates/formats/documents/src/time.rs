//! Times and periods as people write them.

use std::num::NonZeroU32;

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, SpanRelativeTo};
use protocol::{Period, Timestamp};

const DAY: u64 = 86_400;

/// Text that is not the time or period that was asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's sentence says what it is")]
pub enum BadTime {
    #[error("{0:?} is not a time such as 2030-01-31T12:00:00Z")]
    Timestamp(String),
    #[error("{0:?} is not a period of whole seconds, such as 30s, 10m or 1d")]
    Period(String),
    #[error("{0:?} has no time zone; add Z for UTC, or an offset such as +01:00")]
    NoZone(String),
    #[error(
        "{0:?} is not a duration (24h, 7d), a date with its year first (2030-01-31) or a timestamp (2030-01-31T12:00:00Z)"
    )]
    When(String),
}

/// RFC 3339, in UTC.
pub fn show(time: Timestamp) -> String {
    let time = i64::try_from(time.0).ok().and_then(|time| jiff::Timestamp::from_second(time).ok());
    time.map_or("the far future".into(), |time| time.to_string())
}

/// Such as `1d 2h` or `10m`.
pub fn show_seconds(seconds: u64) -> String {
    let days = (seconds >= DAY).then(|| format!("{}d", seconds / DAY));
    let rest = SignedDuration::from_secs((seconds % DAY) as i64);
    let rest = (seconds == 0 || !rest.is_zero()).then(|| format!("{rest:#}"));
    days.into_iter().chain(rest).collect::<Vec<_>>().join(" ")
}

/// Reads a timestamp with its offset, such as `2030-01-31T12:00:00Z`.
pub fn parse_timestamp(text: &str) -> Result<Timestamp, BadTime> {
    let time: Option<jiff::Timestamp> = text.trim().parse().ok();
    let seconds = time.and_then(|time| time.as_second().try_into().ok());
    seconds.map(Timestamp).ok_or_else(|| BadTime::Timestamp(text.into()))
}

/// Reads a whole number of seconds, such as `90s`, `10m`, `1d` or `2 hours`.
pub fn parse_period(text: &str) -> Result<Period, BadTime> {
    let span: Option<Span> = text.trim().to_lowercase().parse().ok();
    let length = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    let seconds = length.filter(|length| length.subsec_nanos() == 0).map(|length| length.as_secs());
    let seconds = seconds.and_then(|seconds| NonZeroU32::new(seconds.try_into().ok()?));
    seconds.map(Period).ok_or_else(|| BadTime::Period(text.into()))
}

/// Reads when something ends: a period from now, a timestamp, or a date, through its end in UTC.
pub fn parse_expiry(text: &str, now: Timestamp) -> Result<Timestamp, BadTime> {
    let later = parse_period(text).map(|period| now.plus(period.seconds())).ok();
    later.or_else(|| by_calendar(text, now, 1)).map_or_else(|| parse_time(text, DAY), Ok)
}

/// Reads when something began: a period before now, a timestamp, or a date, from its start in UTC.
pub fn parse_past(text: &str, now: Timestamp) -> Result<Timestamp, BadTime> {
    let earlier = parse_period(text).map(|period| now.minus(period.seconds())).ok();
    earlier.or_else(|| by_calendar(text, now, -1)).map_or_else(|| parse_time(text, 0), Ok)
}

/// `now`, moved in `direction` by a span with months or years, whose length depends on the date.
fn by_calendar(text: &str, now: Timestamp, direction: i64) -> Option<Timestamp> {
    let span: Span = text.trim().to_lowercase().parse().ok()?;
    if span.get_years() <= 0 && span.get_months() <= 0 {
        return None;
    }
    let now =
        jiff::Timestamp::from_second(now.0.try_into().ok()?).ok()?.to_zoned_datetime(TimeZone::UTC);
    let moved = now.checked_add(span.checked_mul(direction).ok()?).ok()?;
    moved.timestamp().as_second().try_into().ok().map(Timestamp)
}

/// A timestamp, or a date and so many seconds.
fn parse_time(text: &str, into_day: u64) -> Result<Timestamp, BadTime> {
    let text = text.trim();
    if let Ok(time) = parse_timestamp(text) {
        return Ok(time);
    }
    // Only spellings that cannot be read in two ways.
    const DATES: [&str; 7] =
        ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"];
    let date = DATES.iter().find_map(|format| Date::strptime(format, text).ok());
    if let Some(date) = date.filter(|date| date.year() >= 1970) {
        return parse_timestamp(&format!("{date}T00:00:00Z")).map(|start| start.plus(into_day));
    }
    Err(match text.parse::<DateTime>() {
        Ok(_) if text.contains(':') => BadTime::NoZone(text.into()),
        _ => BadTime::When(text.into()),
    })
}

macro_rules! as_text {
    ($(#[$doc:meta])* $module:ident, $type:ty, $show:expr, $parse:ident) => {
        $(#[$doc])*
        pub mod $module {
            use serde::{Deserialize, Deserializer, Serializer};

            use super::*;

            /// Writes the text.
            pub fn serialize<S: Serializer>(value: &$type, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&$show(*value))
            }

            /// Reads the text.
            pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<$type, D::Error> {
                $parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
            }
        }
    };
}

as_text!(
    /// Serde for a [`Timestamp`], as text.
    timestamp, Timestamp, show, parse_timestamp
);
as_text!(
    /// Serde for a [`Period`], as text.
    period, Period, |period: Period| show_seconds(period.seconds()), parse_period
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expiry_is_read_in_each_clear_spelling_and_no_unclear_one() {
        let now = Timestamp(1000);
        let end_of_day = parse_timestamp("2031-02-04T00:00:00Z");
        for text in [
            "2031-02-03",
            "2031/2/3",
            "3 Feb 2031",
            "February 3, 2031",
            "2031-02-04 01:00+01:00",
            "2031-02-04t00:00:00z",
        ] {
            assert_eq!(parse_expiry(text, now), end_of_day, "{text}");
        }
        assert_eq!(parse_past("4 Feb 2031", now), end_of_day);
        assert_eq!(parse_past("1m30s", now), Ok(now.minus(90)));
        assert_eq!(parse_expiry("1m30s", now), Ok(now.plus(90)));
        assert!(matches!(parse_expiry("2031-02-03T12:00:00", now), Err(BadTime::NoZone(_))));
        for text in ["03/02/2031", "03/02/31", "2031-02-30", "tomorrow", "86400"] {
            assert_eq!(parse_expiry(text, now), Err(BadTime::When(text.into())));
        }
    }

    #[test]
    fn months_and_years_go_by_the_calendar() {
        let day = |date: &str| parse_timestamp(&format!("{date}T12:00:00Z"));
        let now = day("2032-01-31").unwrap();
        for (text, date) in [
            ("1y", "2033-01-31"),
            ("1mo", "2032-02-29"),
            ("1 Year 6 months", "2033-07-31"),
            ("2w", "2032-02-14"),
        ] {
            assert_eq!(parse_expiry(text, now), day(date), "{text}");
        }
        assert_eq!(parse_past("1y", now), day("2031-01-31"));
        for text in ["-1y", "0y", "1 month ago", "9000y"] {
            assert!(parse_expiry(text, now).is_err(), "{text}");
        }
    }

    #[test]
    fn periods_read_back_as_they_are_shown() {
        for seconds in [1, 59, 600, 3_601, 86_400, 90_061, u32::MAX.into()] {
            assert_eq!(parse_period(&show_seconds(seconds)).unwrap().seconds(), seconds);
        }
        for text in ["1d", "24H", " 1 day ", "P1D", "1440 minutes"] {
            assert_eq!(parse_period(text).unwrap().seconds(), 86_400, "{text}");
        }
        for text in ["", "10", "0s", "-1h", "1 month", "1500ms"] {
            assert!(parse_period(text).is_err(), "{text}");
        }
    }
}
