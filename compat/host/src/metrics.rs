//! What Prometheus sees of a machine. A scrape touches neither an enclave nor the TPM.

use std::sync::Mutex;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use protocol::Timestamp;
use protocol::enclave::Status;

use files::{Kind, Result};

use crate::Machine;
use crate::upkeep::keys_until;

/// Every label is one of our own words.
#[derive(Default)]
pub struct Metrics {
    requests: Family<[(&'static str, &'static str); 2], Counter>,
    pub upkeep_failures: Counter,
    /// The keystore as it was last seen.
    pub keys: Mutex<Option<Status>>,
}

impl Metrics {
    pub fn count<T>(&self, kind: &'static str, outcome: Result<T>) -> Result<T> {
        let word = match outcome.as_ref().map_err(|failure| failure.kind) {
            Ok(_) => "done",
            Err(Kind::Program) => "failed",
            Err(Kind::Usage) => "usage",
            Err(Kind::Refused) => "refused",
            Err(Kind::Environment) => "environment",
        };
        self.requests.get_or_create(&[("kind", kind), ("outcome", word)]).inc();
        outcome
    }

    pub fn keys_until(&self) -> Option<Timestamp> {
        self.keys.lock().unwrap().as_ref().and_then(keys_until)
    }
}

impl Machine {
    pub(crate) fn metrics_text(&self) -> String {
        let Metrics { requests, upkeep_failures, keys } = &self.metrics;
        let mut all = Registry::with_prefix("bellerophon_host");
        all.register("requests", "Requests, by kind and outcome", requests.clone());
        all.register(
            "upkeep_failures",
            "Failed rotations and provisionings",
            upkeep_failures.clone(),
        );

        let mut gauge =
            |name: &str, help: &str, value: u64| all.register(name, help, ConstGauge::new(value));
        let until = self.metrics.keys_until().unwrap_or_default();
        gauge("keys_until_timestamp_seconds", "When the last key runs out, or 0", until.0);
        gauge(
            "major_period_seconds",
            "The major period",
            self.manufacturer.schedule.major.seconds(),
        );
        let at_risk = self.upkeep.renewal.lock().unwrap().is_some();
        gauge("stored_package_at_risk", "Whether one could not be re-encrypted", at_risk.into());
        if let Some(Status { identity, horizon, tpm_writes, .. }) = &*keys.lock().unwrap() {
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
