//! `bellerophon doctor`.

mod findings;
mod machine;

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anstyle::AnsiColor;
use failure::Code;
use format::{Format, Unreadable};
use launch::Host;
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::ui::{self, Facts};
use findings::{Finding, Status};
use machine::Machine;

#[derive(clap::Args)]
pub struct Arguments {
    /// Also check this host's TPM, clock, daemon, servers and signer
    #[arg(long, value_name = "DIR", env = "BELLEROPHON_HOST", hide_env_values = true)]
    host: Option<PathBuf>,
    /// Also try to reach this provisioning server; repeat it for more
    #[arg(long = "server", value_name = "HOST:PORT")]
    servers: Vec<String>,
    /// Judge the machine in this output of `doctor --json`, not this one
    #[arg(long, value_name = "FILE", conflicts_with = "servers")]
    from: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Record {
    machine: Machine,
}

/// All that a record of any version has.
#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

const RECORD: Format = Format::new("doctor's record", 1);

pub fn run(Arguments { host, servers, from }: Arguments) -> Result<()> {
    let machine = match from {
        Some(path) => recorded(&path)?,
        None => Machine::this(host.as_deref().map(Host::open).transpose()?.as_ref(), servers)?,
    };
    let cpu = toolchain::Cpu::configured();
    let (findings, works) = (findings::of(&machine, &cpu), findings::what_works(&machine, &cpu));
    let ready = findings.iter().all(|finding| finding.status != Status::Problem);
    if ui::wants_json() {
        let report = Facts::default().with("version", RECORD.latest.0).with("ready", ready);
        report.with("findings", findings).with("works", works).with("machine", machine).print()?;
    } else {
        findings.iter().try_for_each(show)?;
        if !ready {
            ui::print(format_args!("\nThese work here all the same:\n- {}", works.join("\n- ")))?;
        }
    }
    ready.then_some(()).ok_or(Error::environment("this machine cannot serve as a host"))
}

fn recorded(path: &Path) -> Result<Machine> {
    const WANTED: &str = "the output of `doctor --json`";
    let bytes = disk::read(path, 1 << 20)?;
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let unusable = |why: &dyn Display| {
        let what = disk::Error::wrong_kind(path, &bytes, WANTED);
        Error::new(Code::WrongKind, format_args!("{what} in UTF-8: {why}"))
    };
    let Versioned { version } = serde_json::from_slice(json).map_err(|why| unusable(&why))?;
    RECORD.accept(version).map_err(|why| match why {
        Unreadable::Newer(newer) => disk::Error::Newer { path: path.into(), newer }.into(),
        Unreadable::Damaged => unusable(&why),
    })?;
    serde_json::from_slice(json).map(|Record { machine }| machine).map_err(|why| unusable(&why))
}

fn show(Finding { check, status, detail, remedy }: &Finding) -> Result<()> {
    let (word, colour) = match status {
        Status::Ok => ("ok", AnsiColor::Green),
        Status::Warning => ("warning", AnsiColor::Yellow),
        Status::Problem => ("problem", AnsiColor::Red),
    };
    let style = colour.on_default().bold();
    ui::print(format_args!("{style}{word:8}{style:#} {check:17} {}", ui::plain(detail)))?;
    remedy.iter().try_for_each(|remedy| ui::print(format_args!("{:27}{remedy}", "")))
}
