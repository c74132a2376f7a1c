//! Erasing a delegation's keys as their epochs end, so that a later thief does not get them.

use std::sync::Weak;
use std::time::Duration;

use clock::Reading;
use manufacturer::Folder;
use protocol::Major;

use super::Service;

/// How many seconds the clock may gain on the uptime between two looks.
const TOLERANCE: u64 = 300;
/// How many seconds a doubtful clock must stand before keys are erased by it.
const PROBATION: u64 = 3600;
/// The seconds after a failure until the next attempt.
const RETRY: u64 = 60;

/// Runs until the service has stopped. A stop at any point is mended at the next start.
pub fn run(service: &Weak<Service>, folder: &Folder) {
    let (mut last, mut erased, mut not_before) = (None::<Reading>, None, 0);
    while let Some(service) = service.upgrade() {
        let now = service.clock.reading();
        let present = folder.manufacturer.schedule.major_at(now.time);
        let doubtful = match last.replace(now.clone()) {
            Some(last) => has_jumped(&last, &now),
            None => has_run_out(service.keys.blocking_read().end(), present),
        };
        if doubtful {
            tracing::warn!("the clock may be ahead, so no key is erased for an hour");
            not_before = now.uptime + PROBATION;
        }
        if now.uptime >= not_before && erased < Some(present) {
            service.keys.blocking_write().forget_before(present);
            match folder.erase_before(present) {
                Ok(had_any) => {
                    if had_any {
                        tracing::info!(before = present.0, "erased the keys of ended epochs");
                    }
                    erased = Some(present);
                }
                Err(error) => {
                    tracing::warn!(%error, "the keys of ended epochs may still be in the folder");
                    not_before = now.uptime + RETRY;
                }
            }
            service.metrics.erasure_failing.set((erased != Some(present)).into());
        }
        std::thread::sleep(service.clock.longest_sleep().min(Duration::from_secs(1)));
    }
}

fn has_jumped(last: &Reading, now: &Reading) -> bool {
    now.time.since(last.time) > now.uptime.saturating_sub(last.uptime) + TOLERANCE
}

/// A clock that starts past the whole delegation would erase all of it.
fn has_run_out(end: Option<Major>, present: Major) -> bool {
    end.is_some_and(|end| present >= end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_starts_past_the_last_epoch_is_doubted() {
        let doubted = [4, 5, 6].map(|present| has_run_out(Some(Major(5)), Major(present)));
        assert_eq!(doubted, [false, true, true]);
    }
}
