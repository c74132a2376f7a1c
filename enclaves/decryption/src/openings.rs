//! Authenticators that were opened while their packages load.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use keystore::Keys;
use protocol::authenticator::Body;
use protocol::{Refusal, Target};
use unlock::attestation::Caller;
use unlock::exchange::Ephemeral;
use unlock::message::request_digest;

/// Past this, the oldest goes, and its launch opens its authenticator again.
const MOST: usize = 256;

/// All of an answer that does not depend on who asks. It serves one hello.
pub struct Opening {
    pub body: Body,
    pub ephemeral: Ephemeral,
    request: [u8; 32],
    keys: Weak<Keys>,
    /// Of the receipt and function enclaves, which count on a read of the TPM after each order.
    not_for: [[u8; 32]; 2],
}

/// Each is in a box, so that moving it leaves no copy in the list.
#[derive(Default)]
#[allow(clippy::vec_box)]
pub struct Openings(Mutex<Vec<Box<Opening>>>);

impl Opening {
    pub fn new(keys: &Arc<Keys>, authenticator: &[u8]) -> Result<Box<Self>, Refusal> {
        // Many balancers share a pool's key, so it may move packages but never launch them.
        if !matches!(keys.identity().target, Target::Machine(_)) {
            return Err(Refusal::WrongRole);
        }
        Ok(Box::new(Self {
            body: keys.open_with(authenticator, &runtime::second_key)?.1,
            ephemeral: Ephemeral::new().map_err(|_| Refusal::Cpu)?,
            request: request_digest(authenticator),
            keys: Arc::downgrade(keys),
            not_for: [keys.manufacturer().mrsigner.0, keys.manufacturer().function_mrsigner.0],
        }))
    }
}

impl Openings {
    pub fn keep(&self, opening: Box<Opening>) {
        let mut all = self.lock();
        if all.len() == MOST {
            all.remove(0);
        }
        all.push(opening);
    }

    pub fn take(&self, request: &[u8; 32], caller: &Caller) -> Option<Box<Opening>> {
        let mut all = self.lock();
        let opening = all.iter().position(|it| it.request == *request).map(|at| all.remove(at));
        opening.filter(|it| !it.not_for.contains(&caller.report().mrsigner))
    }

    /// Drops those whose keys have been rotated away.
    pub fn sweep(&self) {
        self.lock().retain(|it| it.keys.strong_count() > 0);
    }

    #[allow(clippy::vec_box)]
    fn lock(&self) -> MutexGuard<'_, Vec<Box<Opening>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
