//! What each crate may not link.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use toolchain::stdout;

use crate::{cargo, root};

/// A package, and what it must not depend on, directly or not.
const FORBIDDEN: [(&str, &[&str]); 4] = [
    ("bellerophon-image", &["blst"]),
    ("bellerophon-developer", &["tokio", "bellerophon-platform"]),
    ("bellerophon-launch", &["tokio"]),
    ("bellerophon-provisioning-server", &["bellerophon-platform"]),
];

pub fn check() -> Result<()> {
    let trusted = ["crates/trusted", "enclaves"].map(|folder| root().join(folder));
    for workspace in [".", "enclaves"] {
        let options = ["--locked", "--no-deps", "--format-version=1"];
        let metadata = stdout(cargo("metadata").current_dir(root().join(workspace)).args(options))?;
        let breaches = breaches(&serde_json::from_str(&metadata)?, &trusted)?;
        ensure!(breaches.is_empty(), "trusted code depends on untrusted: {}", breaches.join("; "));
    }
    for (package, forbidden) in FORBIDDEN {
        let options = ["--locked", "--edges=normal", "--prefix=none", "--package", package];
        let tree = stdout(cargo("tree").args(options))?;
        let linked: BTreeSet<_> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
        for name in forbidden {
            ensure!(!linked.contains(name), "{package} links {name}; see `cargo tree --invert`");
        }
    }
    Ok(())
}

/// Each dependency of a package in `trusted` on a crate of ours outside it. Tests may have such.
fn breaches(metadata: &Value, trusted: &[PathBuf]) -> Result<Vec<String>> {
    let is_trusted = |path: &str| trusted.iter().any(|folder| Path::new(path).starts_with(folder));
    let mut found = Vec::new();
    for package in metadata["packages"].as_array().context("cargo listed no packages")? {
        if !package["manifest_path"].as_str().is_some_and(is_trusted) {
            continue;
        }
        for used in package["dependencies"].as_array().into_iter().flatten() {
            if used["kind"] != "dev" && used["path"].as_str().is_some_and(|it| !is_trusted(it)) {
                found.push(format!("{} on {}", package["name"], used["name"]));
            }
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_trusted_crate_s_own_use_of_ours_outside_is_a_breach() {
        let outside = |kind: Value| json!({ "name": "disk", "kind": kind, "path": "/system/disk" });
        let metadata = json!({ "packages": [
            { "name": "a", "manifest_path": "/trusted/a/Cargo.toml", "dependencies": [
                outside("dev".into()), { "name": "b", "path": "/trusted/b" }, { "name": "serde" },
            ] },
            { "name": "b", "manifest_path": "/trusted/b/Cargo.toml", "dependencies": [
                outside(Value::Null), outside("build".into()),
            ] },
            { "name": "c", "manifest_path": "/roles/c/Cargo.toml", "dependencies": [outside(Value::Null)] },
        ] });
        assert_eq!(breaches(&metadata, &["/trusted".into()]).unwrap(), [r#""b" on "disk""#; 2]);
    }
}
