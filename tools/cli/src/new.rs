//! `bellerophon new`.

use std::path::{Path, PathBuf};

use disk::Access;
use include_dir::{Dir, include_dir};
use toml::Table;

use crate::error::{Error, Result};
use crate::ui::Facts;

/// The SDK and what it needs of ours. A project gets a copy, so that it matches this `pack`.
static SDK: [(&str, Dir); 6] = [
    ("format", include_dir!("$CARGO_MANIFEST_DIR/../../crates/trusted/format")),
    ("sdk", include_dir!("$CARGO_MANIFEST_DIR/../../crates/trusted/sdk")),
    ("sealed", include_dir!("$CARGO_MANIFEST_DIR/../../crates/trusted/sealed")),
    ("tls", include_dir!("$CARGO_MANIFEST_DIR/../../crates/trusted/tls")),
    ("tree", include_dir!("$CARGO_MANIFEST_DIR/../../crates/trusted/tree")),
    ("unlock", include_dir!("$CARGO_MANIFEST_DIR/../../crates/trusted/unlock")),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder to make. Its name is the program's
    dir: PathBuf,
}

pub fn run(Arguments { dir }: Arguments) -> Result<()> {
    let is_fit = |name: &&str| {
        name.starts_with(|letter: char| letter.is_ascii_alphabetic())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter))
    };
    let name =
        dir.file_name().and_then(|name| name.to_str()).filter(is_fit).ok_or(Error::usage(
            "a program's name starts with a letter, and has only ASCII letters, digits, - and _",
        ))?;
    if dir.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::usage(format!("{} is not empty; name a new folder", dir.display())));
    }
    let manifest = include_str!("../template/manifest.toml").replace("NAME", name);
    put(&dir.join("Cargo.toml"), manifest.as_bytes())?;
    put(&dir.join("src/main.rs"), include_bytes!("../template/main.rs"))?;
    put(&dir.join(".gitignore"), b"/target\n")?;

    let sdk = dir.join("bellerophon");
    put(&sdk.join("Cargo.toml"), workspace().to_string().as_bytes())?;
    put(&sdk.join("LICENSE-MIT"), include_bytes!("../../../LICENSE-MIT"))?;
    SDK.iter().try_for_each(|(name, files)| copy(files, &sdk.join("crates/trusted").join(name)))?;
    let next = format!("bellerophon build {}", dir.display());
    Facts::default().with("project", dir.display().to_string()).with("next", next).print()
}

/// Ours, from which the SDK's crates inherit their versions.
fn workspace() -> Table {
    let mut ours: Table = include_str!("../../../Cargo.toml").parse().expect("cargo has read it");
    ours.remove("profile");
    ours["workspace"]["members"] = vec!["crates/trusted/*"].into();
    ours
}

fn copy(folder: &Dir, to: &Path) -> Result<()> {
    folder.files().try_for_each(|file| put(&to.join(file.path()), file.contents()))?;
    folder.dirs().try_for_each(|inner| copy(inner, to))
}

fn put(path: &Path, bytes: &[u8]) -> Result<()> {
    disk::create_dir(path.parent().expect("it is in the project"), Access::Public)?;
    Ok(disk::write(path, Access::Public, |out| out.write_all(bytes))?)
}
