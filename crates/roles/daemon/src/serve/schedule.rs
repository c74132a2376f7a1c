//! When the daemon rotates and provisions.

use std::time::{Duration, Instant};

use clock::Clock;
use documents::time::show;
use failure::{Coded, Kind};
use protocol::Timestamp;
use protocol::enclave::Status;

use crate::Machine;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const OUTAGE_RETRY: Duration = Duration::from_secs(60);
const REFUSAL_RETRY: Duration = Duration::from_secs(600);

/// A time by the machine's clock, and a little more.
#[derive(Clone, Copy)]
struct Due(Timestamp, Duration);

/// Keeps `machine` current, for ever, and calls `tidy` after each round.
pub fn run(machine: &Machine, tidy: impl Fn()) {
    let (schedule, clock) = (machine.enclaves.manufacturer.schedule, &*machine.enclaves.clock);
    let delay = fastrand::u64(..=schedule.lead() / 2);
    let mut backoff = FIRST_RETRY;
    loop {
        let started = clock.now();
        let (status, fetch_at) = match machine.upkeep.keep_current(delay) {
            Ok(status) => {
                backoff = FIRST_RETRY;
                let present = schedule.major_at(clock.now());
                let wanted = status.majors.last().map_or(present, |last| last.next());
                (Some(status), Due(schedule.issued_from(wanted).plus(delay), Duration::ZERO))
            }
            Err(error) => {
                let report = machine.upkeep.report().ok();
                let keys_until = report.as_ref().and_then(|it| it.keys_until(clock.now()));
                let (pause, code) = (backoff.mul_f64(0.5 + fastrand::f64() / 2.0), error.code());
                tracing::warn!(%code, retry_in = ?pause, keys_run_out = keys_until.map(show), "{error}");
                // An outage ends by itself. Anything else waits for a person, and a try can cost TPM writes.
                let longest =
                    if code.kind() == Kind::Environment { OUTAGE_RETRY } else { REFUSAL_RETRY };
                // Several tries must fit in the lead, however short the epochs are.
                backoff = (backoff * 2).min(longest).min(Duration::from_secs(schedule.lead()) / 2);
                (report.and_then(|report| report.keys), Due(clock.now(), pause))
            }
        };
        tidy();
        // A rotation that was already due has just failed, and waits for the retry.
        let rotate_at = status.map(next_rotation).filter(|due| due.0 > started);
        sleep_until_first(clock, &Vec::from_iter(rotate_at.into_iter().chain([fetch_at])));
    }
}

fn next_rotation(status: Status) -> Due {
    let calendar = status.identity.calendar();
    let jitter = Duration::from_secs(calendar.minor.seconds()).mul_f64(fastrand::f64() / 20.0);
    Due(calendar.next_rotation(status.horizon), jitter)
}

/// Also ends when the time has passed without the clock showing it, because it was set back.
fn sleep_until_first(clock: &dyn Clock, dues: &[Due]) {
    let left = || {
        let left = |&Due(time, more): &Due| {
            clock.until(time) + more.saturating_sub(Duration::from_secs(clock.now().since(time)))
        };
        dues.iter().map(left).min().unwrap_or_default()
    };
    let deadline = Instant::now() + left();
    loop {
        match left().min(deadline.saturating_duration_since(Instant::now())) {
            Duration::ZERO => return,
            left => clock.doze(left),
        }
    }
}
