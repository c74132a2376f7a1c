use clock::{Clock, SystemClock};
use documents::time;
use protocol::{Period, Timestamp};

pub use documents::time::{period, show, show_seconds, timestamp};

pub fn now() -> Timestamp {
    SystemClock.now()
}

pub fn parse_timestamp(text: &str) -> Result<Timestamp, String> {
    time::parse_timestamp(text).map_err(|why| why.to_string())
}

pub fn parse_period(text: &str) -> Result<Period, String> {
    time::parse_period(text).map_err(|why| why.to_string())
}

pub fn parse_expiry(text: &str) -> Result<Timestamp, String> {
    time::parse_expiry(text, now()).map_err(|why| why.to_string())
}

pub fn parse_past(text: &str) -> Result<Timestamp, String> {
    time::parse_past(text, now()).map_err(|why| why.to_string())
}
