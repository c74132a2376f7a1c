//! Keeping a machine's keys current: rotating them, and fetching those of each major epoch.

use std::sync::{Arc, Mutex, MutexGuard};

use disk::Document;
use documents::time::show;
use launch::request::{Report, Trust};
use launch::{Host, Problem};
use protocol::enclave::{File, Request, Status};
use protocol::{Refusal, Timestamp};

use crate::enclaves::{Enclaves, Reader};
use crate::jump::TOLERANCE;
use crate::{Error, Jump, Result, fetch, folder, stored};

/// Lets one change to the keystore run at a time, and remembers how the last one went.
pub struct Upkeep {
    enclaves: Arc<Enclaves>,
    turn: Mutex<()>,
    seen: Mutex<Seen>,
}

/// What can be told of a machine without touching an enclave or the TPM.
#[derive(Clone, Default)]
pub(crate) struct Seen {
    pub keys: Option<Status>,
    pub problem: Option<Problem>,
    /// A stored package that could not be re-encrypted. That does not hold erasure up.
    pub renewal: Option<Problem>,
    pub failures: u64,
}

/// While this is held, nothing else changes the keystore.
pub(crate) struct Turn<'a> {
    pub enclaves: &'a Enclaves,
    seen: &'a Mutex<Seen>,
    _guard: MutexGuard<'a, ()>,
}

#[derive(Clone, Copy)]
enum Fetch {
    Always,
    Missing { delay: u64 },
}

impl Upkeep {
    pub(crate) fn new(enclaves: Arc<Enclaves>) -> Self {
        Self { enclaves, turn: Mutex::default(), seen: Mutex::default() }
    }

    /// Reads the keystore, and changes no key.
    pub fn report(&self) -> Result<Report> {
        let keys = self.turn().keys()?;
        let absent = keys.as_ref().err().map(|why| self.enclaves.explain(why.clone()).to_problem());
        let Seen { problem, renewal, .. } = self.seen();
        Ok(Report::new(self.enclaves.describe()?.cpu, keys.ok(), problem.or(absent).or(renewal)))
    }

    /// Erases what has expired.
    pub fn rotate(&self, trust: Trust) -> Result<Status> {
        let turn = self.turn();
        let keys = turn.keys()?.map_err(|why| self.enclaves.explain(why))?;
        let now = turn.time(trust)??;
        self.remember(turn.rotate_to(keys, now))
    }

    /// As [`Self::keep_current`], but fetches the present epoch's key even if the machine has it.
    pub fn provision(&self) -> Result<Status> {
        self.remember(self.turn().catch_up(Fetch::Always))
    }

    /// Destroys the keystore, as any host can, and provisions from the server's clock.
    pub fn start_over(&self) -> Result<Status> {
        let (turn, Enclaves { host, carrier, .. }) = (self.turn(), &*self.enclaves);
        folder::check_keystore_has_room(host)?;
        let size = keystore::RECORD_SIZE as u16;
        let remove = |handle| carrier.with_tpm(|tpm| tpm::Index { handle, size }.remove(tpm));
        keystore::INDEXES.into_iter().try_for_each(remove).map_err(Error::tpm)?;
        // It names the TPM, which may have been replaced.
        let _ = std::fs::remove_file(folder::keystore_path(host, File::Anchor));
        self.remember(turn.catch_up(Fetch::Always))
    }

    /// Rotates, then fetches any key that is missing. The next epoch's is due `delay`
    /// seconds after the server starts to issue it, so that a fleet does not call at once.
    pub fn keep_current(&self, delay: u64) -> Result<Status> {
        self.remember(self.turn().catch_up(Fetch::Missing { delay }))
    }

    pub(crate) fn turn(&self) -> Turn<'_> {
        Turn { enclaves: &self.enclaves, seen: &self.seen, _guard: self.turn.lock().unwrap() }
    }

    pub(crate) fn seen(&self) -> Seen {
        self.seen.lock().unwrap().clone()
    }

    fn remember(&self, outcome: Result<Status>) -> Result<Status> {
        let mut seen = self.seen.lock().unwrap();
        seen.problem = outcome.as_ref().err().map(Error::to_problem);
        match &outcome {
            Ok(keys) => seen.keys = Some(keys.clone()),
            Err(_) => seen.failures += 1,
        }
        outcome
    }
}

impl Turn<'_> {
    /// Asks a reader, and settles the keystore first if a change to it was cut off.
    pub fn ask(&self, reader: Reader, request: &Request) -> Result<Vec<u8>> {
        self.enclaves.carrier.take_trouble();
        let mut outcome = self.enclaves.reader(reader)?.ask(request)?;
        if outcome == Err(Refusal::Unsettled) && self.keys()?.is_ok() {
            outcome = self.enclaves.reader(reader)?.ask(request)?;
        }
        outcome.map_err(|refusal| self.enclaves.explain(refusal))
    }

    /// An epoch may end while its key is being asked for. The next is then the one to get.
    fn catch_up(&self, fetch: Fetch) -> Result<Status> {
        let epoch = || self.enclaves.manufacturer.schedule.major_at(self.enclaves.clock.now());
        let (before, outcome) = (epoch(), self.catch_up_once(fetch));
        if epoch() == before { outcome } else { self.catch_up_once(fetch) }
    }

    fn catch_up_once(&self, fetch: Fetch) -> Result<Status> {
        let time = self.time(Trust::Uptime)?;
        let now = time.as_ref().map_or_else(|jump| jump.certain, |now| *now);
        let status = match self.keys()? {
            Ok(keys) => self.top_up(Some(self.rotate_to(keys, now)?), now, fetch),
            Err(Refusal::FirmwareChanged) => {
                tracing::warn!("the firmware changed, so this machine needs new keys");
                self.top_up(None, now, fetch).map_err(|why| Error::AfterFirmwareChange(why.into()))
            }
            Err(_) => self.top_up(None, now, fetch),
        };
        time.map_err(Error::from).and(status)
    }

    /// The clock, unless it has jumped and neither the operator nor the server vouches for it.
    fn time(&self, trust: Trust) -> Result<Result<Timestamp, Jump>> {
        let Enclaves { host, manufacturer, clock, .. } = self.enclaves;
        let reading = clock.reading();
        if let Some(jump) = Jump::find(host, &reading, manufacturer.schedule.major)
            && trust != Trust::Clock
            && fetch::server_time(self.enclaves)
                .is_none_or(|theirs| reading.time > theirs.plus(TOLERANCE))
        {
            return Ok(Err(jump));
        }
        reading.save(&host.join(Host::CLOCK))?;
        Ok(Ok(reading.time))
    }

    /// The keystore's state, once any change that was cut off is settled; or why there is none.
    fn keys(&self) -> Result<Result<Status, Refusal>> {
        let keys = match self.enclaves.ask_provisioning(&Request::STATUS) {
            Ok(status) => Ok(status),
            Err(Error::Refused {
                refusal: absent @ (Refusal::NotProvisioned | Refusal::FirmwareChanged),
                ..
            }) => Err(absent),
            Err(error) => return Err(error),
        };
        self.seen.lock().unwrap().keys = keys.clone().ok();
        Ok(keys)
    }

    /// Stored packages go first, while their keys are still there.
    fn rotate_to(&self, keys: Status, now: Timestamp) -> Result<Status> {
        self.renew_stored(&keys, now);
        if keys.identity.calendar().horizon(now) <= keys.horizon {
            // Reading the keystore may have finished a rotation that was cut off.
            self.enclaves.refresh_readers();
            return Ok(keys);
        }
        folder::check_keystore_has_room(&self.enclaves.host)?;
        let rotated = self.enclaves.ask_provisioning::<Status>(&Request::Rotate { now });
        self.enclaves.refresh_readers();
        rotated.inspect(|status| tracing::info!(erased_until = show(status.horizon), "rotated"))
    }

    fn top_up(&self, keys: Option<Status>, now: Timestamp, fetch: Fetch) -> Result<Status> {
        let Enclaves { host, manufacturer, .. } = self.enclaves;
        let schedule = manufacturer.schedule;
        let (present, membership) = (schedule.major_at(now), folder::membership(host)?);
        let usable = |keys: &Status| {
            keys.identity.provider == membership.provider()
                && keys.identity.target.pool() == membership.pool.as_ref()
                && keys.majors.contains(&present)
        };
        let (keys, delay) = match fetch {
            Fetch::Always => (None, 0),
            Fetch::Missing { delay } => (keys.filter(usable), delay),
        };
        let mut keys = keys.map_or_else(|| fetch::key(self.enclaves, present), Ok)?;
        let next = present.next();
        if now >= schedule.issued_from(next).plus(delay) && !keys.majors.contains(&next) {
            // The enclave erases by the server's clock, and ours may be behind.
            if let Some(theirs) =
                stored::any(host).then(|| fetch::server_time(self.enclaves)).flatten()
            {
                self.renew_stored(&keys, theirs);
            }
            keys = fetch::key(self.enclaves, next)?;
            // A new firmware level makes a new identity, which has no key for the present yet.
            if !keys.majors.contains(&present) {
                keys = fetch::key(self.enclaves, present)?;
            }
            self.renew_stored(&keys, now);
        }
        Ok(keys)
    }

    fn renew_stored(&self, keys: &Status, now: Timestamp) {
        let renewal = stored::renew_all(self, keys, now).err().map(|error| error.to_problem());
        self.seen.lock().unwrap().renewal = renewal;
    }
}
