//! The signer, which approves each key that one of the provider's machines is to get.
//!
//! A request carries an HMAC under the machine's token. Nothing in the exchange
//! is secret, and a signature is good for one connection to the server, so it needs no TLS.

use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use disk::{Document, Secret};
use hmac::{Hmac, KeyInit, Mac};
use p256::ecdsa::Signature;
use p256::ecdsa::signature::Signer;
use protocol::provisioning::Statement;
use protocol::wire::Codec;
use protocol::{
    Bytes, CpuId, Firmware, Identity, Major, ManufacturerId, Provider, Schedule, Silicon, Target,
    Timestamp,
};
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::{Entry, Inventory};

const WIRE: Codec = Codec(format::APPROVAL);
/// Requests are served this many at a time.
const WORKERS: usize = 64;
/// Descriptors for all but the workers, each of which has a connection and reads a file.
const RESERVED: usize = 16;
/// A caller has this long to send its request, of at most this many bytes.
const REQUEST_TIME: Duration = Duration::from_secs(2);
const REQUEST_SIZE: usize = 1024;
const ANSWER_TIME: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Request {
    statement: Statement,
    tag: [u8; 32],
}

/// Why the signer does not sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Declined {
    /// The CPU is not in the inventory, or the token is not its own.
    Unknown,
    /// The identity is not this provider's, or not the one of the CPU's role.
    OtherIdentity,
}

/// Asks the signer at the other end of `stream`.
pub fn ask(
    mut stream: TcpStream,
    token: &Secret,
    statement: Statement,
) -> io::Result<Result<Vec<u8>, Declined>> {
    let tag = tag(token, &statement).finalize().into_bytes().into();
    WIRE.send(&mut stream, &Request { statement, tag })?;
    Ok(WIRE.receive(&mut Until(&stream, Instant::now() + ANSWER_TIME), REQUEST_SIZE)?.1)
}

/// Checks that the signer at the other end of `stream` is serving: it declines a CPU of all zeros.
pub fn probe(stream: TcpStream, provider: Provider) -> io::Result<()> {
    let (cpu, fingerprint) = (CpuId(Bytes([0; 16])), Bytes([0; 32]));
    let schedule = Schedule { origin: Timestamp(0), major: provider.minor };
    let manufacturer = ManufacturerId { fingerprint, silicon: Silicon::Emulated, schedule };
    let identity =
        Identity { manufacturer, provider, firmware: Firmware(1), target: Target::Machine(cpu) };
    let statement = Statement { nonce: [0; 32], cpu, identity, major: Major(0) };
    ask(stream, &Secret::generate(), statement).map(drop)
}

impl Inventory {
    /// Runs the signer for ever. The inventory is read for each request, so a change needs no restart.
    pub fn serve(&self, listener: &TcpListener) {
        let workers = (patience::descriptors().saturating_sub(RESERVED) / 2).clamp(1, WORKERS);
        thread::scope(|scope| {
            for _ in 0..workers {
                scope.spawn(|| {
                    for stream in patience::callers(listener.incoming()) {
                        if let Err(error) = self.answer(stream) {
                            tracing::debug!(%error, "a request broke off");
                        }
                    }
                });
            }
        });
    }

    fn answer(&self, mut stream: TcpStream) -> io::Result<()> {
        let mut timed = Until(&stream, Instant::now() + REQUEST_TIME);
        let (version, request): (_, Request) = WIRE.receive(&mut timed, REQUEST_SIZE)?;
        let outcome = self.approve(&request);
        let Statement { cpu, identity, major, .. } = &request.statement;
        match &outcome {
            Ok(_) => tracing::info!(%cpu, target = %identity.target, major = major.0, "approved"),
            Err(reason) => tracing::warn!(%cpu, target = %identity.target, ?reason, "declined"),
        }
        WIRE.at(version).send(&mut stream, &outcome)
    }

    fn approve(&self, request: &Request) -> Result<Vec<u8>, Declined> {
        let Request { statement, tag: claimed } = request;
        let entry = Entry::load(&self.entry_path(statement.cpu)).map_err(|_| Declined::Unknown)?;
        tag(&entry.token, statement).verify_slice(claimed).map_err(|_| Declined::Unknown)?;
        let role = entry.pool.map_or(Target::Machine(statement.cpu), Target::Pool);
        if statement.identity.provider != self.provider() || statement.identity.target != role {
            return Err(Declined::OtherIdentity);
        }
        let signature: Signature = self.key.sign(&statement.to_sign());
        Ok(signature.to_vec())
    }
}

fn tag(token: &Secret, statement: &Statement) -> Hmac<Sha256> {
    let mac = Hmac::new_from_slice(token.expose()).expect("HMAC takes a key of any length");
    Mac::chain_update(mac, statement.to_sign())
}

/// A stream with one deadline for all its reads, so that a peer gains nothing by sending slowly.
pub struct Until<'a>(pub &'a TcpStream, pub Instant);

impl Read for Until<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.1.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
        self.0.set_read_timeout(Some(left.ok_or(io::ErrorKind::TimedOut)?))?;
        self.0.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use protocol::*;

    use super::*;

    #[test]
    fn nothing_is_read_past_the_deadline_however_steadily_it_comes() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        io::Write::write_all(&mut listener.accept().unwrap().0, b"ab").unwrap();
        assert_eq!(Until(&stream, Instant::now() + ANSWER_TIME).read(&mut [0]).unwrap(), 1);
        assert!(Until(&stream, Instant::now()).read(&mut [0]).is_err());
    }

    #[test]
    fn signs_only_for_a_listed_cpu_with_its_token_in_its_role() {
        let dir = tempfile::tempdir().unwrap();
        let minor = Period(600.try_into().unwrap());
        let inventory = Inventory::create(dir.path(), minor).unwrap();
        let [machine, balancer, stranger] = [1, 2, 3].map(|n| CpuId(Bytes([n; 16])));
        let pool = |name: &str| PoolName::try_from(name.to_owned()).unwrap();
        let add = |cpu, pool| {
            let mut token = None;
            let keep = |membership: &documents::Membership| {
                token = Some(membership.token.clone());
                Ok::<_, crate::Error>(())
            };
            inventory.add(cpu, pool, String::new(), keep).unwrap();
            token.unwrap()
        };
        let (machine_token, balancer_token) = (add(machine, None), add(balancer, Some(pool("a"))));
        let ours = inventory.provider();
        let approve = |cpu, token: &Secret, provider, target| {
            let schedule = Schedule { origin: Timestamp(0), major: minor };
            let manufacturer = ManufacturerId {
                fingerprint: Bytes([0; 32]),
                silicon: Silicon::Emulated,
                schedule,
            };
            let identity = Identity { manufacturer, provider, firmware: Firmware(1), target };
            let statement = Statement { nonce: [0; 32], cpu, identity, major: Major(0) };
            let tag = tag(token, &statement).finalize().into_bytes().into();
            inventory.approve(&Request { statement, tag }).err()
        };

        use {Declined::*, Target::*};
        assert_eq!(approve(machine, &machine_token, ours, Machine(machine)), None);
        assert_eq!(approve(balancer, &balancer_token, ours, Pool(pool("a"))), None);
        assert_eq!(approve(stranger, &machine_token, ours, Machine(stranger)), Some(Unknown));
        assert_eq!(approve(machine, &balancer_token, ours, Machine(machine)), Some(Unknown));
        assert_eq!(approve(machine, &machine_token, ours, Pool(pool("a"))), Some(OtherIdentity));
        assert_eq!(approve(balancer, &balancer_token, ours, Pool(pool("b"))), Some(OtherIdentity));
        assert_eq!(
            approve(balancer, &balancer_token, ours, Machine(balancer)),
            Some(OtherIdentity)
        );
        let slower = Provider { minor: Period(601.try_into().unwrap()), ..ours };
        assert_eq!(approve(machine, &machine_token, slower, Machine(machine)), Some(OtherIdentity));
        inventory.remove(machine).unwrap();
        assert_eq!(approve(machine, &machine_token, ours, Machine(machine)), Some(Unknown));
    }
}
