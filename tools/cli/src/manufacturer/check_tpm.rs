//! `bellerophon manufacturer check-tpm`.

use std::path::PathBuf;

use ::manufacturer::{Roots, Uncertified, read_certificates};
use certificates::Certificate;
use documents::time::show;
use failure::Code;
use protocol::Timestamp;

use crate::error::{Error, Result};
use crate::ui::Facts;

#[derive(clap::Args)]
pub struct Arguments {
    /// A TPM's certificate or a vendor's intermediate, in PEM or DER, then any of its own chain
    certificate: PathBuf,
    /// TPM vendors' root certificates, in PEM or DER; repeat it for more
    #[arg(long, value_name = "FILE", required = true)]
    roots: Vec<PathBuf>,
    /// Certificates between the roots and the TPMs; repeat it for more
    #[arg(long, value_name = "FILE")]
    intermediates: Vec<PathBuf>,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let (roots, chain) =
            (Roots::read(&self.roots, &self.intermediates)?, read_certificates(&self.certificate)?);
        let refuse = |why: &dyn ToString| {
            let (path, why) = (self.certificate.display(), why.to_string());
            Error::new(Code::UncertifiedTpm, format!("{path} cannot be used: {why}"))
        };
        let path = roots.path(&chain, crate::now()).map_err(|why| match why {
            Uncertified::Untrusted(why) => refuse(&why),
            other => refuse(&other),
        })?;
        let certifies = match path[0].key() {
            _ if path[0].is_authority() => "other certificates",
            Some(key) => key.name(),
            None => return Err(refuse(&"its key is not P-256, P-384 or RSA-2048")),
        };
        let until = path.iter().rev().skip(1).map(Certificate::not_after).min();
        Facts::default()
            .with("verified", true)
            .with("certifies", certifies)
            .with("issuers", Vec::from_iter(path[1..].iter().map(Certificate::subject)))
            .with("valid_until", until.map(|it| show(Timestamp(it.as_secs()))))
            .print()
    }
}
