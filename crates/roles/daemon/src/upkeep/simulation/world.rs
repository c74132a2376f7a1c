//! A machine's enclaves, its server and its clock, as models that fail on demand.

use std::panic::resume_unwind;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use clock::{Clock, Reading};
use protocol::authenticator::Header;
use protocol::enclave::Status;
use protocol::provisioning::Denial;
use protocol::{Identity, Major, Refusal, Timestamp, wire};

use crate::upkeep::Keystore;
use crate::{Error, Result};

pub struct World(Mutex<State>);

pub struct State {
    pub rng: fastrand::Rng,
    pub identity: Identity,
    /// The true time.
    pub now: Timestamp,
    pub booted: Timestamp,
    pub faults: Faults,
    pub keys: Option<Status>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub no_server: bool,
    pub no_tpm: bool,
    /// Any call may fail, before or after it has had its effect.
    pub flaky: bool,
    /// The daemon may be killed around any call.
    pub kills: bool,
    /// Any call may take up to half a major period.
    pub stalls: bool,
    pub host_skew: i64,
    pub server_skew: i64,
}

/// What a killed daemon unwinds with.
pub struct Killed;

impl World {
    pub fn new(state: State) -> Self {
        Self(state.into())
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn call<T>(&self, effect: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.mishap()?;
        let outcome = effect(&mut self.state());
        self.mishap().and(outcome)
    }

    fn with_tpm<T>(&self, effect: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.call(|it| if it.faults.no_tpm { Err(Error::tpm("it is down")) } else { effect(it) })
    }

    fn mishap(&self) -> Result<()> {
        let mut state = self.state();
        let (Faults { kills, flaky, stalls, .. }, roll) = (state.faults, state.rng.u8(..100));
        let longest = if stalls && roll >= 95 { super::MAJOR / 2 } else { 1 };
        state.now = state.now.plus(state.rng.u64(..=longest));
        drop(state);
        match roll {
            0 if kills => resume_unwind(Box::new(Killed)),
            1..4 if flaky => Err(Error::EnclaveEnded),
            _ => Ok(()),
        }
    }
}

impl State {
    /// Whether the keystore opens what has `header`.
    pub fn opens(&self, header: &Header) -> bool {
        self.keys
            .as_ref()
            .is_some_and(|it| it.majors.contains(&header.major) && header.expires > it.horizon)
    }

    fn server_time(&mut self) -> Result<Timestamp> {
        let cause = std::io::ErrorKind::ConnectionRefused.into();
        // Of two replicas behind one address, only one has the wrong clock.
        let skew = if self.rng.u8(..4) == 0 { 0 } else { self.faults.server_skew };
        let time = skewed(self.now, skew);
        (!self.faults.no_server)
            .then_some(time)
            .ok_or(Error::ServerUnreachable { address: "".into(), cause })
    }

    fn rotate(&mut self, now: Timestamp) -> Result<Status> {
        let (calendar, absent) = (self.identity.calendar(), self.refused(Refusal::NotProvisioned));
        let keys = self.keys.as_mut().ok_or(absent)?;
        keys.horizon = keys.horizon.max(calendar.horizon(now));
        keys.majors.retain(|major| calendar.position(*major, keys.horizon).is_some());
        Ok(keys.clone())
    }

    fn refused(&self, refusal: Refusal) -> Error {
        Error::Refused { refusal, now: self.now }
    }
}

impl Keystore for World {
    fn status(&self) -> Result<Status> {
        self.rotate(Timestamp(0))
    }

    fn rotate(&self, now: Timestamp) -> Result<Status> {
        self.with_tpm(|it| it.rotate(now))
    }

    fn server_time(&self, _: &str) -> Result<Timestamp> {
        self.call(|it| it.server_time())
    }

    fn fetch(&self, _: &str, major: Major, latest: Timestamp) -> Result<Status> {
        let now = self.with_tpm(|it| {
            let (now, schedule) = (it.server_time()?, it.identity.manufacturer.schedule);
            if !(schedule.issued_from(major)..schedule.end(major)).contains(&now) || now > latest {
                return Err(it.refused(Refusal::Denied(Denial::WrongEpoch { now })));
            }
            let (identity, horizon) = (it.identity.clone(), Timestamp(0));
            it.keys.get_or_insert(Status { identity, horizon, majors: Vec::new(), tpm_writes: 0 });
            it.rotate(now).map(|_| now)
        })?;
        self.with_tpm(|it| {
            let majors = &mut it.keys.as_mut().unwrap().majors;
            majors.push(major);
            majors.sort();
            majors.dedup();
            it.rotate(now)
        })
    }

    fn reencrypt(&self, authenticator: &[u8], to: Major) -> Result<Vec<u8>> {
        let (header, rest): (Header, _) = wire::decode_prefix(authenticator).unwrap();
        let schedule = header.identity.manufacturer.schedule;
        assert!(header.major < to && schedule.start(to) < header.expires, "no enclave would");
        self.with_tpm(|it| match it.opens(&header) {
            true => Ok([&wire::encode(&Header { major: to, ..header }), rest].concat()),
            false => Err(it.refused(Refusal::Lapsed { at: schedule.end(header.major) })),
        })
    }

    fn refresh(&self) {}

    fn destroy(&self) -> Result<()> {
        unreachable!("only an operator starts over")
    }
}

impl Clock for World {
    fn reading(&self) -> Reading {
        let State { now, booted, faults, .. } = *self.state();
        let time = skewed(now, faults.host_skew);
        Reading { time, boot: booted.0.to_string(), uptime: now.since(booted) }
    }

    fn longest_sleep(&self) -> Duration {
        unreachable!("the simulation does not sleep")
    }
}

fn skewed(time: Timestamp, skew: i64) -> Timestamp {
    Timestamp(time.0.saturating_add_signed(skew))
}
