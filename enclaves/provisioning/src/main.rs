//! The provisioning enclave: fetches this machine's keys, and is the keystore's only writer.

#![forbid(unsafe_code)]

mod exchange;
mod tls;

use keystore::Writer;
use protocol::enclave::{Description, Request, WIRE};
use protocol::provisioning::ProvisioningKey;
use protocol::{Refusal, Svn, enrolment};
use runtime::Outside;

fn main() -> Result<(), Refusal> {
    let seal = runtime::seal_key()?;
    let us = Description {
        cpu: provisioning_key(ProvisioningKey::NAMING)?.cpu_id(),
        svn: runtime::svn(),
    };
    runtime::serve(|request| {
        let keystore = match request {
            Request::Describe => return Ok(WIRE.encode(&us)),
            Request::Enrol => {
                let manufacturer =
                    sdk::secret(enrolment::ENROLMENT_KEY).ok_or(Refusal::UntrustedServer)?;
                let verifier = provisioning_key(us.svn)?.verifier(us.cpu);
                return Ok(WIRE.encode(&enrolment::seal(manufacturer.expose(), &us, &verifier)?));
            }
            Request::Rotate { now } => Writer::open(Outside, &seal)?.rotate(now)?,
            Request::Provision { provider, pool, major, receipt_enclave } => {
                exchange::provision(&seal, us, provider, pool, major, receipt_enclave)?
            }
            _ => return Err(Refusal::Malformed),
        };
        Ok(WIRE.encode(&keystore.status()))
    });
    Ok(())
}

fn provisioning_key(svn: Svn) -> Result<ProvisioningKey, Refusal> {
    ProvisioningKey::request(svn).egetkey().map(ProvisioningKey::new).map_err(|_| Refusal::Cpu)
}
