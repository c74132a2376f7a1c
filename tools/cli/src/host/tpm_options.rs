//! What `host init` may be told of the TPM.

use std::path::{Path, PathBuf};

use certificates::Certificate;
use daemon::TpmOptions;
use disk::Secret;
use documents::Enrolment;
use failure::{Code, Coded};
use tpm::Curve;
use tpm_device::{Hierarchy, MAX_PASSWORD};
use zeroize::Zeroizing;

use crate::error::{Error, Result};

#[derive(clap::Args)]
pub struct Arguments {
    /// Use the TPM's P-384 endorsement key, even if it has a certificate for P-256
    #[arg(long)]
    p384: bool,
    /// The TPM's certificate, if the chip does not hold it: PEM or DER, then any intermediates
    #[arg(long, value_name = "FILE")]
    ek_certificate: Option<PathBuf>,
    /// A file with the TPM's owner password, as one line of text, or after "hex:"
    #[arg(long, value_name = "FILE")]
    owner_password: Option<PathBuf>,
    /// A file with the TPM's endorsement password, in the same form
    #[arg(long, value_name = "FILE")]
    endorsement_password: Option<PathBuf>,
}

impl Arguments {
    pub fn read(self) -> Result<TpmOptions> {
        let mut options = TpmOptions::default();
        options.curve = self.p384.then_some(Curve::P384);
        if let Some(path) = self.ek_certificate {
            options.certificate = Certificate::join(&::manufacturer::read_certificates(&path)?);
        }
        options.owner_password = self.owner_password.as_deref().map(password).transpose()?;
        options.endorsement_password =
            self.endorsement_password.as_deref().map(password).transpose()?;
        Ok(options)
    }
}

/// The kind of key that the enrolment has a certificate for.
pub fn certified_key(enrolment: &Enrolment) -> Option<&'static str> {
    Some(Certificate::all_in(&enrolment.endorsement_certificate)?.first()?.key()?.name())
}

pub fn advise(error: daemon::Error) -> Error {
    let advice = match error {
        daemon::Error::TpmPassword(Hierarchy::Owner) => "give it with --owner-password FILE",
        daemon::Error::TpmPassword(Hierarchy::Endorsement) => {
            "give it with --endorsement-password FILE"
        }
        daemon::Error::OtherCertificate => {
            "leave out --ek-certificate and --p384, to use the chip's own"
        }
        _ => return error.into(),
    };
    Error::new(error.code(), format_args!("{error}; {advice}"))
}

fn password(path: &Path) -> Result<Secret> {
    let bytes = Zeroizing::new(disk::read(path, 4096)?);
    let text = str::from_utf8(&bytes).ok().map(|text| text.trim_start_matches('\u{feff}'));
    let line = text.map(|text| text.trim_end_matches(['\r', '\n']));
    let password = line.filter(|line| !line.contains(['\0', '\n'])).and_then(|line| {
        line.strip_prefix("hex:").map_or(Some(line.into()), |it| hex::decode(it.trim()).ok())
    });
    password.map(Secret::new).filter(|it| it.expose().len() <= MAX_PASSWORD).ok_or_else(|| {
        let form = format!(
            "at most {MAX_PASSWORD} bytes, as one line of UTF-8, or as \"hex:\" and digits"
        );
        Error::new(Code::Malformed, format!("{} must hold a password of {form}", path.display()))
    })
}
