//! The provisioning enclave: fetches this machine's keys, and is the keystore's only writer.

#![forbid(unsafe_code)]

mod exchange;
mod quote;
mod tls;

use format::Unreadable;
use keystore::{SealKey, Writer};
use protocol::enclave::{Description, Provisioning, Request, WIRE};
use protocol::provisioning::ProvisioningKey;
use protocol::quoting::Rejection;
use protocol::{Refusal, Svn, enrolment, wire};
use runtime::Outside;

fn main() -> Result<(), Refusal> {
    let seal = runtime::seal_key()?;
    let us = Description {
        cpu: provisioning_key(ProvisioningKey::NAMING)?.cpu_id(),
        svn: runtime::svn(),
    };
    runtime::serve_encoded(wire::MAX_FRAME, |bytes| match WIRE.decode(bytes) {
        Ok((_, request)) => answer(&seal, us, request),
        Err(Unreadable::Newer(_)) => {
            let (_, request) = Provisioning::WIRE.decode(bytes).map_err(|_| Refusal::Malformed)?;
            answer_in_version_2(&seal, us, request)
        }
        Err(Unreadable::Damaged) => Err(Refusal::Malformed),
    });
    Ok(())
}

fn answer(seal: &SealKey, us: Description, request: Request) -> Result<Vec<u8>, Refusal> {
    let status = match request {
        Request::Describe => return Ok(WIRE.encode(&us)),
        Request::Enrol => {
            let manufacturer =
                sdk::secret(enrolment::ENROLMENT_KEY).ok_or(Refusal::UntrustedServer)?;
            let verifier = provisioning_key(us.svn)?.verifier(us.cpu);
            return Ok(WIRE.encode(&enrolment::seal(manufacturer.expose(), &us, &verifier)?));
        }
        Request::Rotate { now } => Writer::open(Outside, seal)?.rotate(now)?.status(),
        other => exchange::by_scram(seal, exchange::hello(us, other)?)?.status,
    };
    Ok(WIRE.encode(&status))
}

fn answer_in_version_2(
    seal: &SealKey,
    us: Description,
    request: Provisioning,
) -> Result<Vec<u8>, Refusal> {
    let outcome: Result<_, Rejection> = match request {
        Provisioning::Report { target } => return quote::report(us, &target),
        Provisioning::Provision(request, None) => {
            Ok(exchange::by_scram(seal, exchange::hello(us, request)?)?)
        }
        Provisioning::Provision(request, Some(evidence)) => {
            quote::provision(seal, exchange::hello(us, request)?, *evidence)?
        }
        _ => return Err(Refusal::Malformed),
    };
    Ok(WIRE.encode(&outcome))
}

fn provisioning_key(svn: Svn) -> Result<ProvisioningKey, Refusal> {
    ProvisioningKey::request(svn).egetkey().map(ProvisioningKey::new).map_err(|_| Refusal::Cpu)
}
