//! `bellerophon vm`.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use bytesize::ByteSize;
use developer::{Document, VirtualMachine};
use guest::{Shapes, Size, System};

use crate::error::{Error, Result};
use crate::host::HostOption;
use crate::program::VARIABLE;
use crate::ui::{self, Facts};
use crate::{inspect, recipient};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Encrypt a folder as a virtual machine's disk, with the command to run in it
    Pack(Box<Pack>),
    /// Boot a virtual machine on this machine, and pass on its command's streams and status
    Run(Run),
    /// As a manufacturer, on a machine that you hold: record what a sound guest's report shows
    Shape(Shape),
}

#[derive(clap::Args)]
pub struct Pack {
    /// The guest's root folder
    #[arg(value_name = "ROOT_DIR")]
    root: PathBuf,
    #[command(flatten)]
    system: SystemOptions,
    #[command(flatten)]
    recipients: recipient::Arguments,
    /// Where to write the package
    #[arg(short, long, value_name = "PKG")]
    output: PathBuf,
    /// The manufacturer's shapes, which real machines need
    #[arg(long, value_name = "FILE")]
    shapes: Option<PathBuf>,
    /// An environment variable. With NAME alone, it has the value that it has here
    #[arg(long = "env", value_name = "NAME=VALUE", value_parser = VARIABLE)]
    variables: Vec<(Vec<u8>, Vec<u8>)>,
    /// A program in that folder, and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Run {
    /// The package
    #[arg(value_name = "PKG")]
    package: PathBuf,
    #[command(flatten)]
    host: HostOption,
    /// End with the command's own status, and with 125 for a failure of ours
    #[arg(long)]
    exit_code: bool,
}

#[derive(clap::Args)]
pub struct Shape {
    #[command(flatten)]
    system: SystemOptions,
    #[command(flatten)]
    host: HostOption,
    /// The file of shapes, which is made if need be
    #[arg(long, value_name = "FILE")]
    add_to: PathBuf,
}

#[derive(clap::Args)]
struct SystemOptions {
    /// Linux 6.12 or later, as a bzImage
    #[arg(long, value_name = "FILE")]
    kernel: PathBuf,
    /// That kernel's modules [default: ../lib/modules/RELEASE, from the kernel's folder]
    #[arg(long, value_name = "DIR")]
    modules: Option<PathBuf>,
    /// OVMF, in one piece
    #[arg(long, value_name = "FILE")]
    firmware: PathBuf,
    /// The guest's memory, which also holds all that it writes
    #[arg(long, value_name = "SIZE", default_value = "1GiB")]
    memory: ByteSize,
    /// The guest's CPUs
    #[arg(long, value_name = "N", default_value_t = 1)]
    cpus: u32,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Pack(arguments) => arguments.run(),
        Command::Run(arguments) => arguments.run(),
        Command::Shape(arguments) => arguments.run(),
    }
}

impl Pack {
    fn run(self) -> Result<()> {
        let command = guest::Command::new(&self.root, &self.command, &self.variables)?;
        let shapes = self.shapes.as_deref().map(Shapes::load).transpose()?;
        let machine = VirtualMachine::new(self.root, command, self.system.load()?).shapes(shapes);
        let recipients = self.recipients.load_all()?;
        let (header, policy) =
            ui::progress("Encrypting", || machine.pack(&recipients, &self.output))?;
        ui::mention(header.identity.manufacturer.silicon);
        inspect::header(&header)
            .and(recipient::describe(&recipients))
            .with("mrtd", policy.mrtd)
            .with("rtmr1", policy.rtmr1)
            .print()
    }
}

impl Run {
    fn run(self) -> Result<()> {
        let host = self.host.open()?;
        let guest = ui::progress("Booting", || host.boot(&self.package))?;
        crate::run::end(guest.run(io::stdin(), io::stdout(), io::stderr()), self.exit_code)
    }
}

impl Shape {
    fn run(self) -> Result<()> {
        let (system, host) = (self.system.load()?, self.host.open()?);
        let mut shapes =
            if self.add_to.exists() { Shapes::load(&self.add_to)? } else { Shapes::default() };
        let known = ui::progress("Booting", || host.shape_of(&system, images::AGENT))?;
        shapes.add(known);
        shapes.save(&self.add_to)?;
        let facts = Facts::default().with("mrtd", known.mrtd).with("rtmr0", known.rtmr0);
        facts.with("tcb_svn", known.tcb_svn).print()
    }
}

impl SystemOptions {
    fn load(&self) -> Result<System> {
        let memory_mib = self.memory.as_u64().div_ceil(1 << 20).next_multiple_of(2).try_into();
        let memory_mib = memory_mib.map_err(|_| Error::usage("--memory is too large"))?;
        let size = Size { memory_mib, cpus: self.cpus };
        Ok(System::load(&self.firmware, &self.kernel, self.modules.as_deref(), size)?)
    }
}
