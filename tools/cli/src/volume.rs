//! `bellerophon volume`.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use developer::{AppKey, Document, Volume};

use crate::error::Result;
use crate::{inspect, recipient, ui};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Encrypt a folder, which any package of the app then reads on demand
    Pack(Pack),
}

#[derive(clap::Args)]
pub struct Pack {
    /// The folder
    dir: PathBuf,
    /// The app's key
    #[arg(long, value_name = "APP.key")]
    app: PathBuf,
    #[command(flatten)]
    recipients: recipient::Arguments,
    /// Where to write the volume
    #[arg(short, long, value_name = "VOLUME")]
    output: PathBuf,
    /// The oldest version of the app that can read it
    #[arg(long, value_name = "N", default_value = "1")]
    min_app_version: NonZeroU16,
    /// A name that the program can check [default: the folder's]
    #[arg(long)]
    name: Option<String>,
    /// A number that the program can check [default: the time, in seconds since 1970]
    #[arg(long, value_name = "N")]
    serial: Option<u64>,
}

pub fn run(Command::Pack(arguments): Command) -> Result<()> {
    let Pack { dir, app, recipients, output, min_app_version, name, serial } = arguments;
    let (app, recipients) = (AppKey::load(&app)?, recipients.load_all()?);
    let (name, serial) = (name.unwrap_or_else(|| name_of(&dir)), serial.unwrap_or(crate::now().0));
    let header = ui::progress("Encrypting", || {
        let volume = Volume::new(&dir, &name, serial)?.min_version(min_app_version);
        app.pack_volume(&volume, &recipients, &output)
    })?;
    ui::mention(header.identity.manufacturer.silicon);
    let facts = inspect::header(&header).and(recipient::describe(&recipients));
    facts.with("name", name).with("serial", serial).with("min_version", min_app_version).print()
}

/// What a volume of `dir` is called by default.
pub fn name_of(dir: &Path) -> String {
    let real = dir
        .file_name()
        .map(Into::into)
        .or_else(|| Some(dir.canonicalize().ok()?.file_name()?.to_owned()));
    real.map_or("volume".into(), |name| name.to_string_lossy().into())
}
