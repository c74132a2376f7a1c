//! Sealing an authenticator's body again, for a later epoch or for one machine.
//!
//! The parameters are the keystore's, and the identity is one that these keys
//! have just opened. The host chooses only the one field that changes.

use protocol::authenticator::Authenticator;
use protocol::second_key::Derive;
use protocol::{CpuId, Major, Refusal, Target};

use crate::Keys;

impl Keys {
    /// As [`Self::reencrypt_with`], with no second key.
    pub fn reencrypt(&self, authenticator: &[u8], to: Major) -> Result<Vec<u8>, Refusal> {
        self.reencrypt_with(authenticator, to, &|_| None)
    }

    /// Moves an authenticator to the later major epoch `to`, if it has not expired by then.
    /// It keeps the second key that its developer chose.
    pub fn reencrypt_with(
        &self,
        authenticator: &[u8],
        to: Major,
        derive: Derive,
    ) -> Result<Vec<u8>, Refusal> {
        let (mut header, body, second_key) = self.open_with(authenticator, derive)?;
        // An earlier epoch's keys may be in a thief's hands.
        if to <= header.major {
            return Err(Refusal::Malformed);
        }
        if header.expires <= self.manufacturer().schedule.start(to) {
            return Err(Refusal::BeyondExpiry { at: header.expires });
        }
        header.major = to;
        Authenticator::seal_with(&self.manufacturer().params, &header, &body, second_key.as_ref())
    }

    /// Moves an authenticator from this pool to the machine `to`, from where it cannot move again.
    pub fn balance(&self, authenticator: &[u8], to: CpuId) -> Result<Vec<u8>, Refusal> {
        // Packing for a pool is the developer's consent to be moved. Packing for a machine is not.
        if self.identity().target.pool().is_none() {
            return Err(Refusal::WrongRole);
        }
        let (mut header, body) = self.open(authenticator)?;
        header.identity.target = Target::Machine(to);
        Authenticator::seal(&self.manufacturer().params, &header, &body)
    }
}
