//! What upkeep asks of the manufacturer's enclaves, and through them of its servers.

use protocol::enclave::{File, Provisioned, Provisioning, Request, Status, WIRE};
use protocol::provisioning::{Denial, NEVER_ISSUED};
use protocol::quoting::Rejection;
use protocol::{Major, Refusal, Timestamp};
use tpm_device::vendor;

use crate::card::Gained;
use crate::chip::Chip;
use crate::enclaves::{Enclaves, Reader};
use crate::quoting::Quoting;
use crate::{Carrier, Error, Result, folder};

/// Every way in which upkeep uses a machine's keys.
pub trait Keystore: Send + Sync {
    /// Its state, once any change that was cut off is settled.
    fn status(&self) -> Result<Status>;
    /// Erases what has expired by `now`.
    fn rotate(&self, now: Timestamp) -> Result<Status>;
    /// The clock of a server. Asking changes nothing on either side.
    fn server_time(&self, server: &str) -> Result<Timestamp>;
    /// Does what a fetch needs first, and erasure must not wait for.
    fn prepare_to_fetch(&self) -> Result<()> {
        Ok(())
    }
    /// Erases what has expired by the server's clock, and then installs the key of `major`.
    /// It changes nothing unless that clock is at `latest` or before.
    fn fetch(&self, server: &str, major: Major, latest: Timestamp) -> Result<Status>;
    /// Needs the key of the authenticator's own epoch, and not that of `to`.
    fn reencrypt(&self, authenticator: &[u8], to: Major) -> Result<Vec<u8>>;
    /// Has the enclaves that stay loaded drop the keys that were erased.
    fn refresh(&self);
    /// Destroys all the keys.
    fn destroy(&self) -> Result<()>;
}

impl Keystore for Enclaves {
    fn status(&self) -> Result<Status> {
        self.ask_provisioning(&Request::STATUS)
    }

    fn rotate(&self, now: Timestamp) -> Result<Status> {
        folder::with_room(&self.host, || self.ask_provisioning(&Request::Rotate { now }))
    }

    fn server_time(&self, server: &str) -> Result<Timestamp> {
        // Asking for the time takes no proof.
        match ask_in_version_1(self, server, &request(self, NEVER_ISSUED)?, Timestamp(0)) {
            Err(Error::Refused {
                refusal: Refusal::Denied(Denial::WrongEpoch { now }), ..
            }) => Ok(now),
            other => other.and(Err(Error::OutOfTurn)),
        }
    }

    fn prepare_to_fetch(&self) -> Result<()> {
        self.keep_quote()
    }

    fn fetch(&self, server: &str, major: Major, latest: Timestamp) -> Result<Status> {
        // Clearing a TPM removes the key, and making it again may outlast a server's patience.
        if Chip::of(&self.host)?.rsa {
            self.carrier.with_tpm(vendor::keep_rsa_key).map_err(Error::tpm)?;
        }
        folder::with_room(&self.host, || {
            let (request, carrier) = (request(self, major)?, self.carrier.with_server(server)?);
            let outcome = match Quoting::of(&self.host)? {
                Some(_) => self.provision_by_quote(carrier, latest, request.clone()),
                None => by_scram(self, carrier, latest, request.clone()),
            };
            match outcome {
                Ok(Provisioned { status, second_key }) => {
                    let gained = second_key.map_or(Gained::Nothing, |it| Gained::Key(it.into()));
                    self.write_card(&status.identity, gained).map(|()| status)
                }
                // The first release's enclave knows no other request.
                Err(error) if error.refusal() == Some(&Refusal::Malformed) => {
                    let status = ask_in_version_1(self, server, &request, latest)?;
                    self.write_card(&status.identity, Gained::OldEnclaves).map(|()| status)
                }
                Err(error) => Err(error),
            }
        })
    }

    fn reencrypt(&self, authenticator: &[u8], to: Major) -> Result<Vec<u8>> {
        let request = Request::Reencrypt { authenticator: authenticator.into(), to };
        self.ask_reader(Reader::Reencryption, &WIRE.encode(&request))
    }

    fn refresh(&self) {
        self.refresh_readers();
    }

    fn destroy(&self) -> Result<()> {
        folder::with_room(&self.host, || {
            let size = ::keystore::RECORD_SIZE as u16;
            let remove =
                |handle| self.carrier.with_tpm(|tpm| tpm::Index { handle, size }.remove(tpm));
            ::keystore::INDEXES.into_iter().try_for_each(remove).map_err(Error::tpm)?;
            // It names the TPM, which may have been replaced.
            let _ = std::fs::remove_file(folder::keystore_path(&self.host, File::Anchor));
            Ok(())
        })
    }
}

fn request(enclaves: &Enclaves, major: Major) -> Result<Request> {
    let membership = folder::membership(&enclaves.host)?;
    Ok(Request::Provision {
        provider: membership.provider(),
        pool: membership.pool,
        major,
        receipt_enclave: folder::receipt_enclave(&enclaves.host),
    })
}

fn by_scram(
    enclaves: &Enclaves,
    server: Carrier,
    latest: Timestamp,
    request: Request,
) -> Result<Provisioned> {
    let request = Provisioning::WIRE.encode(&Provisioning::Provision(request, None));
    let outcome: Result<_, Rejection> =
        enclaves.ask_provisioning_encoded(server, latest, request)?;
    // Only a quote is rejected.
    outcome.map_err(|_| Error::OutOfTurn)
}

fn ask_in_version_1(
    enclaves: &Enclaves,
    server: &str,
    request: &Request,
    latest: Timestamp,
) -> Result<Status> {
    let server = enclaves.carrier.with_server(server)?;
    enclaves.ask_provisioning_encoded(server, latest, WIRE.encode(request))
}
