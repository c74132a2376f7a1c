//! Getting one major epoch's key from the manufacturer.

use files::time::show;
use files::{Card, Document, Failure, Kind, Membership, Result};
use protocol::enclave::{Request, Status};
use protocol::provisioning::Denial;
use protocol::{Major, Refusal};

use crate::machine::Answer;
use crate::{Folder, Machine};

impl Machine {
    /// Installs the key, and writes the card that goes with it.
    pub(crate) fn fetch(&self, major: Major) -> Result<Status> {
        self.folder.check_keystore_has_room()?;
        let answer = self.ask_server(major);
        self.refresh_readers();
        let status = answer?.map_err(|(_, failure)| failure)?;
        let until = show(self.manufacturer.schedule.end(major));
        if !status.majors.contains(&major) {
            return Err(Failure::refused(format!(
                "this machine has erased its keys up to {}, past the epoch that ends at {until}. If its \
                 clock was wrong, run `bellerophon host provision --start-over`",
                show(status.horizon),
            )));
        }
        tracing::info!(major = major.0, until, "provisioned");
        Card::new(&status.identity, self.describe()?.cpu).save(&self.folder.join(Folder::CARD))?;
        Ok(status)
    }

    /// Tries each server, in a random order, until one answers.
    pub(crate) fn ask_server(&self, major: Major) -> Result<Answer<Status>> {
        let membership = self.membership()?;
        let receipt_enclave = crate::receipt_enclave(&self.folder);
        let request = Request::Provision {
            provider: membership.provider(),
            pool: membership.pool,
            major,
            receipt_enclave,
        };
        let mut servers = self.folder.config.servers.clone();
        fastrand::shuffle(&mut servers);
        let mut outcome = Err(Failure::usage("host.toml names no server"));
        for address in servers {
            let carrier = self.carrier.with_server(&address);
            outcome = carrier.and_then(|carrier| self.ask_provisioning(carrier, &request));
            match &outcome {
                Err(failure) | Ok(Err((_, failure))) if failure.kind == Kind::Environment => {}
                // Another server may have the grant.
                Ok(Err((Refusal::Denied(Denial::NotDelegated), _))) => {}
                _ => break,
            }
        }
        outcome
    }

    pub(crate) fn membership(&self) -> Result<Membership> {
        let path = self.folder.join(Folder::MEMBERSHIP);
        if !path.exists() {
            let path = path.display();
            return Err(Failure::usage(format!(
                "this machine has no provider; `bellerophon provider add` writes {path}"
            )));
        }
        Membership::load(&path)
    }
}
