//! `bellerophon host`.

mod packages;
mod reissue;
mod tpm_options;

use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use daemon::quoting::{self, Quoting};
use disk::Document;
use documents::Published;
use documents::time::{show, show_seconds};
use failure::{Code, Coded};
use launch::request::{
    GetReport, GetServing, Provision, Report, Request, Rotate, Serving, StartOver, Trust,
};
use launch::{Config, Functions, Host};
use protocol::Silicon;
use protocol::enclave::Status;

use crate::error::{Error, Result};
use crate::inspect;
use crate::ui::{self, Facts};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a host's folder and its enrolment file, or install new enclaves in one
    Init(Box<Init>),
    /// Get this epoch's key from the manufacturer now
    Provision {
        #[command(flatten)]
        host: HostOption,
        /// First destroy the keystore, as after a rotation to a wrong time in the future
        #[arg(long)]
        start_over: bool,
    },
    /// Run the daemon, which launches need, and which keeps the keys current
    Serve {
        #[command(flatten)]
        host: HostOption,
        /// The protected memory that its enclaves keep within [default: half of the CPU's]
        #[arg(long, value_name = "SIZE", env = "BELLEROPHON_EPC", hide_env_values = true)]
        epc: Option<ByteSize>,
    },
    /// Erase the keys that have expired
    Rotate {
        #[command(flatten)]
        host: HostOption,
        /// Go by the clock even though it has jumped forward. Erased keys do not come back
        #[arg(long)]
        accept_clock: bool,
    },
    /// Move a package to the next major epoch, within its expiry
    Reencrypt(reissue::Arguments),
    /// Move a package that was packed for this balancer's pool to one machine
    Balance {
        #[command(flatten)]
        package: reissue::Arguments,
        /// The machine's card
        #[arg(long, value_name = "CARD")]
        to: PathBuf,
    },
    /// Show the machine's identity and keys
    Status(HostOption),
    /// List the stored packages, and what becomes of each
    Packages(HostOption),
    /// Print the card that developers pack for
    Card {
        #[command(flatten)]
        host: HostOption,
        /// Leave the second key out, for a developer who still has the first release
        #[arg(long)]
        one_key: bool,
    },
}

#[derive(clap::Args)]
pub struct HostOption {
    /// The host's folder
    #[arg(long, value_name = "DIR", env = "BELLEROPHON_HOST", hide_env_values = true)]
    host: PathBuf,
}

#[derive(clap::Args)]
pub struct Init {
    #[command(flatten)]
    host: HostOption,
    /// The manufacturer's public file
    #[arg(long, value_name = "FILE")]
    manufacturer: PathBuf,
    /// The folder of the manufacturer's signed enclaves
    #[arg(long, value_name = "DIR")]
    enclaves: PathBuf,
    /// The provisioning server; repeat it for each replica
    #[arg(long = "server", value_name = "HOST:PORT", required = true)]
    servers: Vec<String>,
    /// The TPM's device, or swtpm's socket
    #[arg(long, value_name = "PATH", default_value = tpm_device::DEFAULT_PATH)]
    tpm: PathBuf,
    #[command(flatten)]
    chip: tpm_options::Arguments,
    /// How the manufacturer comes to know this machine [default: custody, or as before]
    #[arg(long, value_name = "HOW")]
    enrol: Option<Enrol>,
    /// The socket of Intel's AESM service [default: /var/run/aesmd/aesm.socket]
    #[arg(long, value_name = "PATH", requires = "enrol")]
    aesm: Option<PathBuf>,
    /// The address of the HTTP endpoint for functions, or "" for none
    #[arg(long, value_name = "HOST:PORT")]
    http: Option<String>,
    /// The address for health, readiness and metrics, or "" for none
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<String>,
    /// The group that may launch, by name or number
    #[arg(long, value_name = "GROUP")]
    launch_group: Option<String>,
    /// The group that may provision and rotate
    #[arg(long, value_name = "GROUP")]
    admin_group: Option<String>,
    /// Emulate the CPU that has these fuses. It protects nothing from this host
    #[arg(long, value_name = "FUSES")]
    emulated_cpu: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Enrol {
    /// From a file that was made while the manufacturer had the machine, for each firmware
    Custody,
    /// From an Intel DCAP quote, which the daemon gets for each firmware
    Quote,
}

impl HostOption {
    pub fn open(&self) -> Result<Host> {
        Ok(Host::open(&self.host).inspect(|host| ui::mention(host.silicon()))?)
    }
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Init(arguments) => init(*arguments),
        Command::Provision { host, start_over: true } => host.after("Provisioning", StartOver),
        Command::Provision { host, start_over: false } => host.after("Provisioning", Provision),
        Command::Rotate { host, accept_clock } => {
            let trust = if accept_clock { Trust::Clock } else { Trust::Uptime };
            host.after("Rotating", Rotate { trust })
        }
        Command::Reencrypt(package) => package.reencrypt(),
        Command::Balance { package, to } => package.balance(&to),
        Command::Status(host) => status(&host.open()?)?.print(),
        Command::Packages(host) => packages::print(&host.open()?),
        Command::Serve { host, epc } => {
            ui::start_log();
            Ok(daemon::serve(host.open()?, crate::clock(), epc.map(|size| size.0))?)
        }
        Command::Card { host, one_key } => {
            let host = host.open()?;
            let Report { cpu, keys, problem, .. } = ask(&host, GetReport)?;
            let none = || Error::new(Code::NotProvisioned, "this machine has no keys");
            let keys = keys.ok_or_else(|| problem.map_or_else(none, Error::from))?;
            let mut card = host.card(&keys.identity, cpu);
            if one_key {
                card = card.with_second_key(None);
            } else if card.ml_kem_key.is_none() && card.pool.is_none() {
                ui::tell(
                    "warning: this card has no second key; with this release's enclaves and server, `bellerophon host provision` gets one",
                );
            }
            if ui::wants_json() {
                ui::print_json(&card)
            } else {
                ui::print(card.to_text().trim_end())
            }
        }
    }
}

fn init(arguments: Init) -> Result<()> {
    let Init { host: HostOption { host: dir }, manufacturer, enclaves, servers, .. } = arguments;
    let emulated_cpu = arguments.emulated_cpu.map(|fuses| seen_from(&dir, fuses)).transpose()?;
    // Installing new enclaves keeps the settings that are not given.
    let kept = Host::open(&dir).map(|folder| folder.config).unwrap_or_default();
    let config = Config {
        servers,
        tpm: seen_from(&dir, arguments.tpm)?,
        emulated_cpu,
        launch_group: arguments.launch_group.or(kept.launch_group),
        admin_group: arguments.admin_group.or(kept.admin_group),
        metrics: arguments.metrics.unwrap_or(kept.metrics),
        functions: Functions {
            http: arguments.http.unwrap_or(kept.functions.http),
            ..kept.functions
        },
    };
    let folder = Host { dir, config };
    ui::mention(folder.silicon());
    let (published, options) = (Published::load(&manufacturer)?, arguments.chip.read()?);
    let mut quoting = match arguments.enrol {
        Some(Enrol::Custody) => None,
        Some(Enrol::Quote) => Some(Quoting::of(&folder)?.unwrap_or_default()),
        None => Quoting::of(&folder)?,
    };
    if let Some((quoting, socket)) = quoting.as_mut().zip(arguments.aesm) {
        quoting.aesm = seen_from(&folder.dir, socket)?;
    }
    let quote = quoting.is_some().then(|| folder.join(quoting::QUOTE).display().to_string());
    let init = || daemon::init(folder.clone(), &published, &enclaves, options, quoting);
    let enrolment = ui::progress("Setting up", init).map_err(tpm_options::advise)?;
    if enrolment.endorsement_certificate.is_empty() && folder.silicon() == Silicon::Hardware {
        ui::tell(
            "note: the TPM holds no readable certificate of its P-256 or P-384 key, or of the RSA key at 0x81010001. Get one from its vendor, and give --ek-certificate",
        );
    }
    Facts::default()
        .with("cpu", enrolment.cpu)
        .with("cpusvn", enrolment.cpusvn)
        .with("isvsvn", enrolment.isvsvn)
        .with("tpm_certificate", tpm_options::certified_key(&enrolment))
        .with("enrolment", folder.join(Host::ENROLMENT).display().to_string())
        .with("quote", quote)
        .print()
}

/// A relative path stays relative, so that the folder can move with what it names.
pub fn seen_from(dir: &Path, path: PathBuf) -> Result<PathBuf> {
    if path.is_absolute() {
        return Ok(path);
    }
    disk::create_dir(dir, disk::Access::Public)?;
    let real = |path: &Path| {
        path.canonicalize().map_err(|error| {
            Error::new(Code::BadPath, format!("cannot find {}: {error}", path.display()))
        })
    };
    let path = real(&path)?;
    Ok(pathdiff::diff_paths(&path, real(dir)?).unwrap_or(path))
}

impl HostOption {
    fn after(&self, doing: &str, request: impl Request) -> Result<()> {
        let folder = self.open()?;
        ui::progress(doing, || ask(&folder, request))?;
        status(&folder)?.print()
    }
}

/// Through the daemon, or in this process if none is running.
pub fn ask<R: Request>(host: &Host, request: R) -> Result<R::Reply> {
    Ok(daemon::ask(host, crate::clock(), request)?)
}

fn status(folder: &Host) -> Result<Facts> {
    let serving = folder.find_daemon()?.map(|mut daemon| daemon.ask(GetServing)).transpose()?;
    let report = ask(folder, GetReport)?;
    let until = report.keys_until(crate::now());
    let mut facts = inspect::silicon(folder.silicon())
        .with("cpu", report.cpu)
        .with("daemon_running", serving.is_some())
        .with("provisioned", until.is_some());
    if let Some(Status { identity, horizon, majors, tpm_writes }) = &report.keys {
        let (calendar, now) = (identity.calendar(), crate::now());
        let left = until.map_or(0, |until| until.since(now));
        facts = facts
            .with("manufacturer", identity.manufacturer.fingerprint)
            .and(inspect::place(&identity.provider, identity.firmware, &identity.target))
            .with("post_quantum", folder.card(identity, report.cpu).ml_kem_key.is_some())
            .with("major_epoch", calendar.schedule.major_at(now))
            .with("minor_epoch", calendar.minor_at(now))
            .with("keys_for_major_epochs", majors)
            .with("erased_until", show(*horizon))
            .with("keys_until", until.map(show))
            .with("time_left", show_seconds(left))
            .with("seconds_left", left)
            .with("tpm_writes", tpm_writes);
    }
    if let Some(Serving { http, metrics, function_enclaves }) = serving {
        facts = facts
            .with("http", http)
            .with("metrics", metrics)
            .with("function_enclaves", function_enclaves);
    }
    let code = report.problem.as_ref().map(|problem| problem.code().name());
    let problem = report.problem.map(|problem| Error::from(problem).message);
    let facts = facts.with("stored_package_deadline", report.stored_deadline.map(show));
    Ok(facts.with("problem", problem).with("problem_code", code))
}
