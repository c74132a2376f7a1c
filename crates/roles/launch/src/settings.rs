//! A host's `host.toml`.

use std::path::PathBuf;

use disk::Document;
use serde::{Deserialize, Serialize};

/// The operator's settings. Relative paths start at the host's folder.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The provisioning server's addresses.
    pub servers: Vec<String>,
    /// The TPM's device, or swtpm's socket.
    pub tpm: PathBuf,
    /// The fuses of an emulated CPU. Without this, the CPU is the real one.
    pub emulated_cpu: Option<PathBuf>,
    /// The group, by name or number, that may launch. The daemon's own user and root always may.
    pub launch_group: Option<String>,
    /// The group that may provision and rotate.
    pub admin_group: Option<String>,
    /// Where to serve health, readiness and metrics, or nothing for nowhere.
    #[serde(default)]
    pub metrics: String,
    /// How functions are served.
    #[serde(default)]
    pub functions: Functions,
}

/// The settings of the function enclaves.
#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Functions {
    /// The address of the HTTP endpoint, or nothing for none.
    pub http: String,
    /// Whose calls may share an enclave.
    pub isolation: Isolation,
    /// The most fuel that a package may ask for.
    pub fuel: u64,
}

impl Default for Functions {
    fn default() -> Self {
        Self {
            http: "127.0.0.1:7446".into(),
            isolation: Isolation::Shared,
            fuel: protocol::function::DEFAULT_FUEL,
        }
    }
}

/// Whose calls may share a function enclave.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Isolation {
    /// All callers share them.
    #[default]
    Shared,
    /// Each tenant has its own. A call that names none has a tenant of its package alone.
    PerTenant,
}

impl Document for Config {
    const KIND: &str = "host";
    const ABOUT: &str = "This machine's settings. Relative paths start at this folder.";
}
