//! What Prometheus sees of a machine. A scrape touches neither an enclave nor the TPM.

use failure::{Coded, Kind};
use launch::request::keys_until;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use protocol::enclave::Status;
use protocol::{Period, Timestamp};

use crate::Result;
use crate::upkeep::Seen;

/// Every label is one of our own words.
#[derive(Default)]
pub struct Metrics {
    requests: Family<[(&'static str, &'static str); 2], Counter>,
}

impl Metrics {
    pub fn count<T>(&self, kind: &'static str, outcome: Result<T>) -> Result<T> {
        let word = match outcome.as_ref().map_err(|error| error.code().kind()) {
            Ok(_) => "done",
            Err(Kind::Program) => "failed",
            Err(Kind::Usage) => "usage",
            Err(Kind::Refused) => "refused",
            Err(Kind::Environment) => "environment",
        };
        self.requests.get_or_create(&[("kind", kind), ("outcome", word)]).inc();
        outcome
    }

    pub fn to_text(&self, seen: &Seen, major: Period, now: Timestamp) -> String {
        let mut all = Registry::with_prefix("bellerophon_host");
        all.register("requests", "Requests, by kind and outcome", self.requests.clone());
        let failures = ConstCounter::new(seen.failures);
        all.register("upkeep_failures", "Failed rotations and provisionings", failures);

        let mut gauge =
            |name: &str, help: &str, value: u64| all.register(name, help, ConstGauge::new(value));
        let until = seen.keys.as_ref().and_then(|keys| keys_until(keys, now)).unwrap_or_default();
        gauge("keys_until_timestamp_seconds", "When the last key runs out, or 0", until.0);
        gauge("major_period_seconds", "The major period", major.seconds());
        let at_risk = seen.stored.is_some();
        let deadline = seen.stored.as_ref().and_then(|trouble| trouble.deadline);
        gauge(
            "stored_package_deadline_timestamp_seconds",
            "When the first of those loses its key, or 0",
            deadline.unwrap_or_default().0,
        );
        gauge("stored_package_at_risk", "Whether one could not be re-encrypted", at_risk.into());
        if let Some(Status { identity, horizon, tpm_writes, .. }) = &seen.keys {
            gauge(
                "erased_until_timestamp_seconds",
                "What expired by this time is erased",
                horizon.0,
            );
            gauge("minor_period_seconds", "The minor period", identity.provider.minor.seconds());
            gauge("tpm_writes", "Writes to the TPM by this keystore", *tpm_writes);
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &all)
            .expect("a string takes any write");
        text
    }
}
