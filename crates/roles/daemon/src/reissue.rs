//! A copy of a package with another authenticator.

use std::path::Path;
use std::sync::Arc;

use clock::Clock;
use disk::Access;
use documents::Card;
use encryptor::Package;
use launch::Host;
use launch::request::{Balance, Reencrypt};
use protocol::authenticator::{Authenticator, Header};

use crate::{Error, Result, ask};

/// The one field of an authenticator that is to change.
#[derive(Clone, Copy)]
pub enum Move<'a> {
    /// To the major epoch after its own, or to the present one if that is later.
    NextEpoch,
    /// From this balancer's pool to the machine of a card.
    ToMachine(&'a Card),
}

/// Has `host` move `package`, and writes the result to `output`, which may be the package's own path.
pub fn write(
    host: &Host,
    clock: Arc<dyn Clock>,
    package: &Package,
    to: Move,
    output: &Path,
) -> Result<Header> {
    let (Header { identity: from, major, .. }, authenticator) =
        (&package.header, package.authenticator.into());
    let moved = match to {
        Move::NextEpoch => {
            let to = major.next().max(from.manufacturer.schedule.major_at(clock.now()));
            ask(host, clock, Reencrypt { authenticator, to })?
        }
        Move::ToMachine(card) => {
            // The enclave changes only the CPU, so such a package would open nowhere.
            let to = card.identity_under(from.manufacturer)?;
            if (to.provider, to.firmware) != (from.provider, from.firmware) || card.pool.is_some() {
                return Err(Error::CannotMove);
            }
            ask(host, clock, Balance { authenticator, to: card.cpu })?
        }
    };
    let (_, Authenticator { header, .. }) =
        Authenticator::read(&moved).map_err(launch::Error::from)?;
    disk::write(output, Access::Public, |out| {
        Package::write_head(out, &moved)?;
        out.write_all(package.payload)
    })?;
    Ok(header)
}
