//! The names under which a manufacturer's signed enclaves lie in a folder.

use std::path::{Path, PathBuf};

/// Starts the name of every build of the function enclave.
pub const FUNCTION_PREFIX: &str = "function-";

/// Where the signed enclave `name` lies within `dir`.
pub fn path(dir: &Path, name: &str) -> PathBuf {
    dir.join(format!("{name}.enclave"))
}

/// The name of one build of the function enclave. Each has its own, so an upgrade keeps the
/// builds that stored packages are for.
pub fn function_name(mrenclave: &[u8; 32]) -> String {
    format!("{FUNCTION_PREFIX}{}", hex::encode(mrenclave))
}
