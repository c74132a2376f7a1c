//! The server's half of `protocol::provisioning`.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use hibe::Tree;
use manufacturer::{CpuRecord, Credential, Keys};
use p256::ecdsa::signature::Verifier;
use p256::ecdsa::{Signature, VerifyingKey};
use protocol::enclave::Description;
use protocol::provisioning::{Denial, Hello, NEVER_ISSUED, Offer, SCRAM_ITERATIONS, Statement};
use protocol::{Bytes, Firmware, Major, Manufacturer, Timestamp, scram, wire};

use super::Service;
use super::channel::{APPROVAL_TIME, Channel, STEP_TIME};
use super::limits::Place;
use super::observe::Outcome;

enum Stop {
    Denied(Denial),
    Broken(io::Error),
}

/// A CPU that has proved its provisioning key. Nothing costly is done without one.
struct Proved {
    cpu: CpuRecord,
    server_final: String,
}

/// Serves one connection to its end.
pub async fn attend(
    service: &Service,
    mut channel: Channel,
    peer: SocketAddr,
    place: Place,
) -> io::Result<()> {
    let hello: Hello = channel.receive(STEP_TIME).await?;
    let (started, mut firmware) = (Instant::now(), None::<Firmware>);
    let provision = async {
        check_servable(service, &hello).await?;
        let proved = authenticate(service, &mut channel, &hello).await?;
        drop(place);
        firmware = proved.cpu.level.map(|(level, _)| level);
        grant(service, &mut channel, &hello, proved).await
    };
    let provisioned = provision.await;
    let record =
        |outcome| service.metrics.record(peer, &hello, firmware, outcome, started.elapsed());
    let answer = match provisioned {
        Ok(keys) => Ok(keys),
        Err(Stop::Denied(denial)) => Err(denial),
        Err(Stop::Broken(error)) => {
            record(Outcome::BrokenOff);
            return Err(error);
        }
    };
    record(match answer {
        Ok(_) => Outcome::Issued,
        Err(_) if hello.major == NEVER_ISSUED => Outcome::Time,
        Err(denial) => Outcome::Denied(denial),
    });
    if answer.is_ok() {
        // The record is written before the key leaves, unless the log has stalled.
        tokio::task::block_in_place(patience::log::flush);
    }
    channel.send(answer).await?;
    channel.close().await
}

/// Denies at once what the enclave would give no proof for: the time, or what our pass lacks.
/// So asking for the time costs no query, and none of the CPU's allowance.
async fn check_servable(service: &Service, hello: &Hello) -> Result<(), Denial> {
    let Hello { provider, major, .. } = *hello;
    let in_pass =
        service.keys.read().await.pass().is_none_or(|pass| pass.terms.cover(provider, major));
    if major != NEVER_ISSUED && in_pass {
        return Ok(());
    }
    check_epoch(&service.manufacturer, major, service.clock.now())?;
    Err(Denial::NotDelegated)
}

async fn authenticate(
    service: &Service,
    channel: &mut Channel,
    hello: &Hello,
) -> Result<Proved, Stop> {
    let Hello { cpu, svn, .. } = *hello;
    let (nonce, binding) = (Bytes(random::<16>()?).to_string(), Some(channel.binding()?));
    let scram = scram::Server::start(
        &hello.scram,
        &cpu.to_string(),
        &nonce,
        binding,
        &cpu.0.0,
        SCRAM_ITERATIONS,
    );
    let scram = scram.map_err(|_| Denial::Malformed)?;
    channel.send(Ok(scram.first())).await?;
    let proof: String = channel.receive(STEP_TIME).await?;

    let machine = Description { cpu, svn };
    let known = service.registry.cpu(&*service.keys.read().await, machine).await;
    let known = known.map_err(|error| {
        tracing::error!("{error}");
        Denial::NoRegistry
    })?;
    // An unknown CPU gets the same steps and the same answer as a wrong proof.
    let decoy = Credential::decoy().map_err(|_| Denial::Unavailable)?;
    let credential = known.as_ref().map_or(&decoy, |known| &known.credential);
    let server_final = credential
        .with_verifier(&service.manufacturer, machine, |verifier| scram.verify(&proof, verifier));
    let (server_final, cpu) = server_final.ok().zip(known).ok_or(Denial::NotProved)?;
    Ok(Proved { cpu, server_final })
}

async fn grant(
    service: &Service,
    channel: &mut Channel,
    hello: &Hello,
    proved: Proved,
) -> Result<(Tree, Vec<u8>), Stop> {
    let Service { manufacturer, keys, clock, .. } = service;
    let Proved { cpu, server_final } = proved;
    require(!cpu.revoked, Denial::Revoked)?;
    require(service.rate.allows(hello.cpu, clock.now()), Denial::TooOften)?;
    let (firmware, retired) = cpu.level.ok_or(Denial::UnknownFirmware)?;
    require(!retired, Denial::RetiredFirmware)?;

    let now = clock.now();
    check_epoch(manufacturer, hello.major, now)?;
    let offer = Offer {
        scram: server_final,
        manufacturer: manufacturer.clone(),
        endorsement_key: cpu.endorsement_key,
        firmware,
        now,
    };
    let statement = Statement::new(hello, &offer, &channel.binding()?);
    require(statement.identity.calendar().is_valid(), Denial::Malformed)?;
    require(keys.read().await.covers(&statement.identity, hello.major), Denial::NotDelegated)?;
    channel.offer(offer, cpu.rsa_key).await?;
    check_approval(&statement, &channel.receive::<Vec<u8>>(APPROVAL_TIME).await?)?;

    let _core = service.cores.acquire().await.map_err(|_| Denial::Unavailable)?;
    let keys = keys.read().await;
    tokio::task::block_in_place(|| {
        // A pool launches nothing, so it has nothing to give a receipt for.
        let enclave = hello.receipt_enclave.filter(|_| hello.pool.is_none());
        let key = enclave
            .map(|it| keys.issue_receipt_key(manufacturer, &statement, it, hello.svn.enclave));
        let key = key.map(|key| key.as_ref().map(wire::encode).ok_or(Denial::Unavailable));
        let tree = issue(manufacturer, &keys, &statement, clock.now())?;
        Ok((tree, key.transpose()?.unwrap_or_default()))
    })
}

fn require(holds: bool, otherwise: Denial) -> Result<(), Denial> {
    holds.then_some(()).ok_or(otherwise)
}

fn check_approval(statement: &Statement, signature: &[u8]) -> Result<(), Denial> {
    let key = VerifyingKey::from_sec1_bytes(&statement.identity.provider.key.0.0);
    key.and_then(|key| key.verify(&statement.to_sign(), &Signature::from_slice(signature)?))
        .map_err(|_| Denial::NotApproved)
}

/// Checks that `major` is the present epoch or is about to start.
fn check_epoch(manufacturer: &Manufacturer, major: Major, now: Timestamp) -> Result<(), Denial> {
    let open = manufacturer.schedule.issued_from(major)..manufacturer.schedule.end(major);
    require(open.contains(&now), Denial::WrongEpoch { now })
}

/// The tree starts at our own clock, or a provider could undo its rotations by asking again.
fn issue(
    manufacturer: &Manufacturer,
    keys: &Keys,
    statement: &Statement,
    now: Timestamp,
) -> Result<Tree, Denial> {
    let Statement { identity, major, .. } = statement;
    let (params, calendar) = (&manufacturer.params, identity.calendar());
    check_epoch(manufacturer, *major, now)?;
    let position =
        calendar.position(*major, calendar.horizon(now)).ok_or(Denial::WrongEpoch { now })?;
    let key = keys.issue(params, identity, *major).ok_or(Denial::NotDelegated)?;
    Tree::new(params, key, position).map_err(|_| Denial::Unavailable)
}

fn random<const N: usize>() -> Result<[u8; N], Denial> {
    protocol::random().map_err(|_| Denial::Unavailable)
}

impl From<Denial> for Stop {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use manufacturer::{Folder, Settings};
    use protocol::*;
    use tpm_device::swtpm::{SOCKET, Swtpm};

    use super::*;

    fn sample() -> (Manufacturer, Keys) {
        let (dir, mut settings) = (tempfile::tempdir().unwrap(), Settings::default());
        let _tpm = Swtpm::start(dir.path()).unwrap();
        settings.tpm = SOCKET.into();
        let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/samples/1");
        let (backup, key) = (sample.join("backup"), sample.join("recovery.toml"));
        let folder = Folder::restore(dir.path(), &backup, &key, settings).unwrap();
        (folder.manufacturer.clone(), folder.keys().unwrap())
    }

    #[test]
    fn a_key_starts_at_the_server_s_clock_and_is_for_no_other_epoch() {
        let period = |seconds: u32| Period(seconds.try_into().unwrap());
        // The middle of minor epoch 7 of major epoch 1.
        let now = Timestamp(86_400 + 4_500);
        let (key, cpu) = (PublicKey(Bytes([2; 33])), CpuId(Bytes([3; 16])));
        let (mut manufacturer, master) = sample();
        manufacturer.schedule = Schedule { origin: Timestamp(0), major: period(86_400) };
        let identity = Identity {
            manufacturer: manufacturer.id(),
            provider: Provider { key, minor: period(600) },
            firmware: Firmware(1),
            target: Target::Machine(cpu),
        };
        let position = |major| {
            let statement =
                Statement { nonce: [0; 32], cpu, identity: identity.clone(), major: Major(major) };
            issue(&manufacturer, &master, &statement, now).ok().map(|tree| tree.position())
        };
        assert_eq!([0, 1, 2].map(position), [None, Some(6), None]);
    }
}
