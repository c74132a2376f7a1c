//! Erasing a delegation's keys as their epochs end, so that a later thief does not get them.

use std::sync::Weak;
use std::time::Duration;

use clock::Reading;
use manufacturer::Folder;

use super::Service;

/// How many seconds the clock may gain on the uptime between two looks.
const TOLERANCE: u64 = 300;
/// How many seconds a clock that has jumped must stand before keys are erased by it.
const PROBATION: u64 = 3600;
/// The seconds after a failure until the next attempt.
const RETRY: u64 = 60;

/// Runs until the service has stopped. A stop at any point is mended at the next start.
pub fn run(service: &Weak<Service>, folder: &Folder) {
    let (mut last, mut erased, mut not_before) = (None::<Reading>, None, 0);
    while let Some(service) = service.upgrade() {
        let now = service.clock.reading();
        if last.replace(now.clone()).is_some_and(|last| has_jumped(&last, &now)) {
            tracing::warn!("the clock has jumped ahead, so no key is erased for an hour");
            not_before = now.uptime + PROBATION;
        }
        let present = folder.manufacturer.schedule.major_at(now.time);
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
