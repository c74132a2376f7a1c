//! A machine's HIBE keys, and what they may open.

use std::collections::BTreeMap;

use hibe::Tree;
use protocol::authenticator::{Authenticator, Body, Header};
use protocol::second_key::{Derive, SecondKey};
use protocol::{Identity, Major, Manufacturer, Refusal, Target, Timestamp};
use serde::{Deserialize, Serialize};

/// One identity's keys, from a horizon on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Keys {
    manufacturer: Manufacturer,
    identity: Identity,
    horizon: Timestamp,
    trees: BTreeMap<Major, Tree>,
}

impl Keys {
    pub(crate) fn empty(
        manufacturer: Manufacturer,
        identity: Identity,
        horizon: Timestamp,
    ) -> Self {
        Self { manufacturer, identity, horizon, trees: BTreeMap::new() }
    }

    /// The public parameters, as the server gave them.
    pub fn manufacturer(&self) -> &Manufacturer {
        &self.manufacturer
    }

    /// The identity that these keys were issued to.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Everything that expired by this time is erased.
    pub fn horizon(&self) -> Timestamp {
        self.horizon
    }

    /// The keys of each major epoch, in rising order.
    pub fn trees(&self) -> &BTreeMap<Major, Tree> {
        &self.trees
    }

    /// As [`Self::open_with`], with no second key.
    pub fn open(&self, authenticator: &[u8]) -> Result<(Header, Body), Refusal> {
        self.open_with(authenticator, &|_| None).map(|(header, body, _)| (header, body))
    }

    /// Decrypts an authenticator, if it is for this identity and has not expired. Gives its second key too.
    ///
    /// The comparisons of identity only name the cause: a key for another identity does not decrypt.
    pub fn open_with(
        &self,
        authenticator: &[u8],
        derive: Derive,
    ) -> Result<(Header, Body, Option<SecondKey>), Refusal> {
        let authenticator = Authenticator::parse(authenticator).ok_or(Refusal::Malformed)?;
        let (header, ours) = (&authenticator.header, &self.identity);
        let theirs = &header.identity;
        let any_machine =
            theirs.target == Target::AnyMachine && matches!(ours.target, Target::Machine(_));
        if theirs.manufacturer != ours.manufacturer {
            return Err(Refusal::OtherManufacturer);
        }
        if theirs.provider != ours.provider {
            return Err(Refusal::OtherProvider);
        }
        if theirs.target != ours.target && !any_machine {
            return Err(Refusal::OtherTarget);
        }
        if theirs.firmware != ours.firmware {
            return Err(Refusal::OtherFirmware {
                package: theirs.firmware,
                machine: ours.firmware,
            });
        }
        // A carry leaf can outlast the expiry by the grace, so erasure alone is not enough.
        if header.expires <= self.horizon {
            return Err(Refusal::Expired { at: header.expires });
        }
        let schedule = ours.manufacturer.schedule;
        let (body, second_key) = match self.trees.get(&header.major) {
            Some(tree) => authenticator.open_with(&self.manufacturer.params, tree, derive)?,
            None if self.trees.keys().any(|held| *held > header.major)
                || schedule.end(header.major) <= self.horizon =>
            {
                return Err(Refusal::Lapsed { at: schedule.end(header.major) });
            }
            None => return Err(Refusal::NoKey { from: schedule.start(header.major) }),
        };
        Ok((authenticator.header, body, second_key))
    }

    /// Erases all that has expired by `horizon`, which never moves back.
    pub(crate) fn advance(&mut self, horizon: Timestamp) -> Result<(), Refusal> {
        self.horizon = self.horizon.max(horizon);
        let calendar = self.identity.calendar();
        for (major, mut tree) in std::mem::take(&mut self.trees) {
            if let Some(position) = calendar.position(major, self.horizon) {
                tree.advance(&self.manufacturer.params, position).map_err(|_| Refusal::Cpu)?;
                self.trees.insert(major, tree);
            }
        }
        Ok(())
    }

    /// Takes a major epoch's keys, less those that this machine has already passed.
    pub(crate) fn install(&mut self, major: Major, tree: Tree) -> Result<(), Refusal> {
        self.trees.insert(major, tree);
        self.advance(self.horizon)
    }
}
