//! When the daemon rotates and provisions.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use files::Kind;
use files::time::{now, show};
use protocol::Timestamp;
use protocol::enclave::Status;

use crate::{Machine, Report};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const OUTAGE_RETRY: Duration = Duration::from_secs(60);
const REFUSAL_RETRY: Duration = Duration::from_secs(600);
/// A sleep does not notice that the clock was set, or that the machine was suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);

/// Keeps `machine` current, for ever, and calls `tidy` after each round.
pub fn run(machine: &Machine, tidy: impl Fn()) {
    let schedule = machine.manufacturer.schedule;
    let delay = fastrand::u64(..=schedule.lead() / 2);
    let mut backoff = FIRST_RETRY;
    loop {
        let started = SystemTime::now();
        let (status, fetch_at) = match machine.keep_current(delay) {
            Ok(status) => {
                backoff = FIRST_RETRY;
                let wanted =
                    status.majors.last().map_or(schedule.major_at(now()), |last| last.next());
                (Some(status), system_time(schedule.issued_from(wanted).plus(delay)))
            }
            Err(failure) => {
                let report = machine.report().ok();
                let keys_until = report.as_ref().and_then(Report::keys_until);
                let pause = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
                tracing::warn!(retry_in = ?pause, keys_run_out = keys_until.map(show), "{failure}");
                // An outage ends by itself. Anything else waits for a person, and a try can cost TPM writes.
                let longest =
                    if failure.kind == Kind::Environment { OUTAGE_RETRY } else { REFUSAL_RETRY };
                // Several tries must fit in the lead, however short the epochs are.
                backoff = (backoff * 2).min(longest).min(Duration::from_secs(schedule.lead()) / 2);
                (report.and_then(|report| report.keys), SystemTime::now() + pause)
            }
        };
        tidy();
        // A rotation that was already due has just failed, and waits for the retry.
        let rotate_at = status.map(next_rotation).filter(|due| *due > started);
        sleep_until(rotate_at.map_or(fetch_at, |due| due.min(fetch_at)));
    }
}

fn next_rotation(status: Status) -> SystemTime {
    let calendar = status.identity.calendar();
    let jitter = Duration::from_secs(calendar.minor.seconds()).mul_f64(fastrand::f64() / 20.0);
    system_time(calendar.next_rotation(status.horizon)) + jitter
}

fn system_time(time: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(time.0)
}

/// Also ends when the time has passed without the clock showing it, because it was set back.
fn sleep_until(due: SystemTime) {
    let left = || due.duration_since(SystemTime::now()).unwrap_or_default();
    let deadline = Instant::now() + left();
    while !left().is_zero() && Instant::now() < deadline {
        thread::sleep(left().min(deadline - Instant::now()).min(LONGEST_SLEEP));
    }
}
