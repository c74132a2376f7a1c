//! How many callers the daemon takes, from the descriptors that rotation does not need.

use launch::Host;
use protocol::Silicon;

use crate::functions;
use crate::{Error, Result};

/// For the listeners, the administrators, the enclaves, and a change to the keystore.
const RESERVED: usize = 80;
/// A caller's connection, and a file that its request opens.
const PER_CALLER: usize = 2;
const FEWEST_CALLERS: usize = 16;

/// Served at once on `admin.sock`, whatever the limit.
pub const ADMINISTRATORS: usize = 8;
const LAUNCHERS: usize = 128;
const PER_ENDPOINT: usize = 256;
const WAITING: usize = 1024;

pub struct Places {
    /// Served at once on `daemon.sock`.
    pub launchers: usize,
    /// Further callers there, who are told that the daemon is alive.
    pub waiting: usize,
    /// Connections to each HTTP endpoint.
    pub per_endpoint: usize,
}

impl Places {
    /// Shares out `limit` descriptors.
    pub fn within(limit: usize, host: &Host) -> Result<Self> {
        let addresses = [&host.config.functions.http, &host.config.metrics];
        let endpoints = addresses.iter().filter(|address| !address.is_empty()).count();
        // The driver takes one for each enclave.
        let busy = if host.silicon() == Silicon::Hardware { functions::capacity() } else { 0 };
        let needed = RESERVED + busy + FEWEST_CALLERS * PER_CALLER;
        if limit < needed {
            return Err(Error::TooFewDescriptors { limit, needed });
        }
        let (spare, wanted) = (limit - RESERVED - busy, LAUNCHERS + endpoints * PER_ENDPOINT);
        let callers = wanted.min(spare / PER_CALLER);
        if callers < wanted {
            tracing::warn!(limit, "few callers are served at once; raise the limit on open files");
        }
        Ok(Self {
            launchers: LAUNCHERS * callers / wanted,
            waiting: WAITING.min(spare - callers * PER_CALLER),
            per_endpoint: PER_ENDPOINT * callers / wanted,
        })
    }
}
