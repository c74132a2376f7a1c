//! `bellerophon app`, and the flags that make a package one of an app.

use std::num::NonZeroU16;
use std::path::PathBuf;

use developer::{App, AppKey, Developer, Document, ExternalKey, Program, Release};

use crate::developer::KeyOption;
use crate::error::Result;
use crate::program::EXPECTED_VOLUME;
use crate::ui::Facts;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make an app's secret key, and its public file
    New(New),
}

#[derive(clap::Args)]
pub struct New {
    /// The key to make. Keep it: it makes volumes, and nothing else leads to the app's state
    #[arg(short, long, value_name = "APP.key")]
    output: PathBuf,
    /// The file to make for customers, who seal requests with it
    #[arg(long, value_name = "APP.toml")]
    public: PathBuf,
    /// A number that no other app of this signer has [default: a random one]
    #[arg(long, value_name = "N")]
    product: Option<NonZeroU16>,
    /// The signer's public key, in place of --signing-key, if an HSM is to sign
    #[arg(long, value_name = "FILE")]
    public_key: Option<PathBuf>,
    #[command(flatten)]
    key: KeyOption,
}

/// For `pack`.
#[derive(clap::Args)]
pub struct Membership {
    /// The key of the app that this is a package of
    #[arg(long, value_name = "APP.key")]
    app: Option<PathBuf>,
    /// Its version. No older one can read what it writes [default: 1]
    #[arg(long, value_name = "N", requires = "app")]
    app_version: Option<NonZeroU16>,
    /// Refuse a state or a volume of an older version, as after one was broken into [default: 1]
    #[arg(long, value_name = "N", requires = "app")]
    min_app_version: Option<NonZeroU16>,
    /// Run only with the volume of this name at PATH, and with none that is not named so
    #[arg(long, value_name = "NAME::PATH", value_parser = EXPECTED_VOLUME, requires = "app")]
    expect_volume: Vec<(String, String)>,
    /// A shell command that reads bytes, and prints their signature by PKCS #1 v1.5 with SHA-256
    #[arg(long, value_name = "COMMAND", requires_all = ["app", "public_key"])]
    sign_with: Option<String>,
    /// The public half of that command's key
    #[arg(long, value_name = "FILE", requires = "sign_with")]
    public_key: Option<PathBuf>,
    #[command(flatten)]
    key: KeyOption,
}

/// For the commands that need the key which a package's own keys derive from.
#[derive(clap::Args)]
pub struct OwnerOption {
    /// The app's key, in place of the signing key, if the package is of an app
    #[arg(long, value_name = "APP.key")]
    app: Option<PathBuf>,
    #[command(flatten)]
    key: KeyOption,
}

pub fn run(Command::New(New { output, public, product, public_key, key }): Command) -> Result<()> {
    if let Some(taken) = [&output, &public].into_iter().find(|path| path.exists()) {
        return Err(disk::Error::Exists(taken.clone()).into());
    }
    let signer = match public_key {
        Some(path) => ExternalKey::load(&path)?.mrsigner(),
        None => key.load_or_make()?.mrsigner(),
    };
    let app = AppKey::generate(signer, product);
    app.create(&output)?;
    // Nothing was made with the key yet, and it is of no use without that file.
    app.public().create(&public).inspect_err(|_| drop(std::fs::remove_file(&output)))?;
    describe(&app.public()).print()
}

/// All that is public about an app.
pub fn describe(App { id, signer, product, min_version, .. }: &App) -> Facts {
    let facts = Facts::default().with("app", id).with("mrsigner", signer);
    facts.with("product", product).with("min_version", min_version)
}

impl Membership {
    pub fn developer(&self) -> Result<Developer> {
        let Some(app) = self.app.as_deref().map(AppKey::load).transpose()? else {
            return self.key.load_or_make();
        };
        Ok(match self.sign_with.as_ref().zip(self.public_key.as_ref()) {
            Some((command, key)) => Developer::signing_with(command, ExternalKey::load(key)?, app),
            None => self.key.load()?.with_app(app),
        }?)
    }

    pub fn apply<'a>(&self, program: Program<'a>) -> Program<'a> {
        let mut release = Release::default();
        release.version = self.app_version.unwrap_or(release.version);
        release.floor = self.min_app_version.unwrap_or(release.floor);
        release.volumes = self.expect_volume.clone();
        if self.app.is_some() { program.release(release) } else { program }
    }
}

impl OwnerOption {
    pub fn load(&self) -> Result<Developer> {
        match &self.app {
            Some(path) => Ok(Developer::of_app(AppKey::load(path)?)),
            None => self.key.load(),
        }
    }
}
