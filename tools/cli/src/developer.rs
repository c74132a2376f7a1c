//! The developer's signing key, and the command's words for the `developer` crate's failures.

use std::env;
use std::path::PathBuf;

use developer::{Developer, NamedBy, Scheme};
use disk::Access;
use failure::Coded;

use crate::error::{Error, Result};
use crate::ui;

#[derive(clap::Args)]
pub struct KeyOption {
    /// Your key, from `keygen` or OpenSSL [default: made on first use, in ~/.config/bellerophon]
    #[arg(long, value_name = "FILE", env = "BELLEROPHON_SIGNING_KEY", hide_env_values = true)]
    signing_key: Option<PathBuf>,
}

impl KeyOption {
    /// The named key, or else the user's own.
    pub fn load(&self) -> Result<Developer> {
        Ok(Developer::load(&self.signing_key.clone().map_or_else(own_key, Ok)?)?)
    }
}

/// The path of the user's own key, which is made on first use.
fn own_key() -> Result<PathBuf> {
    let config = env::var_os("XDG_CONFIG_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let config = config.or_else(|| Some(env::home_dir()?.join(".config")));
    let dir = config
        .ok_or(Error::usage("there is no home folder; name a key with --signing-key"))?
        .join("bellerophon");
    let path = dir.join("signing-key.pem");
    if !path.exists() {
        disk::create_dir(&dir, Access::Private)?;
        match ui::progress("Making your signing key", || Developer::create(&path, Scheme::Rsa)) {
            Ok(_) => ui::tell(format_args!(
                "Made your signing key, {}. Keep it: it names you as the author.",
                path.display()
            )),
            // If another `pack` got there first, its key is the one.
            Err(developer::Error::File(disk::Error::Exists(_))) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(path)
}

impl From<developer::Error> for Error {
    fn from(error: developer::Error) -> Self {
        use developer::Error::*;
        let code = error.code();
        let message = match error {
            Package(error) => return error.into(),
            BadKey(_) => format!("{error}; `bellerophon keygen` makes one"),
            OtherProvider { named_by, provider } => {
                format!("the {named_by} names the provider {provider}, not the one in --provider")
            }
            OldFirmware { named_by, firmware, minimum } => format!(
                "the {named_by} names firmware level {}, below --min-firmware {minimum}; ask for an updated machine",
                firmware.0
            ),
            ResignedImage => {
                "the package's image is not signed as `pack` signed it; use your own copy of the package".into()
            }
            OtherEpoch { .. } => format!("{error}; check --since and this computer's clock"),
            OtherMachine { target, firmware, named_by: NamedBy::Card } => format!(
                "the receipt is refused: it is from {target} at firmware level {}, and --for names another machine, provider or level",
                firmware.0
            ),
            _ => return Self::advised(&error),
        };
        Self::new(code, message)
    }
}
