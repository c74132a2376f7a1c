//! The card that a machine writes whenever it has fetched a key.

use disk::Document;
use documents::Card;
use launch::Host;
use protocol::Identity;
use protocol::second_key::{Certified, SecondKey};
use receipt::SecondKeyCertificate;

use crate::Result;
use crate::enclaves::Enclaves;

/// What a fetch gave for the card.
pub enum Gained {
    Key(Box<Certified>),
    /// As on a balancer, or from a server of the first release.
    Nothing,
    /// The first release's enclaves open nothing that has a second key.
    OldEnclaves,
}

impl Enclaves {
    /// Leaves the card as it is if its second key is still the right one, whatever epoch certified that.
    pub(crate) fn write_card(&self, identity: &Identity, gained: Gained) -> Result<()> {
        let (cpu, path) = (self.cpu_id()?, self.host.join(Host::CARD));
        let (bare, present) = (Card::new(identity, cpu), self.host.card(identity, cpu));
        let card = match (gained, self.second_key_in(&present, identity)) {
            (Gained::Key(new), Some(old)) if old.public == new.public => present,
            (Gained::Key(new), _) => bare.with_second_key(Some(*new)),
            // One replica may lag behind the others.
            (Gained::Nothing, Some(old)) if old.svn == self.describe()?.svn => present,
            _ if bare.pool.is_some() => bare,
            (Gained::Nothing, _) => {
                tracing::warn!(
                    "the card has no second key, since the server is too old to certify one"
                );
                bare
            }
            (Gained::OldEnclaves, _) => {
                tracing::warn!(
                    "the card has no second key, since the enclaves are too old; install this release's"
                );
                bare
            }
        };
        if !Card::load(&path).is_ok_and(|written| written == card) {
            card.save(&path)?;
        }
        Ok(())
    }

    fn second_key_in(&self, card: &Card, identity: &Identity) -> Option<SecondKey> {
        let root = self.manufacturer.certifying_key;
        SecondKeyCertificate::check(&card.ml_kem_certificate, root, identity, card.ml_kem_key?)
    }
}
