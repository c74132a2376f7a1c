//! Keeping a machine's keys current: rotating them, and fetching those of each major epoch.

use std::sync::{Mutex, MutexGuard};

use files::time::{now, show};
use files::{Document, Failure, Result};
use protocol::enclave::{File, Request, Status};
use protocol::provisioning::Denial;
use protocol::{CpuId, Major, Refusal, Timestamp};
use serde::{Deserialize, Serialize};

use crate::clock::{Jump, TOLERANCE};
use crate::{ClockRecord, Folder, Machine, Trust, explain};

/// Lets one change to the keystore run at a time, and remembers how the last one went.
#[derive(Default)]
pub struct Upkeep {
    turn: Mutex<()>,
    problem: Mutex<Option<Failure>>,
    /// A stored package that could not be re-encrypted. That does not hold erasure up.
    pub renewal: Mutex<Option<Failure>>,
}

/// A machine's state, for its operator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// The CPU.
    pub cpu: CpuId,
    /// The keystore, if there is one.
    pub keys: Option<Status>,
    /// What last went wrong in keeping it current, unless that has since succeeded.
    pub problem: Option<Failure>,
}

#[derive(Clone, Copy)]
enum Fetch {
    Always,
    Missing { delay: u64 },
}

/// While this is held, nothing else changes the keystore.
pub struct Turn<'a> {
    _guard: MutexGuard<'a, ()>,
}

impl Upkeep {
    pub fn turn(&self) -> Turn<'_> {
        Turn { _guard: self.turn.lock().unwrap() }
    }
}

impl Report {
    /// When the last key runs out, if the machine has one for the present.
    pub fn keys_until(&self) -> Option<Timestamp> {
        self.keys.as_ref().and_then(keys_until)
    }
}

pub fn keys_until(Status { identity, majors, .. }: &Status) -> Option<Timestamp> {
    let schedule = identity.manufacturer.schedule;
    let last = majors.last().filter(|_| majors.contains(&schedule.major_at(now())));
    last.map(|last| schedule.end(*last))
}

impl Machine {
    /// Reads the keystore, and changes no key.
    pub fn report(&self) -> Result<Report> {
        let keys = self.keys(&self.upkeep.turn())?;
        let absent = keys.as_ref().err().map(|why| explain::refusal(why.clone(), None));
        let problem = self.upkeep.problem.lock().unwrap().clone().or(absent);
        let problem = problem.or(self.upkeep.renewal.lock().unwrap().clone());
        Ok(Report { cpu: self.describe()?.cpu, keys: keys.ok(), problem })
    }

    /// Erases what has expired.
    pub fn rotate(&self, trust: Trust) -> Result<Status> {
        let turn = self.upkeep.turn();
        let keys = self.keys(&turn)?.map_err(|why| explain::refusal(why, None))?;
        let now = self.time(trust)?.map_err(|jump| jump.failure)?;
        self.remember(self.rotate_to(keys, now, &turn))
    }

    /// As [`Self::keep_current`], but fetches the present epoch's key even if the machine has it.
    pub fn provision(&self) -> Result<Status> {
        self.remember(self.catch_up(Fetch::Always, &self.upkeep.turn()))
    }

    /// Destroys the keystore, as any host can, and provisions from the server's clock.
    pub fn start_over(&self) -> Result<Status> {
        let turn = self.upkeep.turn();
        self.folder.check_keystore_has_room()?;
        let remove = |index| self.carrier.with_tpm(|tpm| tpm::remove(tpm, index));
        keystore::INDEXES.into_iter().try_for_each(remove).map_err(Failure::environment)?;
        // It names the TPM, which may have been replaced.
        let _ = std::fs::remove_file(self.folder.keystore_path(File::Anchor));
        self.remember(self.catch_up(Fetch::Always, &turn))
    }

    /// Rotates, then fetches any key that is missing. The next epoch's is due `delay`
    /// seconds after the server starts to issue it, so that a fleet does not call at once.
    pub fn keep_current(&self, delay: u64) -> Result<Status> {
        self.remember(self.catch_up(Fetch::Missing { delay }, &self.upkeep.turn()))
    }

    fn remember(&self, outcome: Result<Status>) -> Result<Status> {
        *self.upkeep.problem.lock().unwrap() = outcome.as_ref().err().cloned();
        match &outcome {
            Ok(keys) => *self.metrics.keys.lock().unwrap() = Some(keys.clone()),
            Err(_) => _ = self.metrics.upkeep_failures.inc(),
        }
        outcome
    }

    /// An epoch may end while its key is being asked for. The next is then the one to get.
    fn catch_up(&self, fetch: Fetch, turn: &Turn) -> Result<Status> {
        let epoch = || self.manufacturer.schedule.major_at(now());
        let (before, outcome) = (epoch(), self.catch_up_once(fetch, turn));
        if epoch() == before { outcome } else { self.catch_up_once(fetch, turn) }
    }

    fn catch_up_once(&self, fetch: Fetch, turn: &Turn) -> Result<Status> {
        const CHANGED: &str = "the firmware changed, so this machine needs new keys";
        let time = self.time(Trust::Uptime)?;
        let now = time.as_ref().map_or_else(|jump| jump.certain, |now| *now);
        let status = match self.keys(turn)? {
            Ok(keys) => self.top_up(Some(self.rotate_to(keys, now, turn)?), now, fetch, turn),
            Err(Refusal::FirmwareChanged) => {
                tracing::warn!("{CHANGED}");
                let fetched = self.top_up(None, now, fetch, turn);
                fetched.map_err(|why| Failure::new(why.kind, format!("{CHANGED}, but {why}")))
            }
            Err(_) => self.top_up(None, now, fetch, turn),
        };
        time.map_err(|jump| jump.failure).and(status)
    }

    /// The clock, unless it has jumped and neither the operator nor the server vouches for it.
    fn time(&self, trust: Trust) -> Result<Result<Timestamp, Jump>> {
        let clock = ClockRecord::take();
        if let Some(jump) = clock.jump(&self.folder, self.manufacturer.schedule.major)
            && trust != Trust::Clock
            && self.server_time().is_none_or(|theirs| clock.time > theirs.plus(TOLERANCE))
        {
            return Ok(Err(jump));
        }
        clock.save(&self.folder.join(Folder::CLOCK))?;
        Ok(Ok(clock.time))
    }

    /// The server gives its time when it refuses an epoch. That changes nothing on either side.
    fn server_time(&self) -> Option<Timestamp> {
        match self.ask_server(Major(u32::MAX)) {
            Ok(Err((Refusal::Denied(Denial::WrongEpoch { now }), _))) => Some(now),
            _ => None,
        }
    }

    /// The keystore's state, once any change that was cut off is settled; or why there is none.
    pub(crate) fn keys(&self, _: &Turn) -> Result<Result<Status, Refusal>> {
        let keys = match self
            .ask_provisioning(self.carrier.share(), &Request::Rotate { now: Timestamp(0) })?
        {
            Ok(status) => Ok(status),
            Err((why @ (Refusal::NotProvisioned | Refusal::FirmwareChanged), _)) => Err(why),
            Err((_, failure)) => return Err(failure),
        };
        *self.metrics.keys.lock().unwrap() = keys.clone().ok();
        Ok(keys)
    }

    /// Stored packages go first, while their keys are still there.
    fn rotate_to(&self, keys: Status, now: Timestamp, turn: &Turn) -> Result<Status> {
        self.renew_stored(&keys, now, turn);
        if keys.identity.calendar().horizon(now) <= keys.horizon {
            // Reading the keystore may have finished a rotation that was cut off.
            self.refresh_readers();
            return Ok(keys);
        }
        self.folder.check_keystore_has_room()?;
        let rotated =
            self.ask_provisioning::<Status>(self.carrier.share(), &Request::Rotate { now });
        self.refresh_readers();
        let status = rotated?.map_err(|(_, failure)| failure)?;
        tracing::info!(erased_until = show(status.horizon), "rotated");
        Ok(status)
    }

    fn top_up(
        &self,
        keys: Option<Status>,
        now: Timestamp,
        fetch: Fetch,
        turn: &Turn,
    ) -> Result<Status> {
        let schedule = self.manufacturer.schedule;
        let (present, membership) = (schedule.major_at(now), self.membership()?);
        let usable = |keys: &Status| {
            keys.identity.provider == membership.provider()
                && keys.identity.target.pool() == membership.pool.as_ref()
                && keys.majors.contains(&present)
        };
        let (keys, delay) = match fetch {
            Fetch::Always => (None, 0),
            Fetch::Missing { delay } => (keys.filter(usable), delay),
        };
        let mut keys = keys.map_or_else(|| self.fetch(present), Ok)?;
        let next = present.next();
        if now >= schedule.issued_from(next).plus(delay) && !keys.majors.contains(&next) {
            // The enclave erases by the server's clock, and ours may be behind.
            if let Some(theirs) = self.has_stored().then(|| self.server_time()).flatten() {
                self.renew_stored(&keys, theirs, turn);
            }
            keys = self.fetch(next)?;
            // A new firmware level makes a new identity, which has no key for the present yet.
            if !keys.majors.contains(&present) {
                keys = self.fetch(present)?;
            }
            self.renew_stored(&keys, now, turn);
        }
        Ok(keys)
    }
}
