//! Asking the manufacturer's servers for a major epoch's key, or for the time.

use disk::Document;
use documents::Card;
use documents::time::show;
use failure::{Coded, Kind};
use launch::Host;
use protocol::enclave::{Request, Status};
use protocol::provisioning::{Denial, NEVER_ISSUED};
use protocol::{Major, Refusal, Timestamp};

use crate::enclaves::Enclaves;
use crate::{Error, Result, folder};

/// Installs the key, and writes the card that goes with it.
pub fn key(enclaves: &Enclaves, major: Major) -> Result<Status> {
    folder::check_keystore_has_room(&enclaves.host)?;
    let answer = ask_servers(enclaves, major);
    enclaves.refresh_readers();
    let (status, end) = (answer?, enclaves.manufacturer.schedule.end(major));
    if !status.majors.contains(&major) {
        return Err(Error::ErasedAhead { horizon: status.horizon, end });
    }
    tracing::info!(major = major.0, until = show(end), "provisioned");
    Card::new(&status.identity, enclaves.describe()?.cpu).save(&enclaves.host.join(Host::CARD))?;
    Ok(status)
}

/// A server's clock, if one can be reached. Asking changes nothing on either side.
pub fn server_time(enclaves: &Enclaves) -> Option<Timestamp> {
    match ask_servers(enclaves, NEVER_ISSUED).err()?.refusal()? {
        Refusal::Denied(Denial::WrongEpoch { now }) => Some(*now),
        _ => None,
    }
}

/// Tries each server, in a random order, until one answers.
fn ask_servers(enclaves: &Enclaves, major: Major) -> Result<Status> {
    let membership = folder::membership(&enclaves.host)?;
    let request = Request::Provision {
        provider: membership.provider(),
        pool: membership.pool,
        major,
        receipt_enclave: folder::receipt_enclave(&enclaves.host),
    };
    let another_may_do = |error: &Error| {
        error.code().kind() == Kind::Environment
            || error.refusal() == Some(&Refusal::Denied(Denial::NotDelegated))
    };
    let mut servers = enclaves.host.config.servers.clone();
    fastrand::shuffle(&mut servers);
    let mut outcome = Err(Error::NoServer);
    for address in servers {
        let carrier = enclaves.carrier.with_server(&address);
        outcome = carrier.and_then(|it| enclaves.ask_provisioning_through(it, &request));
        if !outcome.as_ref().is_err_and(another_may_do) {
            break;
        }
    }
    outcome
}
