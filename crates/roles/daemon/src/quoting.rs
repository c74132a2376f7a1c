//! The quote of a machine that enrols by one. It is made once for each firmware, and kept.

use std::fs;
use std::path::PathBuf;

use aesm::Aesm;
use disk::{Access, Document};
use documents::Enrolment;
use failure::{Code, Kind};
use launch::Host;
use protocol::Timestamp;
use protocol::enclave::{Provisioned, Provisioning, Request};
use protocol::quoting::{Evidence, REPORT_BODY, Rejection};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sgx_isa::Targetinfo;
use tpm::EndorsementKey;

use crate::enclaves::Enclaves;
use crate::{Carrier, Error, Result};

const SETTINGS: &str = "quoting.toml";
/// The quote in use, as Intel's tools read it.
pub const QUOTE: &str = "machine.quote";
/// The last one that a server refused.
const REFUSED: &str = "refused.quote";
const MAX_QUOTE: u64 = 16 << 10;

/// A host has these settings if it enrols by quote.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Quoting {
    /// The socket of Intel's AESM service.
    pub aesm: PathBuf,
}

impl Document for Quoting {
    const KIND: &str = "quoting";
    const ABOUT: &str =
        "This machine enrols by quote. `bellerophon host init --enrol` changes that.";
}

impl Default for Quoting {
    fn default() -> Self {
        Self { aesm: aesm::DEFAULT_PATH.into() }
    }
}

impl Quoting {
    /// Those of `host`, if it has any.
    pub fn of(host: &Host) -> Result<Option<Self>> {
        let path = host.join(SETTINGS);
        Ok(path.exists().then(|| Self::load(&path)).transpose()?)
    }

    /// Makes `settings` those of `host`.
    pub(crate) fn store(settings: Option<&Self>, host: &Host) -> Result<()> {
        let path = host.join(SETTINGS);
        Ok(match settings {
            Some(settings) => settings.save(&path),
            None if path.exists() => {
                fs::remove_file(&path).map_err(disk::Error::io("remove", &path))
            }
            None => Ok(()),
        }?)
    }
}

impl Enclaves {
    /// Gets a quote, if this machine enrols by one and has none of its present firmware and enclaves.
    pub(crate) fn keep_quote(&self) -> Result<()> {
        let Some(Quoting { aesm }) = Quoting::of(&self.host)? else { return Ok(()) };
        let report = |target: &[u8]| -> Result<Vec<u8>> {
            let request = Provisioning::Report { target: target.into() };
            self.ask_about_quote(self.carrier.share(), Timestamp(0), &request)
        };
        let (path, present) = (self.host.join(QUOTE), report(Targetinfo::default().as_ref())?);
        let kept = disk::read(&path, MAX_QUOTE).unwrap_or_default();
        if kept.get(REPORT_BODY).is_some_and(|body| present.starts_with(body)) {
            return Ok(());
        }
        let socket = self.host.join(aesm);
        let fail = |cause| Error::NoQuote { socket: socket.clone(), cause };
        let aesm = Aesm::prepare(&socket).map_err(fail)?;
        let quote = aesm.quote(report(&aesm.target)?).map_err(fail)?;
        disk::write(&path, Access::Public, |out| out.write_all(&quote))?;
        tracing::info!("got a quote");
        Ok(())
    }

    /// Has the provisioning enclave do `request`, with the quote that [`Self::keep_quote`] left.
    pub(crate) fn provision_by_quote(
        &self,
        server: Carrier,
        latest: Timestamp,
        request: Request,
    ) -> Result<Provisioned> {
        let (path, file) = (self.host.join(QUOTE), self.host.join(Host::ENROLMENT));
        let enrolment = Enrolment::load(&file)?;
        let key = EndorsementKey::from_bytes(&enrolment.endorsement_key);
        let evidence = Evidence {
            quote: disk::read(&path, MAX_QUOTE)?,
            endorsement_key: key.map_err(|_| Error::DamagedEnrolment(file))?,
            certificates: enrolment.endorsement_certificate,
        };
        let request = Provisioning::Provision(request, Some(evidence.into()));
        let outcome: Result<_, Rejection> = self.ask_about_quote(server, latest, &request)?;
        outcome.map_err(|Rejection { code, why }| {
            let code = Code::named(&code, Kind::Refused);
            // A newer quoting enclave or certificate gives a better quote of the same report.
            if matches!(code, Code::BadQuote | Code::UnknownFirmware | Code::RetiredFirmware) {
                let _ = fs::rename(&path, self.host.join(REFUSED));
            }
            Error::Rejected { code, why }
        })
    }

    fn ask_about_quote<T: DeserializeOwned>(
        &self,
        carrier: Carrier,
        latest: Timestamp,
        request: &Provisioning,
    ) -> Result<T> {
        let request = Provisioning::WIRE.encode(request);
        self.ask_provisioning_encoded(carrier, latest, request).map_err(|error| {
            match error.refusal() {
                Some(protocol::Refusal::Malformed) => Error::EnclavesCannotQuote,
                _ => error,
            }
        })
    }
}
