//! The server's settings: `server.toml`, and the environment over it.

use std::path::PathBuf;

use disk::{Access, Document};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::{Error, Result};

/// Each key can be overridden by a variable: this, then the key in capitals.
const ENVIRONMENT: &str = "BELLEROPHON_SERVER_";

/// The server's settings. Relative paths start at the manufacturer's folder.
#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Where machines connect.
    pub listen: String,
    /// Where health, readiness and metrics are served, without authentication.
    pub admin_listen: String,
    /// A PostgreSQL URL, or the path of an SQLite file.
    pub database: String,
    /// The TPM that protects the keys: its device, or swtpm's socket.
    pub tpm: PathBuf,
    /// The most connections at once.
    pub max_connections: u32,
    /// The most requests that one CPU may make of one replica in a minute.
    pub requests_per_minute: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:7443".into(),
            admin_listen: "127.0.0.1:7445".into(),
            database: "registry.sqlite".into(),
            tpm: tpm_device::DEFAULT_PATH.into(),
            max_connections: 2048,
            requests_per_minute: 20,
        }
    }
}

impl Document for Settings {
    const KIND: &str = "server";
    const ABOUT: &str =
        "The provisioning server's settings. BELLEROPHON_SERVER_<KEY> overrides each.";
    // A database's URL may hold its password.
    const ACCESS: Access = Access::Private;
}

impl Settings {
    /// The file in a manufacturer's folder.
    pub const FILE: &str = "server.toml";

    /// These settings, with the environment's over them.
    pub fn overridden(&self) -> Result<Self> {
        self.overridden_by(|variable| std::env::var(variable).ok())
    }

    fn overridden_by(&self, environment: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut table =
            Table::try_from(self).map_err(|error| Error::BadSettings(error.to_string()))?;
        for (key, value) in &mut table {
            let variable = format!("{ENVIRONMENT}{}", key.to_uppercase());
            let Some(text) = environment(&variable) else { continue };
            *value = match value {
                Value::Integer(_) => {
                    text.trim().parse::<u32>().map_err(|_| Error::NotANumber { variable })?.into()
                }
                _ => text.into(),
            };
        }
        table.try_into().map_err(|error| Error::BadSettings(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_overrides_its_own_key_and_a_number_must_be_one() {
        let with = |name: &str, text: &str| {
            Settings::default().overridden_by(|asked| (asked == name).then(|| text.into()))
        };
        let changed = with("BELLEROPHON_SERVER_MAX_CONNECTIONS", " 7 ").unwrap();
        assert_eq!((changed.max_connections, changed.requests_per_minute), (7, 20));
        assert_eq!(with("BELLEROPHON_SERVER_DATABASE", "7").unwrap().database, "7");
        let negative = with("BELLEROPHON_SERVER_MAX_CONNECTIONS", "-1");
        assert!(matches!(negative, Err(Error::NotANumber { .. })));
    }
}
