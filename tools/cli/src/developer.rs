//! The developer's signing key, and the command's words for the `developer` crate's failures.

use std::env;
use std::path::{Path, PathBuf};

use console::Term;
use developer::{Developer, KeyFlaw, NamedBy, Scheme, StoredKey};
use disk::Access;
use failure::{Code, Coded};
use zeroize::Zeroizing;

use crate::error::{Error, Result};
use crate::ui;

/// Holds a signing key's path, or the key itself.
pub const KEY_VARIABLE: &str = "BELLEROPHON_SIGNING_KEY";
const MAX_PASSPHRASE_FILE: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct KeyOption {
    /// Your key, from `keygen` or OpenSSL [default: the one that `pack` makes, in ~/.config/bellerophon]
    #[arg(long, value_name = "FILE", env = KEY_VARIABLE, hide_env_values = true)]
    signing_key: Option<PathBuf>,
    #[command(flatten)]
    passphrase: PassphraseOption,
}

#[derive(clap::Args)]
pub struct PassphraseOption {
    /// A file whose first line is the key's passphrase [default: ask on the terminal]
    #[arg(long, value_name = "FILE", env = "BELLEROPHON_PASSPHRASE_FILE", hide_env_values = true)]
    passphrase_file: Option<PathBuf>,
}

impl KeyOption {
    /// The named key, or else the user's own.
    pub fn load(&self) -> Result<Developer> {
        self.load_or(|path| {
            let message = format!(
                "there is no signing key at {}; name the one that made the package with --signing-key",
                path.display()
            );
            Err(Error::new(Code::WrongKey, message))
        })
    }

    /// As [`Self::load`], but the user's own key is made on first use.
    pub fn load_or_make(&self) -> Result<Developer> {
        self.load_or(make_own_key)
    }

    fn load_or(&self, if_absent: fn(&Path) -> Result<()>) -> Result<Developer> {
        let key = match &self.signing_key {
            Some(text) if disk::is_key(text.as_os_str().as_encoded_bytes()) => {
                StoredKey::new(KEY_VARIABLE, text.as_os_str().as_encoded_bytes())
            }
            Some(path) => StoredKey::load(path),
            None => {
                let path = own_key_path().ok_or(Error::usage(
                    "there is no home folder; name a key with --signing-key",
                ))?;
                if !path.exists() {
                    if_absent(&path)?;
                }
                StoredKey::load(&path)
            }
        };
        self.passphrase.open(key?)
    }
}

impl PassphraseOption {
    pub fn open(&self, key: StoredKey) -> Result<Developer> {
        let text = if key.is_encrypted() { self.read()? } else { None };
        let line = text.as_ref().and_then(|text| text.split(|byte| b"\r\n".contains(byte)).next());
        Ok(key.open(line)?)
    }

    fn read(&self) -> Result<Option<Zeroizing<Vec<u8>>>> {
        let terminal = Term::stderr();
        let text = match &self.passphrase_file {
            // The path is not repeated: it may be the passphrase itself.
            Some(path) => disk::read(path, MAX_PASSPHRASE_FILE).map_err(|error| {
                Error::new(error.code(), "--passphrase-file names no small file that can be read")
            })?,
            None if terminal.is_term() => terminal
                .write_str("Passphrase of the signing key: ")
                .and_then(|()| terminal.read_secure_line())
                .map_err(|why| Error::new(Code::Io, format!("cannot read the passphrase: {why}")))?
                .into(),
            None => return Ok(None),
        };
        Ok(Some(text.into()))
    }
}

/// Where the user's own key is, or will be.
pub fn own_key_path() -> Option<PathBuf> {
    let config = env::var_os("XDG_CONFIG_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let config = config.or_else(|| Some(env::home_dir()?.join(".config")))?;
    Some(config.join("bellerophon/signing-key.pem"))
}

fn make_own_key(path: &Path) -> Result<()> {
    disk::create_dir(path.parent().expect("it is in a folder"), Access::Private)?;
    match ui::progress("Making your signing key", || Developer::create(path, Scheme::Rsa)) {
        Ok(_) => ui::tell(format_args!(
            "Made your signing key, {}. Keep it: it names you as the author.",
            path.display()
        )),
        // If another `pack` got there first, its key is the one.
        Err(developer::Error::File(disk::Error::Exists(_))) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

impl From<developer::Error> for Error {
    fn from(error: developer::Error) -> Self {
        use developer::Error::*;
        let code = error.code();
        let message = match error {
            Package(error) => return error.into(),
            BadKey(_, KeyFlaw::NeedsPassphrase) => {
                format!("{error}; give it with --passphrase-file, or on a terminal")
            }
            BadKey(_, KeyFlaw::Encryption) => format!(
                "{error}; `openssl pkcs8 -topk8 -v2 aes-256-cbc -in OLD -out NEW` converts it"
            ),
            BadKey(_, KeyFlaw::NotRsa | KeyFlaw::Size(_) | KeyFlaw::Exponent(_)) => {
                format!("{error}; `bellerophon keygen` makes one")
            }
            OtherSigner => format!("{error}; name the app's own with --signing-key or --public-key"),
            FloorAboveVersion => "--min-app-version cannot be above --app-version".into(),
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
