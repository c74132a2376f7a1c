//! The server's half of `protocol::provisioning`.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use failure::Coded;
use hibe::Tree;
use manufacturer::{Admitted, CpuRecord, Credential, Keys, Rejected};
use p256::ecdsa::signature::Verifier;
use p256::ecdsa::{Signature, VerifyingKey};
use protocol::enclave::Description;
use protocol::provisioning::{Denial, Hello, NEVER_ISSUED, Offer, SCRAM_ITERATIONS, Statement};
use protocol::quoting::Rejection;
use protocol::second_key::SecondKey;
use protocol::{Bytes, Firmware, Major, Manufacturer, Timestamp, scram, wire};
use tpm::{EndorsementKey, RsaKey};

use super::channel::{Channel, Issued, Opening};
use super::limits::Place;
use super::observe::Outcome;
use super::{Service, claim};

pub enum Stop {
    Denied(Denial),
    Rejected(Rejected),
    Broken(io::Error),
}

/// A machine that has proved itself. Nothing costly is done without one.
struct Proved {
    endorsement_key: EndorsementKey,
    firmware: Firmware,
    grounds: Grounds,
}

enum Grounds {
    Scram { server_final: String, rsa_key: Option<RsaKey> },
    Quote { admitted: Admitted, is_new: bool },
}

/// Serves one connection to its end.
pub async fn attend(
    service: &Service,
    mut channel: Channel,
    peer: SocketAddr,
    place: Place,
) -> io::Result<()> {
    let opening = channel.receive_opening().await?;
    let hello = match &opening {
        Opening::Hello(hello) => hello.clone(),
        Opening::Claim(claim, _) => claim.hello.clone(),
    };
    let (started, mut firmware) = (Instant::now(), None::<Firmware>);
    let provision = async {
        check_servable(service, &hello).await?;
        let proved = match opening {
            Opening::Hello(_) => {
                let (cpu, server_final) = authenticate(service, &mut channel, &hello).await?;
                firmware = cpu.level.map(|(level, _)| level);
                check_standing(service, &hello, cpu, server_final)?
            }
            Opening::Claim(claim, signature) => {
                let endorsement_key = claim.evidence.endorsement_key.clone();
                let (admitted, is_new) =
                    claim::admit(service, &channel, peer.ip(), *claim, signature).await?;
                let firmware = *firmware.insert(admitted.firmware);
                Proved { endorsement_key, firmware, grounds: Grounds::Quote { admitted, is_new } }
            }
        };
        drop(place);
        grant(service, &mut channel, &hello, proved).await
    };
    let provisioned = provision.await;
    let record =
        |outcome| service.metrics.record(peer, &hello, firmware, outcome, started.elapsed());
    let answer = match provisioned {
        Ok(keys) => Ok(keys),
        Err(Stop::Denied(denial)) => Err(denial),
        Err(Stop::Rejected(why)) => {
            record(Outcome::QuoteRefused);
            let (code, why) = (why.code().name().into(), why.to_string());
            tracing::warn!(cpu = %hello.cpu, code, why, "refused a quote");
            channel.answer(Err(Rejection { code, why })).await?;
            return channel.close().await;
        }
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
    match answer {
        Ok(issued) => {
            // The record is written before the key leaves, unless the log has stalled.
            tokio::task::block_in_place(patience::log::flush);
            channel.issue(issued).await?;
        }
        Err(denial) => channel.send::<()>(Err(denial)).await?,
    }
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

/// Gives the CPU's record, and SCRAM's server-final message.
async fn authenticate(
    service: &Service,
    channel: &mut Channel,
    hello: &Hello,
) -> Result<(CpuRecord, String), Stop> {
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
    let proof = channel.receive_proof().await?;

    let machine = Description { cpu, svn };
    let known = service.registry.cpu(&*service.keys.read().await, machine).await?;
    // An unknown CPU gets the same steps and the same answer as a wrong proof.
    let decoy = Credential::decoy().map_err(|_| Denial::Unavailable)?;
    let credential = known.as_ref().map_or(&decoy, |known| &known.credential);
    let server_final = credential
        .with_verifier(&service.manufacturer, machine, |verifier| scram.verify(&proof, verifier));
    Ok(known.zip(server_final.ok()).ok_or(Denial::NotProved)?)
}

fn check_standing(
    service: &Service,
    hello: &Hello,
    cpu: CpuRecord,
    server_final: String,
) -> Result<Proved, Denial> {
    require(!cpu.revoked, Denial::Revoked)?;
    require(service.rate.allows(hello.cpu, service.clock.now()), Denial::TooOften)?;
    let (firmware, retired) = cpu.level.ok_or(Denial::UnknownFirmware)?;
    require(!retired, Denial::RetiredFirmware)?;
    let grounds = Grounds::Scram { server_final, rsa_key: cpu.rsa_key };
    Ok(Proved { endorsement_key: cpu.endorsement_key, firmware, grounds })
}

async fn grant(
    service: &Service,
    channel: &mut Channel,
    hello: &Hello,
    proved: Proved,
) -> Result<Issued, Stop> {
    let Service { manufacturer, keys, clock, .. } = service;
    let Proved { endorsement_key, firmware, grounds } = proved;
    let now = clock.now();
    check_epoch(manufacturer, hello.major, now)?;
    let (scram, ours) = (String::new(), manufacturer.clone());
    let offer = Offer { scram, manufacturer: ours, endorsement_key, firmware, now };
    let statement = Statement::new(hello, &offer, &channel.binding()?);
    require(statement.identity.calendar().is_valid(), Denial::Malformed)?;
    require(keys.read().await.covers(&statement.identity, hello.major), Denial::NotDelegated)?;
    let to_pin = match grounds {
        Grounds::Scram { server_final, rsa_key } => {
            channel.offer(Offer { scram: server_final, ..offer }, rsa_key).await?;
            None
        }
        Grounds::Quote { admitted, is_new } => {
            channel.answer(Ok((offer, admitted.rsa_key.clone()))).await?;
            is_new.then_some(admitted)
        }
    };
    let (approval, second_key) = channel.receive_approval().await?;
    check_approval(&statement, &approval)?;
    if let Some(admitted) = to_pin {
        claim::pin(service, hello, &admitted).await?;
    }

    let _core = service.cores.acquire().await.map_err(|_| Denial::Unavailable)?;
    let keys = keys.read().await;
    tokio::task::block_in_place(|| {
        // A pool launches nothing, so it has nothing to give a receipt for.
        let enclave = hello.receipt_enclave.filter(|_| hello.pool.is_none());
        let key = enclave
            .map(|it| keys.issue_receipt_key(manufacturer, &statement, it, hello.svn.enclave));
        let key = key.map(|key| key.as_ref().map(wire::encode).ok_or(Denial::Unavailable));
        let tree = issue(manufacturer, &keys, &statement, clock.now())?;
        let certificate = second_key.map(|public| {
            let key = SecondKey { svn: hello.svn, public };
            keys.certify_second_key(&statement.identity, hello.major, &key)
                .ok_or(Denial::Unavailable)
        });
        let receipt_key = key.transpose()?.unwrap_or_default();
        Ok(Issued { tree, receipt_key, certificate: certificate.transpose()? })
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

impl From<manufacturer::Error> for Stop {
    fn from(error: manufacturer::Error) -> Self {
        match error {
            manufacturer::Error::Rejected(why) => Self::Rejected(why),
            error => {
                tracing::error!("{error}");
                Self::Denied(Denial::NoRegistry)
            }
        }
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
